"""MITOS-ATYPIA-14: `<image>_mitosis.csv` and `<image>_not_mitosis.csv` with `x,y,confidence` lines."""

import re
from pathlib import Path

from histobench.labels.formats.headerless import read_files
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.sources import TABLE_SUFFIXES, files_under, relative_name
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet, left_out

FILE_NAME = re.compile(r"(?i)(.+?)(_not)?_mitosis")


def _facts(file: Path, root: Path) -> dict[str, str]:
    match = FILE_NAME.fullmatch(file.stem)
    if not match:
        return {"image": relative_name(file, root), "label": UNCLASSIFIED}
    slide = re.fullmatch(r"([AH]\d\d)_\d\d[A-D][a-d]", match[1])
    return {
        "image": match[1],
        "label": HARD_NEGATIVE if match[2] else MITOSIS,
        "case": slide[1] if slide else "",
    }


def read(path: Path, options: ReadOptions) -> LabelSet:
    every = files_under(path, TABLE_SUFFIXES)
    files = {file: _facts(file, path) for file in [f for f in every if FILE_NAME.fullmatch(f.stem)] or every}
    if len({file.stem for file in files}) < len(files):  # only its folder tells an image apart
        for file, facts in files.items():
            facts["image"] = (file.parent.relative_to(path) / Path(facts["image"]).name).as_posix()
    notes = left_out(len(every) - len(files), "file", "not named <image>_mitosis or <image>_not_mitosis")
    return read_files(path, files, ("x", "y")).noting(*notes)
