"""A classifier's patches as tiles that QuPath imports."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histobench.files.atomic import replacing
from histobench.labels.formats.geojson import classification, rectangle
from histobench.report.maps import class_colours
from histobench.stats.classification import Indices
from histobench.stats.intervals import Floats


def write_tiles(
    path: Path,
    corners: NDArray[np.int64],
    size: tuple[int, int],
    probabilities: Floats,
    called: Indices,
    classes: Sequence[str],
) -> None:
    """Write the patches as GeoJSON tiles, a line at a time, as there can be millions.

    `corners` are measured from the slide's bounds.
    """
    colours = (class_colours(len(classes)) * 255).round().astype(int).tolist()
    kinds = [classification(name, colour) for name, colour in zip(classes, colours, strict=True)]
    names = [f"prob_{name}" for name in classes]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for row, ((x, y), kind) in enumerate(zip(corners, called, strict=True)):
            properties = {
                "objectType": "tile",
                "classification": kinds[kind],
                "measurements": dict(zip(names, probabilities[row].round(6).tolist(), strict=True)),
            }
            feature = {"type": "Feature", "geometry": rectangle(int(x), int(y), *size), "properties": properties}
            file.write(("," if row else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")
