"""How well does `labels suspects` rank wrong labels, within each given class?

pcam: a tenth of the training labels is flipped at random (simulated errors). ami-br: a run is trained on one expert's
labels, and the errors are that expert's departures from the majority of three. Each run is a probe of resnet18.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import histobench
from histobench.datasets.load import load_patches
from histobench.stats.classification import mean_auroc

FLIPPED = 0.1


def ranked(rows: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Train on `rows`, and return the ranked table, in which the column `wrong` is carried along."""
    out.mkdir(parents=True, exist_ok=True)
    rows.to_csv(out / "patches.csv", index=False)
    began = time.process_time()
    histobench.train(out / "patches.csv", out / "run", recipe="probe", img_size="native", device="cpu")
    trained = time.process_time()
    found = histobench.find_suspects(out / "run", out=out / "suspects.csv", device="cpu", overwrite=True)
    print(f"{out.name}: CPU time {trained - began:.0f} s to train, {time.process_time() - trained:.0f} s to rank")
    return pd.read_csv(found.out, dtype={"label": str})


def report(rows: pd.DataFrame) -> None:
    for label, own in rows.groupby("label"):
        groups = pd.factorize(own.get("group", own["path"]))[0]
        chances = np.column_stack([1 - own["suspicion"], own["suspicion"]])
        auroc = mean_auroc(own["wrong"].to_numpy(dtype=np.intp), chances, groups).estimate()
        print(f"  given {label}: {own['wrong'].sum()} of {len(own)} wrong, AUROC {auroc}")
    alone = roc_auc_score(rows["wrong"], rows.groupby("label")["wrong"].transform("mean"))
    pooled = roc_auc_score(rows["wrong"], rows["suspicion"])
    print(f"  all classes together: AUROC {pooled:.3f}; the given label alone: {alone:.3f}", flush=True)


def pcam(data: Path, out: Path, seed: int) -> None:
    rows = load_patches(data).rows[["path", "label", "split"]]
    training = rows.index[rows["split"] == "train"]
    flipped = np.random.default_rng(seed).choice(training, round(FLIPPED * len(training)), replace=False)
    wrong = rows.index.isin(flipped)
    rows = rows.assign(label=rows["label"].mask(wrong, rows["label"].map({"0": "1", "1": "0"})), wrong=wrong)
    report(ranked(rows, out / f"pcam-simulated-{seed}").query("split == 'train'"))


def ami_br(data: Path, out: Path) -> None:
    rows = pd.read_csv(data / "patches.csv").set_index("path")
    votes = pd.read_csv(data / "votes.csv").set_index("path").filter(like="expert").loc[rows.index]
    majority = votes.mode(axis=1)[0]
    for expert, own in votes.items():
        table = rows.assign(label=own, wrong=own != majority).reset_index()
        report(ranked(table.assign(path=[data / name for name in table["path"]]), out / f"ami-br-{expert}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds pcam and ami-br.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=["pcam", "ami-br"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="Of the flips.")
    options = parser.parse_args()
    for seed in options.seeds if options.only != "ami-br" else []:
        pcam(options.data.resolve() / "pcam", options.out, seed)
    if options.only != "pcam":
        ami_br(options.data.resolve() / "ami-br", options.out)


if __name__ == "__main__":
    main()
