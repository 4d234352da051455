"""The images that a model is to run on: files, folders of them, or an image table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histobench.cohort.image_table import read_image_table
from histobench.errors import InputError, listing
from histobench.files.conventions import distinct_names
from histobench.images.levels import one_file_per_slide
from histobench.images.regions import Region
from histobench.images.slide import Slide, check_mpp
from histobench.labels.counting import regions_on
from histobench.labels.formats.sources import files_under
from histobench.labels.image_facts import with_images
from histobench.labels.model import LabelSet
from histobench.labels.names import SUFFIXES
from histobench.progress import log

Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class BatchImage:
    """An image or slide to run on. `mpp` replaces the file's, and only what lies inside `region` counts."""

    name: str
    file: Path
    mpp: float | None = None
    region: Region | None = None

    def as_plain(self) -> dict[str, Any]:
        outline = self.region and shapely.to_wkb(self.region.outline, hex=True)
        return {"name": self.name, "file": str(self.file.absolute()), "mpp": self.mpp, "region": outline}

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> "BatchImage":
        region = Region(shapely.from_wkb(values["region"])) if values["region"] else None
        return cls(values["name"], Path(values["file"]), values["mpp"], region)


def facts_of(slide: Slide) -> dict[str, Any]:
    size = {"width": slide.width, "height": slide.height}
    return size | {"mpp": slide.mpp, "bounds_x": slide.bounds[0], "bounds_y": slide.bounds[1]}


def with_outlines(
    slides: Mapping[str, tuple[Path, float | None]], regions: str | Path | None, classes: Sequence[str]
) -> tuple[list[BatchImage], list[str]]:
    """Give each of `slides_at` its outlines from QuPath, and return them with notes. One without any is left out."""
    if regions is None:
        if classes:
            raise InputError("--region-class chooses among the outlines of --regions, and there are none.")
        return [BatchImage(name, *slide) for name, slide in slides.items()], []
    facts = {name: {"bounds_x": 0, "bounds_y": 0} for name in slides}
    for name in slides:
        with suppress(InputError), Slide(*slides[name]) as slide:  # the batch reports one that does not open
            facts[name] = facts_of(slide)
    images = LabelSet.build([], [{"image": name} | known for name, known in facts.items()], name="the command")
    outlined, notes = regions_on(images, Path(regions), classes)
    return [BatchImage(name, *slide, outlined[name]) for name, slide in slides.items() if name in outlined], notes


def outlines_text(regions: str | Path | None, classes: Sequence[str]) -> str | None:
    """Name the outlines, for a page."""
    return None if regions is None else Path(regions).resolve().name + f" ({listing(classes, 20)})" * bool(classes)


def as_paths(sources: Sources) -> list[Path]:
    return [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))


def slides_at(images: pd.DataFrame, mpp: float | None) -> tuple[dict[str, tuple[Path, float | None]], list[str]]:
    """Each image's file and the mpp to open it with, and a note wherever `mpp` replaces another."""
    check_mpp(mpp)
    slides, notes = {}, []
    for name, file, listed in zip(images.index, images["file"], images["mpp"], strict=True):
        stated = None if np.isnan(listed) else float(listed)
        slides[name] = Path(file), mpp or stated
        if mpp is not None:
            with suppress(InputError), Slide(file, stated) as slide:
                if slide.mpp and abs(slide.mpp / mpp - 1) > 0.01:
                    notes.append(f"--mpp {mpp:g} replaces the {slide.mpp:g} um/px that is stated for {name}.")
                    log.warning(notes[-1])
    return slides, notes


def is_image_table(sources: list[Path]) -> bool:
    return len(sources) == 1 and sources[0].suffix.lower() in (".csv", ".tsv", ".txt")


def images_in(sources: list[Path], split: str | None, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """List the images in files, folders of them, or one image table.

    A file is named by the shortest end of its path that is unique.
    """
    if is_image_table(sources):
        table = read_image_table(sources[0], columns)
        listed = with_images(LabelSet.build([]), table, split, despite_damage=True)
        files = table.images["file"][listed.images.index].map(lambda file: str(Path(file).resolve()))
        listed = replace(listed, images=listed.images.assign(file=files))
    else:
        if split is not None or columns:
            raise InputError(f"{'--column' if columns else '--split'} needs an image table.")
        if absent := [source for source in sources if not source.exists()]:
            raise InputError(f"There is no image or folder {listing(absent)}.")
        found = (
            file for source in sources for file in (files_under(source, SUFFIXES) if source.is_dir() else [source])
        )
        files = list(dict.fromkeys(str(file.absolute()) for file in one_file_per_slide(found)))
        if not files:
            raise InputError(f"There are no images in {listing(sources)}.")
        listed = LabelSet.build([], {"image": distinct_names(files), "file": files})
    return listed.images.assign(in_source=True)
