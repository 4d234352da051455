"""`data stitch`: check the input, place the tiles, and write the image and its offsets."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from histobench.errors import InputError, RunFailed, counted, listing
from histobench.files.atomic import PARTIAL_SUFFIX, replacing
from histobench.files.tables import write_table
from histobench.images.rgb import is_image_name, size_of
from histobench.images.slide import check_mpp
from histobench.images.stitching.layout import GAP_PX, Group, extent, find_groups, pack
from histobench.images.stitching.offsets import OFFSETS_SUFFIX, name_key, read_offset_table
from histobench.images.stitching.pyramid import write_pyramid
from histobench.images.stitching.tiles import Tile
from histobench.progress import progress
from histobench.results import Result

MAX_SEARCHED_TILES = 400
MAX_SIDE_PX = 200_000


@dataclass(frozen=True)
class Stitched(Result, rows="tile=_corners"):
    """`tiles` has every tile's corner in `image`. Each tile is in one of `groups`, or else in `set_apart`."""

    tiles: dict[str, tuple[int, int]]
    groups: list[list[str]]
    set_apart: list[str]
    image: Path
    offsets: Path
    notes: list[str]

    @property
    def _corners(self) -> dict[str, Any]:
        return {name: {"x": x, "y": y} for name, (x, y) in self.tiles.items()}


def _tile_files(folder: Path) -> tuple[list[Path], list[str]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    images = sorted(file for file in folder.iterdir() if is_image_name(file.name) and not file.is_dir())
    earlier = [f for f in images if f.suffix.lower() in (".tif", ".tiff") and f.with_suffix(OFFSETS_SUFFIX).exists()]
    files = [file for file in images if file not in earlier]
    if not files:
        raise InputError(f"{folder} holds no images. Give the folder of one case's tiles: subfolders are not read.")
    seen: dict[str, Path] = {}
    for file in files:
        if (other := seen.setdefault(name_key(file.name), file)) != file:
            raise InputError(f"Labels could not tell {other.name} from {file.name} in {folder}. Rename one.")
    return files, [f"Left out, as stitched earlier: {listing(file.name for file in earlier)}."] if earlier else []


def _given_group(
    path: Path, case: str, files: list[Path], columns: Mapping[str, str] | None
) -> tuple[Group, list[str]]:
    rows = read_offset_table(path, needs_case=False, columns=columns)
    cases = rows["case"].map(name_key)
    if cases.nunique() > 1:
        rows = rows[cases == name_key(case)]
        if rows.empty:
            raise InputError(f"{path} has the cases {listing(cases.unique())}, and the folder is named {case}.")
    index = {name_key(file.name): i for i, file in enumerate(files)}
    if missing := [tile for tile in rows["tile"] if name_key(tile) not in index]:
        raise InputError(f"{path} lists tiles that {files[0].parent} lacks: {listing(missing)}.")
    for tile, width, height in rows[["tile", "width", "height"]].dropna().itertuples(index=False):
        if (size := size_of(files[index[name_key(tile)]])) != (width, height):
            raise InputError(f"{path} is for a tile {tile} of {width:g} x {height:g} px, not {size[0]} x {size[1]}.")
    given = rows[["x", "y"]]
    at = given.round() - given.round().min().clip(upper=0)
    if at.max(axis=None) > MAX_SIDE_PX:
        raise InputError(f"{path} spreads the tiles over more than {MAX_SIDE_PX:,} px. Its offsets must be in pixels.")
    moved = [] if at.eq(given).all(axis=None) else ["The offsets became whole pixels of 0 or more. Use the new table."]
    return {index[name_key(t)]: (int(x), int(y)) for t, x, y in zip(rows["tile"], at.x, at.y, strict=True)}, moved


def _check_options(out: Path, mpp: float | None) -> None:
    if out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"--out must end in .tif or .tiff, and {out} does not.")
    for path in (out, out.with_suffix(OFFSETS_SUFFIX)):
        if os.path.lexists(path):
            raise InputError(f"{path} exists. Choose another --out.")
    check_mpp(mpp)


def _write(out: Path, case: str, tiles: list[Tile], at: Group, mpp: float | None, scratch: Path) -> None:
    width, height = extent(at, tiles)
    if max(width, height) > MAX_SIDE_PX:
        raise InputError(f"The image would be {width:,} x {height:,} px. The limit is {MAX_SIDE_PX:,} px a side.")
    placed = [(tiles[i], x, y) for i, (x, y) in at.items()]
    rows = [(case, tile.name, x, y, tile.width, tile.height, out.name) for tile, x, y in placed]
    with replacing(out) as partial:
        write_pyramid(partial, placed, (width, height), mpp, scratch)
        table = pd.DataFrame(rows, columns=["case", "tile", "x", "y", "width", "height", "image"])
        write_table(out.with_suffix(OFFSETS_SUFFIX), table)


def stitch_tiles(
    folder: Path | str,
    out: Path | str,
    *,
    offsets: Path | str | None = None,
    mpp: float | None = None,
    columns: Mapping[str, str] | None = None,
) -> Stitched:
    """Join overlapping tiles into one TIFF, and write their positions to `<out>.offsets.csv`.

    Args:
        folder: The folder of tiles.
        out: The TIFF file to write.
        offsets: A table of the tiles' positions. By default, they are found from the pixels.
        mpp: The tiles' micrometres per pixel, which are written into the TIFF.
        columns: The column of `offsets` for a role, such as `{"x": "left"}`.

    Example:
        >>> len(stitch_tiles("cells", "stitched.tif", mpp=0.5).tiles)
        4
    """
    folder, out = Path(folder), Path(out)
    _check_options(out, mpp)
    if columns and offsets is None:
        raise InputError("--column names the columns of --offsets.")
    files, notes = _tile_files(folder)
    if namesakes := [file.name for file in files if name_key(file.name) == name_key(out.name)]:
        raise InputError(f"Labels could not tell {out.name} from the tile {namesakes[0]}. Choose another --out.")
    case = Path(os.path.normpath(folder.absolute())).name
    groups: list[Group] = []
    if offsets is not None:
        given, moved = _given_group(Path(offsets), case, files, columns)
        groups, notes = [given, *({i: (0, 0)} for i in range(len(files)) if i not in given)], notes + moved
    elif len(files) > MAX_SEARCHED_TILES:
        raise InputError(f"{folder} holds {len(files):,} images. Above {MAX_SEARCHED_TILES}, give --offsets.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Beside the output, because the system's temporary folder may be memory.
        workspace = TemporaryDirectory(PARTIAL_SUFFIX, f".{out.name}.", out.parent)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
    try:
        with workspace as scratch:
            reading = enumerate(progress(files, what="Reading", unit="tiles"))
            tiles = [Tile.decode(file, Path(scratch, str(i))) for i, file in reading]
            groups = groups or find_groups(tiles)
            at = pack(groups, tiles)
            _write(out, case, tiles, at, mpp, Path(scratch))
    except OSError as error:
        raise RunFailed(f"{out} could not be written: {error.strerror or error}.") from error
    names = [[tiles[i].name for i in sorted(group)] for group in groups]
    n_joined = 1 if offsets is not None or len(tiles) == 1 else sum(len(group) > 1 for group in groups)
    joined, apart = names[:n_joined], [name for (name,) in names[n_joined:]]
    if len(joined) > 1:
        notes.append(f"Nothing links the {len(joined)} groups. They lie {GAP_PX} px or more apart, in no true order.")
    if apart:
        why = "that the table does not list" if offsets is not None else "with no neighbour"
        notes.append(f"Set apart: {counted(len(apart), 'tile')} {why}: {listing(apart, 20)}.")
    if mpp is None:
        notes.append("The image does not say its micrometres per pixel. --mpp writes them into it.")
    positions = {tiles[i].name: corner for i, corner in at.items()}
    return Stitched(positions, joined, apart, out, out.with_suffix(OFFSETS_SUFFIX), notes)
