"""How many simulated omissions does a study's second-look list recover?

Removes a seeded quarter of the mitoses, and runs `detect study` on the whole labels and on that copy, with every case
in the folds. Any further options go to the study.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

from histobench import LabelSet, compare_labels, read_labels, write_labels

SIMULATED = "simulated.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("images", "labels", "out"):
        parser.add_argument(name, type=Path)
    options, rest = parser.parse_known_args()
    labels, out = read_labels(options.labels, images=options.images), options.out
    removed = labels.points[labels.points["label"] == "mitosis"].sample(frac=0.25, random_state=0)
    out.mkdir(parents=True, exist_ok=True)
    write_labels(labels.select(~labels.points.index.isin(removed.index)), out / SIMULATED, format="csv", overwrite=True)
    images = pd.read_csv(options.images, dtype={"case": str})[["image", "case", "mpp"]]
    images.assign(file=[options.images.absolute().parent / name for name in images["image"]]).to_csv(
        out / "images.csv", index=False
    )
    study = [out / "images.csv", "--labels", options.labels, "--labels", out / SIMULATED, "--out", out / "study"]
    subprocess.run([sys.executable, "-m", "histobench", "detect", "study", *study, *rest], check=True)

    listed = pd.read_csv(out / "study/second-look.csv").query("label_set == @SIMULATED and kind == 'unlabelled'")
    print(f"{len(removed)} mitoses were removed.")
    for length in sorted({min(n, len(listed)) for n in (25, 50, 100, len(listed))}):
        sets = (LabelSet.build(points, images) for points in (removed, listed[:length]))
        print(f"The first {length} of the list hold {compare_labels(*sets, radius_um=7.5).agreed} of them.")


if __name__ == "__main__":
    main()
