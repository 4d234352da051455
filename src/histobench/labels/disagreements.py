"""The disputed cells of a comparison as QuPath annotations."""

from dataclasses import replace
from pathlib import Path

from histobench.files.documents import write_json
from histobench.labels.comparison import LabelComparison
from histobench.labels.formats.geojson import feature, move_by_bounds
from histobench.labels.names import output_paths


def write_geojson(comparison: LabelComparison, folder: Path) -> None:
    """Write a file for each image with a disagreement, with a group of points for each kind of disagreement."""
    disputed = move_by_bounds(replace(comparison.a, points=comparison.disagreements), -1)[0].points
    files = output_paths({image: image for image in disputed["image"].unique()}, ".geojson")
    for image, rows in disputed.groupby("image"):
        features = [
            feature(
                image,
                f"only {side} ({call} in {'B' if side == 'A' else 'A'})",
                {"type": "MultiPoint", "coordinates": points[["x", "y"]].to_numpy()},
            )
            for (side, call), points in rows.groupby(["only_in", "other_set_calls_it"])
        ]
        write_json(folder / files[image], {"type": "FeatureCollection", "features": features})
