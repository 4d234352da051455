"""Moving points between a case's tiles and the image stitched from them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, counted
from histobench.images.stitching.offsets import name_key, read_offset_table
from histobench.labels.model import IMAGE_COLUMNS, LabelSet, left_out
from histobench.labels.names import parts_of, resolve, split_suffix
from histobench.stats.intervals import Floats

TUPAC_TILE_PX = 2000
_OF_ONE_FILE = {name: IMAGE_COLUMNS[name] for name in ("width", "height", "file", "bounds_x", "bounds_y")}


def read_offsets(path: Path) -> pd.DataFrame:
    """Each tile's `case`, `file`, stitched `image`, `x`, `y`, `width` and `height`, indexed by `case/tile`."""
    rows = read_offset_table(path, needs_case=True).fillna(TUPAC_TILE_PX)
    # Cases are numbered as in TUPAC16, unless the table has names of its own for the images.
    numbered = rows["case"].map(name_key)
    case = numbered.where(rows["image"] == "", rows["case"])
    image = rows["image"].where(rows["image"] != "", case + "_stitched1.tif")
    names = numbered + "/" + rows["tile"].map(name_key)
    return rows.assign(case=case, image=image, file=case + "/" + rows["tile"]).set_axis(names.tolist())


def _inside(xy: Floats, tiles: pd.DataFrame) -> NDArray[np.bool_]:
    """Return whether each point of a stitched image (rows) lies on each of its tiles (columns)."""
    x, y, width, height = tiles[["x", "y", "width", "height"]].to_numpy().T
    return (xy[:, :1] >= x) & (xy[:, :1] < x + width) & (xy[:, 1:] >= y) & (xy[:, 1:] < y + height)


def _tiles_named(labels: LabelSet, offsets: pd.DataFrame, path: Path) -> dict[str, str]:
    """The row of `offsets` for each image that is a tile."""
    rows = {key.casefold(): key for key in offsets.index}
    cases, by_tile = {key.rpartition("/")[0] for key in rows}, defaultdict(list)
    for key, row in rows.items():
        by_tile[key.rpartition("/")[2]].append(row)
    stitched = {name_key(parts_of(image)[-1]).casefold() for image in offsets["image"]}
    only_tiles = all(name_key(name).casefold() in by_tile for name in labels.images.index)
    tiles_in_case, found = labels.images["case"].value_counts(), {}
    for name, case in labels.images["case"].items():
        *folders, tile = (name_key(part).casefold() for part in parts_of(name))
        owner = folders[-1] if folders else name_key(case).casefold()
        if f"{owner}/{tile}" in rows:
            found[name] = rows[f"{owner}/{tile}"]
        elif tile in stitched and labels.format != "tupac":
            continue
        elif (folders and owner in cases) or (labels.format == "tupac" and case and tiles_in_case[case] > 1):
            raise InputError(f"{path} has no offset for the tile {name} of {labels.name}.")
        # Every case has a tile 01, and whole cases have such names too: a number alone must leave no doubt.
        elif not folders and tile in by_tile and (not tile.isdecimal() or (only_tiles and not case)):
            if len(by_tile[tile]) > 1:
                raise InputError(
                    f"{name} of {labels.name} is a tile of several cases in {path}. Name it <case>/{name}."
                )
            found[name] = by_tile[tile][0]
    return found


def _doubts(labels: LabelSet, tiles: pd.DataFrame, offsets: pd.DataFrame) -> list[str]:
    """Warn of points outside their tile, or where tiles overlap.

    `labels` are still on their tiles, and `tiles` has the offsets of each of their images.
    """
    own = tiles.iloc[labels.image_index].reset_index(drop=True)
    off_tile = int(((labels.xy < 0) | (labels.xy > own[["width", "height"]].to_numpy())).any(axis=1).sum())
    xy, rows = labels.xy + own[["x", "y"]].to_numpy(), own.groupby("image").indices
    twice = sum(
        int((_inside(xy[mine], offsets[offsets["image"] == image]).sum(axis=1) > 1).sum())
        for image, mine in rows.items()
    )
    found = {
        "outside their own tile. Check the order of x and y, and the tiles' size": off_tile,
        "where tiles overlap. A cell that is labelled on two tiles now counts twice": twice,
    }
    return [f"Kept: {counted(n, 'point')} {doubt}." for doubt, n in found.items() if n]


def stitch(labels: LabelSet, path: Path) -> LabelSet:
    """Move the points of tiles onto the stitched images. Other images stay as they are.

    In a TUPAC folder, a case of one tile that the table does not list becomes `<case>.tif`.
    """
    offsets = read_offsets(path)
    found = _tiles_named(labels, offsets, path)
    names, cases = labels.images.index, labels.images["case"]
    tiles = offsets.reindex([found.get(name) for name in names]).set_axis(names)
    is_tile, is_whole = names.isin(list(found)), (cases != "") & (labels.format == "tupac")
    target = tiles["image"].where(is_tile, (cases + ".tif").where(is_whole, names))
    if not found and len(names) and not resolve(target, offsets["image"], source=labels.name, target=path):
        notes = [
            f"No image is in {path.name}, so no point moved: one has {names[0]}, the other {offsets['file'].iloc[0]}."
        ]
    else:
        notes = _doubts(labels, tiles, offsets)
    stated = cases.where(cases != "").groupby(target)
    keeps_case = (stated.transform("nunique") == 1) & (labels.format != "tupac")
    images = labels.images.assign(case=stated.transform("first").where(keeps_case, tiles["case"].where(is_tile, cases)))
    images.loc[target != names, list(_OF_ONE_FILE)] = list(_OF_ONE_FILE.values())
    images = images.set_axis(pd.Index(target, dtype=str, name="image"))
    if (differs := images["mpp"].groupby("image").nunique() > 1).any():
        raise InputError(f"{labels.name} gives the tiles of {differs.idxmax()} different values of mpp.")
    moved = labels.shifted(tiles[["x", "y"]].fillna(0).to_numpy(dtype=float))
    points = moved.points.assign(image=images.index[labels.image_index])
    images = images.groupby("image", sort=False).first()
    tables = tuple(table.rename(index=target.to_dict()) for table in labels.image_columns)
    return replace(labels, images=images, points=points, from_tiles=bool(found), image_columns=tables).noting(*notes)


def unstitch(labels: LabelSet, path: Path, *, as_tupac: bool = True) -> tuple[LabelSet, list[str]]:
    """Move each point to the first tile that holds it, whose pixels the stitched image shows there.

    `as_tupac` names tiles without their extension, and an image with no tiles `<name>/01`.
    """
    offsets = read_offsets(path)
    found = resolve(labels.images.index, offsets["image"], source=labels.name, target=path)
    if not found:
        raise InputError(
            f"{path} describes tiles such as {offsets['file'].iloc[0]} of stitched images such as "
            f"{offsets['image'].iloc[0]}, and {labels.name} has none of them. Its first image is "
            f"{next(iter(labels.images.index), 'missing')}. Check the table's case, tile and image columns."
        )
    xy, home = labels.xy.copy(), np.full(len(labels.points), "", dtype=object)
    rows, images, twice = labels.points.groupby("image").indices, [], 0
    for name, facts in labels.images.to_dict("index").items():
        mine = rows.get(name, np.empty(0, dtype=np.intp))
        if name not in found:
            case = split_suffix(parts_of(name)[-1])[0]
            images.append({"image": f"{case}/01", "case": case} if as_tupac else facts | {"image": name})
            home[mine] = images[-1]["image"]
            continue
        tiles = offsets[offsets["image"] == found[name]]
        names = (tiles.index if as_tupac else tiles["file"]).to_numpy()
        inside = _inside(xy[mine], tiles)
        held = inside.any(axis=1)
        first, twice = inside[held].argmax(axis=1), twice + int((inside.sum(axis=1) > 1).sum())
        xy[mine[held]] -= tiles[["x", "y"]].to_numpy()[first]
        home[mine[held]] = names[first]
        for tile, row in zip(names, tiles.itertuples(), strict=True):
            kept = {"case": facts["case"] or row.case, "mpp": facts["mpp"], "width": row.width, "height": row.height}
            images.append({"image": tile} | ({"case": name_key(row.case)} if as_tupac else kept))
    moved = replace(labels, points=labels.points.assign(image=home, x=xy[:, 0], y=xy[:, 1])).select(home != "")
    notes = left_out(len(home) - len(moved.points), "point", "outside every tile")
    if twice:
        notes.append(f"Where tiles overlap: {counted(twice, 'point')}, each written on the first of its tiles only.")
    return replace(moved, images=LabelSet.build([], images, name=labels.name).images), notes
