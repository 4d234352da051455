"""YOLO: a text file per image, with a line `class x y width height` for each box, in fractions of the image."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.files.text import read_text
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.sources import ImagesNearby, files_under, relative_name
from histobench.labels.image_files import slide_facts
from histobench.labels.model import LabelSet
from histobench.labels.shapes import centres_note, polygon_centre

_LINE = re.compile(r"\d{1,9}(\.0*)?(\s+[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?){4,}")
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
_NOT_LABELS = re.compile(r"(?i)classes|train|val|valid|test|readme.*|license")
_OVERHANG = 0.05  # programs let a box reach a little beyond its image


def label_files(path: Path) -> list[Path]:
    return [file for file in files_under(path, [".txt"]) if file == path or not _NOT_LABELS.fullmatch(file.stem)]


def _lines(file: Path) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in enumerate(read_text(file).splitlines(), 1) if line.strip()]


def is_yolo(files: list[Path]) -> bool:
    """By the first line that any of them holds."""
    try:
        first = next((line for file in files for _, line in _lines(file)), "")
    except InputError:
        return False
    return bool(_LINE.fullmatch(first)) and max(map(float, first.split()[1:])) <= 1 + _OVERHANG


def _class_names(file: Path, root: Path) -> tuple[dict[int, str], Path | None]:
    """From the nearest list, in the file's folder or above it: up to the source, or to the parent of `labels`."""
    folders = list(file.absolute().parents)
    top = max(
        [folders.index(root.absolute()) if root != file else 0]
        + [depth + 1 for depth, folder in enumerate(folders[:2]) if folder.name.casefold() == "labels"]
    )
    for folder in folders[: top + 1]:
        for listed in (folder / name for name in _NAME_LISTS):
            if listed.is_file():
                return dict(enumerate(line for _, line in _lines(listed))), listed
        for listed in sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")]):
            with suppress(InputError, KeyError):  # any other YAML file
                if isinstance(names := read_yaml(listed)["names"], list | dict):
                    numbered = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(key): str(name) for key, name in numbered if str(key).isdecimal()}, listed
    return {}, None


def _keypoint_numbers(listed: Path | None) -> int:
    """How many numbers of keypoints follow each box. Only a pose dataset's YAML file tells them from an outline."""
    shape = read_yaml(listed).get("kpt_shape") if listed and listed.suffix in (".yaml", ".yml") else None
    return math.prod(shape) if isinstance(shape, list) and shape and all(isinstance(n, int) for n in shape) else 0


def _cell(line: str, where: str, keypoint_numbers: int) -> tuple[int, float, float, float | None]:
    """A box has four numbers and an outline any other even count. One more is the confidence."""
    if not _LINE.fullmatch(line):
        raise InputError(f"{where}: not a YOLO line of a class's number, x, y, width and height.")
    kind, *numbers = map(float, line.split())
    del numbers[4 : 4 + keypoint_numbers]
    score = numbers.pop() if len(numbers) % 2 else None
    if not all(-_OVERHANG <= number <= 1 + _OVERHANG for number in numbers):
        raise InputError(f"{where}: YOLO's numbers are fractions of the image, from 0 to 1, and these are not.")
    x, y = numbers[:2] if len(numbers) == 4 else polygon_centre([[np.reshape(numbers, (-1, 2))]])
    return int(kind), x, y, score


def read(path: Path, options: ReadOptions) -> LabelSet:
    files, nearby = label_files(path), ImagesNearby()
    points, sizes, lists = [], {}, dict[Path, tuple[dict[int, str], Path | None]]()
    keypoints: dict[Path, int] = {}
    for file in files:
        found = nearby.of(file)[:1]
        name = re.sub(r"(^|/)labels/", r"\1", relative_name(file, path))
        name = name.removesuffix(file.stem) + found[0].name if found else name
        name = options.image_name if options.image_name and len(files) == 1 else name
        sizes[name] = slide_facts(found[0]) if found else {}
        if file.parent not in lists:
            lists[file.parent] = _class_names(file, path)
            keypoints[file.parent] = _keypoint_numbers(lists[file.parent][1])
        names, listed = lists[file.parent]
        for number, line in _lines(file):
            kind, x, y, score = _cell(line, f"{file}, line {number}", keypoints[file.parent])
            if listed and kind not in names:
                raise InputError(f"{file}, line {number}: {listed} has no class {kind}.")
            points.append((name, x, y, names.get(kind, str(kind)), score))
    images = pd.DataFrame(list(sizes.values()), list(sizes), ["width", "height"], dtype=float)
    images = options.facts_of(list(sizes))[["width", "height"]].fillna(images)
    frame = pd.DataFrame(points, columns=["image", "x", "y", "label", "score"])
    size = images.loc[frame["image"]]
    if size.isna().any(axis=None):
        raise InputError(
            f"{path} is in fractions of each image, and no size is known for "
            f"{listing(size.index[size.isna().any(axis=1)].unique(), 3)}. Pass --images with the folder of the images, "
            "or with a table that has width and height."
        )
    frame[["x", "y"]] = (frame[["x", "y"]].to_numpy(dtype=float) * size.to_numpy()).round(6)
    notes = centres_note(len(frame))
    if any(listed is None for _, listed in lists.values()):
        notes.append("No classes.txt or data.yaml names the classes, so they are numbers. Name one with --map 0=NAME.")
    return LabelSet.build(frame, images.reset_index(names="image"), name=str(path), notes=notes)
