"""How many simulated omissions does a study's second-look list recover?

Removes a seeded quarter of the mitoses, and runs `detect study` on the whole labels and on that copy. Any
further options go to the study.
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
    labels, table = read_labels(options.labels, images=options.images), pd.read_csv(options.images, dtype={"case": str})
    mitoses = labels.points[labels.points["label"] == "mitosis"]
    removed = mitoses.sample(frac=0.25, random_state=0)
    options.out.mkdir(parents=True, exist_ok=True)
    copy = options.out / SIMULATED
    write_labels(labels.select(~labels.points.index.isin(removed.index)), copy, format="csv", overwrite=True)
    study = [
        "detect",
        "study",
        options.images,
        "--labels",
        options.labels,
        "--labels",
        copy,
        "--out",
        options.out / "study",
    ]
    subprocess.run([sys.executable, "-m", "histobench", *study, *rest], check=True)

    in_folds = table[table["split"] != "test"]
    removed = removed[removed["image"].isin(in_folds["image"])]
    listed = pd.read_csv(options.out / "study/second-look.csv").query(
        "label_set == @SIMULATED and kind == 'unlabelled'"
    )
    print(f"{len(removed)} mitoses were removed from the cases of the folds.")
    for length in sorted({min(n, len(listed)) for n in (25, 50, 100, len(listed))}):
        sets = (LabelSet.build(points, in_folds) for points in (removed, listed[:length]))
        print(f"The first {length} of the list hold {compare_labels(*sets, radius_um=7.5).agreed} of them.")


if __name__ == "__main__":
    main()
