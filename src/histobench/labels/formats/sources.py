"""What the formats share in opening a source: its files, its JSON and its table."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from histobench.errors import InputError
from histobench.files.columns import read_columns
from histobench.files.frames import TableSource
from histobench.files.tables import Table
from histobench.labels.formats.options import ReadOptions
from histobench.labels.names import SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv")
COLUMN_ROLES = ("image", "x", "y", "label", "score", "case", "mpp", "cell", "reader", "vote")
_PHYSICAL_UNIT = re.compile(r"(?<![^\W_])([u\N{GREEK SMALL LETTER MU}mn]m|microns?|micromet(er|re)s?)(?![^\W_])")
T = TypeVar("T")


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("true and false are not numbers")
    return value


Number = Annotated[pydantic.FiniteFloat, pydantic.Field(gt=-1e15, lt=1e15), pydantic.BeforeValidator(_not_a_flag)]


class Record(pydantic.BaseModel):
    """Part of a JSON document. A name or id may be written as a number."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


class ImageRecord(Record):
    file_name: str = pydantic.Field(min_length=1)
    width: Number | None = None
    height: Number | None = None
    case: str | None = None
    mpp: Number | None = None

    def facts(self) -> dict[str, Any]:
        """A size of 0 is how COCO files say that it is unknown."""
        sizes = {"width": self.width or None, "height": self.height or None}
        return {"image": self.file_name, "case": self.case, "mpp": self.mpp or None, **sizes}


def image_record(name: str, image: Any) -> dict[str, Any]:
    """A row of `LabelSet.images` as `ImageRecord` reads it, with only what is known."""
    facts = {key: image[key] for key in ("width", "height", "case", "mpp")}
    return {"file_name": name, **{k: whole(v) for k, v in facts.items() if v != "" and v == v}}


def whole(value: Any) -> Any:
    """12 for 12.0, since other tools expect whole pixels where there are no fractions."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def validated(kind: pydantic.TypeAdapter[T], value: object, where: str) -> T:
    """Check part of a document, and name the first place that is wrong."""
    try:
        return kind.validate_python(value)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        raise InputError(f"{where}{', ' if place else ''}{place.lstrip('.')}: {first['msg']}.") from error


def files_under(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The file itself, or a folder's files of these kinds. Not hidden ones, nor linked subfolders."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in suffixes
        and not file.is_dir()
        and not any(re.match(r"\.|__MACOSX$", part) for part in file.relative_to(path).parts)
    ]


def relative_name(file: Path, root: Path) -> str:
    """A file's path from the source, without its extension."""
    return file.stem if file == root else file.relative_to(root).with_suffix("").as_posix()


class ImagesNearby:
    """Finds the images of a label file's own name: beside it, or in the folder where VOC or YOLO keeps them."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, dict[str, list[Path]]] = {}

    def of(self, file: Path) -> list[Path]:
        folder = file.absolute().parent
        if folder not in self._by_folder:
            places = [folder]
            if folder.parent.name.casefold() == "labels":
                places.append(folder.parent.parent / "images" / folder.name)
            if folder.name.casefold() in ("labels", "annotations"):
                places += [folder.parent / "images", folder.parent / "JPEGImages"]
            found = self._by_folder[folder] = {}
            for image in (entry for place in places if place.is_dir() for entry in sorted(place.iterdir())):
                if image.suffix.lower() in SUFFIXES:
                    for name in (image.stem, image.name):
                        found.setdefault(name, []).append(image)
        return self._by_folder[folder].get(file.stem, [])


def open_table(
    path: TableSource, options: ReadOptions, required: Sequence[str], is_header: Callable[[list[str]], bool]
) -> Table:
    """Read the rows that `where` chooses, with the user's columns under their roles' names."""
    for name in (options.columns.get(axis, "") for axis in "xy"):
        if _PHYSICAL_UNIT.search(name.casefold()):
            raise InputError(
                f"The column {name} of {path} is not in pixels. Divide it by the size of a pixel into a new "
                "column, or from QuPath export the objects as GeoJSON."
            )
    return read_columns(path, required, options.columns, roles=COLUMN_ROLES, is_header=is_header, where=options.where)
