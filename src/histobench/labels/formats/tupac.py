"""TUPAC16 folders: `<case>/<tile>.csv` with `row,column` lines, under a folder for each class."""

import re
from pathlib import Path

from histobench.files.tables import write_table
from histobench.labels.classes import canonical, mitosis_classes_only
from histobench.labels.formats.headerless import read_files
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.formats.sources import TABLE_SUFFIXES, files_under, relative_name
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, LabelSet, left_out
from histobench.labels.names import output_paths, parts_of, split_suffix
from histobench.labels.tiles import unstitch

FOLDERS = {MITOSIS: "mitoses_ground_truth", HARD_NEGATIVE: "nonmitoses_ground_truth"}


def class_of_folder(name: str) -> str | None:
    label = canonical(re.sub(r"(?i)[\s_-]*ground[\s_-]*truth$", "", name))
    return label if label in FOLDERS else None


def _facts(file: Path, root: Path) -> dict[str, str]:
    """The class is empty where no folder names it."""
    parts = relative_name(file, root).split("/")
    for depth in reversed(range(len(parts) - 1)):
        if label := class_of_folder(parts[depth]):
            parts = parts[depth + 1 :]
            break
    else:
        nearby = [root.resolve(), *root.resolve().parents][: 3 if file == root else 2]
        label = next(filter(None, (class_of_folder(folder.name) for folder in nearby)), "")
    return {"image": "/".join(parts), "case": parts[-2] if len(parts) > 1 else "", "label": label}


def read(path: Path, options: ReadOptions) -> LabelSet:
    files = {file: _facts(file, path) for file in files_under(path, TABLE_SUFFIXES)}
    notes = ["Read as TUPAC files: each line is row,column, which is y,x."]
    # Beside the folders of the classes, or else of the cases, there may be other tables, such as the offsets.
    needed = "label" if any(facts["label"] for facts in files.values()) else "case"
    if fitting := {file: facts for file, facts in files.items() if facts[needed]}:
        kind = "class" if needed == "label" else "case"
        notes += left_out(len(files) - len(fitting), "file", f"outside the folder of any {kind}")
        files = fitting
    if needed == "case":
        files = {file: facts | {"label": MITOSIS} for file, facts in files.items()}
        notes.append(f"No folder names a class: the points count as {MITOSIS}.")
    return read_files(path, files, ("y", "x")).noting(*notes)


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    labels, notes = mitosis_classes_only(labels, "tupac")
    if options.offsets:
        labels, outside = unstitch(labels, options.offsets)
        notes += outside
    stems = {}
    for image, case in labels.images["case"].items():
        parts = parts_of(split_suffix(image)[0])
        stems[image] = "/".join((case, parts[-1]) if case else parts[-2:])
    files = output_paths(stems, ".csv")
    columns = ["y", "x", "score"] if labels.points["score"].notna().any() else ["y", "x"]
    for label in labels.counts or [MITOSIS]:
        for image, points in labels.select(labels.points["label"] == label).by_image().items():
            rows = points[columns].convert_dtypes()
            write_table(path / FOLDERS[label] / files[image], rows, header=False)
    if any(image != stem for image, stem in stems.items()):
        notes.append("Images are named <case>/<tile>, without their other folders and their extensions.")
    return notes
