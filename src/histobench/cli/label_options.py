"""The options and the printing that the `labels` commands and `detect score` share."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from histobench.cli.options import mapping, names_in, pairs, without_effect
from histobench.cli.output import print_json, print_notes, print_table
from histobench.errors import InputError

if TYPE_CHECKING:
    from histobench.labels.model import LabelSet
    from histobench.report.table_formats import TextTable

FORMAT_NAMES = (
    "csv, tupac, sliderunner, midog, midog-submission, coco, geojson, mitos, voc, cell-counter, asap, aperio, yolo "
    "or votes"
)

Source = Annotated[Path, Argument(help="A file or folder of labels.", metavar="SRC")]
RadiusPx = Annotated[float | None, Option(help="The furthest that two points of one cell lie apart, in pixels.")]
RadiusUm = Annotated[float | None, Option(help="The same in micrometres. It needs each image's mpp.")]
NmsPx = Annotated[float | None, Option(help="Drop a detection this near a stronger one, in pixels.")]
NmsUm = Annotated[float | None, Option(help="The same in micrometres.")]
DetectionsFormat = Annotated[str | None, Option(help="The format of the detections.")]
CutOffs = Annotated[
    str | None, Option(metavar="N,N", help="The counts from which the mitotic score is 2, 3 and so on. Default: 8,15.")
]
AreaMm2 = Annotated[float | None, Option(help="The area of the hot spot that is scored. Default: 2.")]
ByCell = Annotated[bool, Option("--by-cell", help="Intervals over single cells or patches, not cases.")]
Label = Annotated[str | None, Option(help="The class to match. By default mitosis, or the only class.")]
CommonImages = Annotated[bool, Option("--common-images", help="Use only the images that every set names.")]
Format = Annotated[str | None, Option(help=f"The labels' format, if it is not recognised: {FORMAT_NAMES}.")]
Renames = Annotated[list[str] | None, Option("--map", metavar="OLD=NEW", help="Rename a class. Repeatable.")]
Offsets = Annotated[Path | None, Option(help="Tile positions (case, tile, x, y) in stitched images.")]
ReportFolder = Annotated[Path | None, Option(help="A folder for the HTML report and the result's tables.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output. An input is never replaced.")]
PerCase = Annotated[bool, Option("--per-case", help="Also print each case.")]


def _reading(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Reading")


@dataclass(frozen=True)
class Reading:
    """How sources are read. `with_reading` makes an option of each field."""

    format: Annotated[str | None, _reading(help=f"The labels' format: {FORMAT_NAMES}.")] = None
    map: Annotated[list[str] | None, _reading(help="Rename a class. Repeatable.", metavar="OLD=NEW")] = None
    images: Annotated[Path | None, _reading(help="An image table (image, case, mpp, split) or a folder of images.")] = (
        None
    )
    split: Annotated[str | None, _reading(help="Keep only this split of the image table.")] = None
    mpp: Annotated[float | None, _reading(help="Micrometres per pixel, for every image.")] = None
    case_pattern: Annotated[str | None, _reading(help="Finds the case in an image's name.", metavar="REGEX")] = None
    offsets: Annotated[Path | None, _reading(help="Tile positions (case, tile, x, y) in stitched images.")] = None
    image_name: Annotated[str | None, _reading(help="The name for the image of a source that has one.")] = None
    column: Annotated[
        list[str] | None,
        _reading(help="A table's column for a role, as in x=xCell. Repeatable.", metavar="ROLE=NAME"),
    ] = None
    where: Annotated[
        list[str] | None,
        _reading(help="Keep a table's rows with this value. Repeatable.", metavar="COLUMN=VALUE"),
    ] = None
    readers: Annotated[
        list[str] | None, _reading(help="The readers, or their columns in a vote table.", metavar="NAME,NAME")
    ] = None

    @property
    def reader_names(self) -> list[str]:
        return names_in(",".join(self.readers or []))

    def read_all(
        self, sources: Sequence[tuple[Path, str | None, bool]], *, allow_empty: bool = False
    ) -> list["LabelSet"]:
        """Read several label sets with these options.

        Each source is a path, its format if one was given, and whether it holds detections.
        """
        from histobench.labels import reading

        where: dict[str, list[str]] = {}
        for column, value in pairs("--where", self.where):
            where.setdefault(column, []).append(value)
        same = {
            name: getattr(self, name) for name in ("images", "split", "mpp", "case_pattern", "offsets", "image_name")
        }
        classes, columns = mapping("--map", self.map), mapping("--column", self.column)
        options = reading.Reading(classes=classes, columns=columns, where=where, readers=self.reader_names, **same)
        return options.read([reading.SourceFile(*source) for source in sources], allow_empty=allow_empty)

    def read(self, source: Path, **changes: Any) -> "LabelSet":
        changed = replace(self, **changes)
        return changed.read_all([(source, changed.format, False)])[0]

    def read_detections(self, source: Path, format: str | None) -> "LabelSet":
        return self.read_all([(source, format, True)])[0]


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Reading` in place of its parameter `reading`. Typer has no option groups."""
    shared = inspect.signature(Reading).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in shared})
        command(reading=reading, **options)

    run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared.values()]}
    return run


def cut_offs_in(text: str | None) -> list[int] | None:
    if text is not None and not all(word.isdecimal() for word in names_in(text)):
        raise InputError(f"--cut-offs takes rising whole numbers from 1, such as 8,15, not {text}.")
    return None if text is None else [int(word) for word in names_in(text)]


def check_out(out: Path | None, sources: list[Path], overwrite: bool) -> None:
    """Check the report folder before the work begins, or warn that --overwrite has no effect without one."""
    if out is None:
        without_effect(overwrite=overwrite, reason="there is no --out")
    else:
        from histobench.report.labels import check_report_folder

        check_report_folder(out, sources, overwrite=overwrite)


def save(result: Any, out: Path | None, **options: Any) -> None:
    """Write the result's report, if there is an `out`."""
    if out is not None:
        from histobench.progress import log
        from histobench.report.labels import write_label_report

        log.info("Report: %s", write_label_report(result, out, **options))


def show(
    result: Any,
    as_json: bool,
    lines: list[str],
    sections: Iterable["TextTable"],
    verdict: Iterable[str] = (),
    more_notes: Iterable[str] = (),
) -> None:
    """Print a result as JSON, or as text and tables.

    `more_notes` belong to a part of the result. They are added only to the text, since the JSON has them under that
    part.
    """
    if as_json:
        print_json(result)
    else:
        print_result(lines, sections, verdict, [*result.notes, *more_notes])


def print_result(lines: list[str], sections: Iterable["TextTable"], verdict: Iterable[str], notes: list[str]) -> None:
    if lines:
        print(*lines, "", sep="\n")
    for section in sections:
        print_table(section.header, section.rows, title=section.title)
    for line in verdict:
        print(line)
    print_notes(notes)
