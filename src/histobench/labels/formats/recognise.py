"""Tell a source's format from its content and layout. What could be read two ways is refused."""

import re
from pathlib import Path

from histobench.errors import InputError, listing
from histobench.files.documents import read_json
from histobench.files.tables import column_key, first_rows
from histobench.labels.formats import boxes, geojson, mitos, points_csv, tupac, votes, xml_files, yolo
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.sources import TABLE_SUFFIXES, files_under

_DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


def _either_order(path: Path) -> InputError:
    return InputError(
        f"{path} has no header, so its numbers could be x,y or y,x. Pass --format mitos for x,y, or "
        "--format tupac for row,column."
    )


def _is_headerless(rows: list[list[str]]) -> bool:
    return not rows or bool(re.fullmatch(r"[+-]?\d[\d\s.,eE+-]*|sep=.?", rows[0][0]))


def _of_json(path: Path) -> str:
    content = read_json(path)
    if geojson.is_geojson(content):
        return "geojson"
    if isinstance(content, dict) and "annotations" in content:
        return boxes.convention(path, boxes.parse(path, content)[0])
    if isinstance(content, dict) and content.get("type") == "Multiple points":
        return "midog-submission"
    if isinstance(content, list) and isinstance(content[0], dict) and "image_id" in content[0]:
        raise InputError(
            f"{path} is a list of COCO results, which names no images and no classes. Put the list under "
            "annotations in a copy of the COCO file that it belongs to."
        )
    raise InputError(
        f"{path} is neither GeoJSON, which has features, nor COCO or MIDOG JSON, which has images, "
        "categories and annotations."
    )


def _of_table(path: Path, options: ReadOptions) -> str:
    roles = {column_key(name): role for role, name in options.columns.items()}
    rows = first_rows(path)
    for row in rows:
        keys = [column_key(cell) for cell in row]
        keys += [roles[key] for key in keys if key in roles]
        has_points = set(points_csv.COLUMNS) <= set(keys)
        if has_points and options.readers:
            return "votes"
        if votes.is_vote_header(keys) and ({"reader", "vote"} <= set(keys) or not (has_points and "score" in keys)):
            return "votes"
        if has_points or (points_csv.box_columns(keys) and not options.readers):
            return "csv"
    if mitos.FILE_NAME.fullmatch(path.stem) and _is_headerless(rows):
        return "mitos"
    if not rows:
        raise InputError(f"{path} is empty.")
    if path.suffix.lower() == ".txt" and yolo.is_yolo([path]):
        return "yolo"
    header = max(rows, key=lambda row: sum(map(bool, row)))  # the first of the fullest, so not a title
    if options.readers or (not roles and votes.has_cells_without_positions(list(map(column_key, header)))):
        return "votes"
    if _is_headerless(rows):
        raise _either_order(path)
    return "csv"


def _of_folder(path: Path) -> str:
    if (path / "run.json").is_file():
        raise InputError(
            f"{path} is a run. Name a file in its predictions folder, or from Python pass the result of `open_run`."
        )
    tables = files_under(path, TABLE_SUFFIXES)
    in_layout = [
        file
        for file in tables
        if any(map(tupac.class_of_folder, (path.resolve().name, *file.relative_to(path).parent.parts)))
        or (len(file.relative_to(path).parts) == 2 and (file.parent.name + file.stem).isdigit())
    ]
    is_mitos = any(mitos.FILE_NAME.fullmatch(file.stem) for file in tables)
    evidence = {
        "mitos": is_mitos,
        "tupac": bool(in_layout) and not is_mitos,
        "xml": bool(xml := files_under(path, [".xml"])),
        "yolo": yolo.is_yolo(yolo.label_files(path)),
        "geojson": bool(files_under(path, [".geojson"])),
    }
    found = [xml_files.format_of(xml[0]) if name == "xml" else name for name, present in evidence.items() if present]
    if len(found) > 1:
        raise InputError(f"{path} holds files of the formats {' and '.join(found)}. Choose one with --format.")
    if found:
        return found[0]
    if tables and all(_is_headerless(first_rows(table)) for table in tables[:20]):
        raise _either_order(path)
    documents = files_under(path, [".json"])
    if documents and (kind := _of_json(documents[0])) not in ("coco", "midog"):
        return kind
    files = [file.relative_to(path) for file in tables + documents]
    hint = f" To read one file in it, name it: {listing(files)}." if files else ""
    raise InputError(f"{path} is not a folder of TUPAC, MITOS-ATYPIA-14, XML, YOLO or GeoJSON files.{hint}")


def kind_of_file(path: Path) -> str:
    """`sliderunner`, `xml`, `json` or `table`."""
    with path.open("rb") as file:
        start = file.read(16)
    suffix = path.suffix.lower()
    if start == b"SQLite format 3\0" or suffix in _DATABASE_SUFFIXES:
        return "sliderunner"
    return "xml" if suffix == ".xml" else "json" if suffix in geojson.SUFFIXES else "table"


def recognise(path: Path, options: ReadOptions) -> str:
    if path.is_dir():
        return _of_folder(path)
    if not path.stat().st_size and not mitos.FILE_NAME.fullmatch(path.stem):
        raise InputError(f"{path} is empty.")
    kind = kind_of_file(path)
    if kind == "xml":
        return xml_files.format_of(path)
    return _of_json(path) if kind == "json" else _of_table(path, options) if kind == "table" else kind
