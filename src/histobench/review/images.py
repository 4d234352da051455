"""A project's images: from the image table into the project, and back to their files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.cohort import image_table
from histobench.errors import InputError, counted, listing
from histobench.images.patch import array_row
from histobench.images.slide import Slide
from histobench.labels.formats.geojson import move_by_bounds
from histobench.labels.image_facts import with_images, with_mpp
from histobench.labels.model import LabelSet, left_out
from histobench.labels.names import resolve
from histobench.progress import log, progress
from histobench.review.hot_spots import predicted_file
from histobench.review.settings import PATCH
from histobench.review.store import Project, Store

MAX_IMAGES = 100_000
_SIZE, _BOUNDS = ["width", "height"], ["bounds_x", "bounds_y"]


def read_image_table(
    table: Path, split: str | None = None, mpp: float | None = None, columns: Mapping[str, str] | None = None
) -> LabelSet:
    """Read an image table as a label set with no points. The images' sizes are taken from their files."""
    if table.is_dir():
        raise InputError(f"{table} is a folder. Give an image table: a CSV file with the columns image, case and mpp.")
    listed = with_images(LabelSet.build([]), image_table.read_image_table(table, columns), split)
    listed = listed if mpp is None else with_mpp(listed, mpp)
    images = listed.images
    if len(images) > MAX_IMAGES:
        raise InputError(f"{table} lists {len(images):,} images, and the limit is {MAX_IMAGES:,}.")
    images = images.assign(file=[file or predicted_file(table, name) for name, file in images["file"].items()])
    if len(absent := images.index[images["file"] == ""]):
        raise InputError(
            f"There is no file for {counted(len(absent), 'image')} of {table}: {listing(absent, 3)}. "
            "Paths are relative to the table."
        )
    facts = []
    for file in progress(images["file"], what="Opening", unit="images"):
        with Slide(file) as slide:
            facts.append((slide.width, slide.height, *slide.bounds))
    own = pd.DataFrame(facts, images.index, [*_SIZE, *_BOUNDS])
    return replace(listed, images=images.assign(**own[_SIZE], **images[_BOUNDS].fillna(own[_BOUNDS])))


def paths_of(file: str, project: Path) -> tuple[str, str]:
    """Return a file's path from the project's folder, and its absolute path."""
    absolute = os.path.abspath(file)  # noqa: PTH100 (a link keeps its own name)
    try:
        return Path(os.path.relpath(absolute, project.resolve().parent)).as_posix(), absolute
    except ValueError:  # on another drive
        return absolute, absolute


def store_images(store: Store, images: pd.DataFrame, project: Path) -> None:
    relative, absolute = zip(*(paths_of(file, project) for file in images["file"]), strict=True)
    rows = images[[*_SIZE, "mpp", "bounds_x", "bounds_y"]].assign(id=range(len(images)), name=images.index, turned=1)
    store.insert_frame("images", rows.assign(case_name=images["case"], relative_path=relative, absolute_path=absolute))


def _is_there(file: Path | str) -> bool:
    return Path(array_row(str(file))[0]).is_file()


def file_of(project: Project, image: Any) -> Path:
    """Return an image's file: by its path from the project's folder if it is there, or else by its absolute path."""
    near = project.path.resolve().parent / image["relative_path"]
    return near if _is_there(near) else Path(image["absolute_path"])


def stored_images(project: Project) -> pd.DataFrame:
    """Return the project's images as in `LabelSet.images`, in the order of their ids."""
    with project.reading() as store:
        rows = store.dicts("SELECT *, name AS image, case_name AS 'case' FROM images ORDER BY id")
    return LabelSet.build([], [row | {"file": str(file_of(project, row))} for row in rows]).images.assign(
        turned=[bool(row["turned"]) for row in rows]
    )


def require_files(images: pd.DataFrame, *, every: bool = True) -> None:
    """Refuse images whose files are missing. Without `every`, only warn, unless all of them are missing."""
    if absent := [file for file in images["file"] if not _is_there(file)]:
        problem = (
            f"Missing: {counted(len(absent), 'image')}, such as {absent[0]}. "
            "If they have moved, give their table once with `histobench review serve --images TABLE`."
        )
        if every or len(absent) == len(images):
            raise InputError(problem)
        log.warning(f"{problem} Until then, readers can only skip those cells or say that they cannot judge them.")


def relink(project: Project, table: Path) -> None:
    """Point the project's images at the files that an image table names, after they have moved."""
    if project.settings.unit == PATCH:
        raise InputError("--images is not for patches. Put them back, or move the project and the patches together.")
    ours, theirs = stored_images(project), read_image_table(table).images
    found = resolve(ours.index, theirs.index, source=project.path, target=table)
    if absent := [name for name in ours.index if name not in found]:
        raise InputError(f"{table} does not list the project's {listing(absent, 3)}.")
    theirs = theirs.loc[[found[name] for name in ours.index]].set_axis(ours.index)
    _check_sizes(theirs, ours, table)
    with project.writing() as store:
        for name, file in theirs["file"].items():
            paths = paths_of(file, project.path)
            store.run("UPDATE images SET relative_path = ?, absolute_path = ? WHERE name = ?", *paths, name)


def _check_sizes(theirs: pd.DataFrame, ours: pd.DataFrame, source: object) -> None:
    stated = theirs[_SIZE].dropna()
    if (differs := (stated != ours.loc[stated.index, _SIZE]).any(axis=1)).any():
        name = differs.idxmax()
        one, other = (" x ".join(f"{side:.0f}" for side in images.loc[name, _SIZE]) for images in (theirs, ours))
        raise InputError(f"{name} is {one} px in {source}, but {other} px here: positions would not carry over.")


def on_images(labels: LabelSet, images: pd.DataFrame) -> LabelSet:
    """Put labels on the project's images. Points on other images are left out, with a note."""
    labels.require_positions()
    found = resolve(labels.images.index, images.index, source=labels.name, target="the project")
    if len(labels.images) and not found:
        raise InputError(
            f"{labels.name} has none of the project's images: it has {labels.images.index[0]}, "
            f"and the project {images.index[0]}."
        )
    kept = labels.on_images(found).renaming_images(found)
    _check_sizes(kept.images, images, labels.name)
    if labels.format == "geojson":  # QuPath measures from a slide's bounds, and reading added only those it knew
        bounds = images.loc[kept.images.index, ["bounds_x", "bounds_y"]]
        kept = kept.shifted(bounds.where(kept.images[bounds.columns].isna(), 0).to_numpy())
        outdated = move_by_bounds(labels, 0)[1]
        kept = replace(kept, notes=tuple(note for note in kept.notes if note not in outdated))
    notes = left_out(len(labels.points) - len(kept.points), "point", "on images that the project does not have")
    return replace(kept, images=images).noting(*notes)
