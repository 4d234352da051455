"""Moving points between a case's tiles and the image stitched from them."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import InputError
from histobench.files.tables import read_table
from histobench.labels.model import LabelSet, left_out
from histobench.labels.names import parts_of, resolve, split_suffix

TUPAC_TILE_PX = 2000


def _padded(name: str) -> str:
    """A spreadsheet saves the case `01` as `1`, and a data frame as `1.0`."""
    name = split_suffix(name)[0]
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", name)
    return f"{int(number[1]):02d}" if number else name


def read_offsets(path: Path) -> pd.DataFrame:
    """Each tile's `case`, stitched `image`, `x`, `y`, `width` and `height`, indexed by `case/tile`."""
    table = read_table(path, ["case", "tile", "x", "y"])
    case = table.text("case").map(_padded)
    names = case + "/" + table.text("tile").map(_padded)
    if names.empty:
        raise InputError(f"{path} lists no tiles.")
    if names.duplicated().any():
        raise table.error(names.duplicated().idxmax(), "this tile is listed twice.")
    sizes = {name: table.numbers(name) if name in table else TUPAC_TILE_PX for name in ("width", "height")}
    image = table.text("image") if "image" in table else case + "_stitched1.tif"
    columns = {"case": case, "image": image, "x": table.numbers("x"), "y": table.numbers("y"), **sizes}
    return pd.DataFrame(columns).set_axis(names.tolist())


def stitch(labels: LabelSet, path: Path) -> LabelSet:
    """Move the points of `case/tile` images onto the stitched ones. Other sets stay as they are.

    In a TUPAC folder, a case of one tile that the table does not list becomes `<case>.tif`.
    """
    offsets = read_offsets(path)
    cases = set(offsets["case"])
    tiles_in_case = labels.images["case"].value_counts()
    rows = []
    for name, case in labels.images["case"].items():
        tile = [_padded(part) for part in parts_of(name)[-2:]]
        is_tile = labels.format == "tupac" and case != ""
        if (key := "/".join(tile)) in offsets.index:
            rows.append(offsets.loc[key, ["image", "case", "x", "y"]].tolist())
        elif (len(tile) == 2 and tile[0] in cases) or (is_tile and tiles_in_case[case] > 1):
            raise InputError(f"{path} has no offset for the tile {name} of {labels.name}.")
        else:
            rows.append([f"{case}.tif" if is_tile else name, case, 0, 0])
    moves = pd.DataFrame(rows, columns=["image", "case", "x", "y"])
    moved = labels.shifted(moves[["x", "y"]].to_numpy(dtype=float))
    images = labels.images.assign(case=moves["case"].array).set_axis(pd.Index(moves["image"], dtype=str))
    images.loc[images.index != labels.images.index, ["width", "height"]] = np.nan
    points = moved.points.assign(image=images.index[labels.image_index])
    return replace(labels, images=images[~images.index.duplicated()], points=points)


def unstitch(labels: LabelSet, path: Path) -> tuple[LabelSet, list[str]]:
    """Move each point to the first tile that holds it. An image with no tiles becomes `<name>/01`."""
    offsets = read_offsets(path)
    found = resolve(labels.images.index, offsets["image"], source=labels.name, target=path)
    if not found:
        raise InputError(
            f"{path} describes stitched images such as {offsets['image'].iloc[0]}, and {labels.name} has "
            "none of them. Name each tile's stitched image in an image column."
        )
    xy, home = labels.xy.copy(), np.full(len(labels.points), "", dtype=object)
    rows, images = labels.points.groupby("image").indices, []
    for name in labels.images.index:
        mine = rows.get(name, np.empty(0, dtype=np.intp))
        if name not in found:
            case = split_suffix(parts_of(name)[-1])[0]
            images.append({"image": f"{case}/01", "case": case})
            home[mine] = f"{case}/01"
        for tile in offsets[offsets["image"] == found.get(name)].itertuples():
            local = xy[mine] - (tile.x, tile.y)
            inside = (home[mine] == "") & ((local >= 0) & (local < (tile.width, tile.height))).all(axis=1)
            xy[mine[inside]], home[mine[inside]] = local[inside], tile.Index
            images.append({"image": tile.Index, "case": tile.case})
    points = labels.points.assign(image=home, x=xy[:, 0], y=xy[:, 1])[home != ""]
    notes = left_out(len(home) - len(points), "point", "outside every tile")
    return LabelSet.build(points, images, name=labels.name), notes
