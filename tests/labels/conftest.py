import json

import pytest

from histobench import LabelSet


@pytest.fixture
def write(tmp_path):
    """Save text, or anything else as JSON, and give its path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    return save


@pytest.fixture(scope="session")
def rows():
    """A set's points as (image, x, y, label), sorted."""
    return lambda labels: sorted(labels.points[["image", "x", "y", "label"]].itertuples(False, None))


@pytest.fixture(scope="session")
def made():
    """A set of (image, x, y), each with an optional label and score."""

    def make(*points, images=None, name="labels"):
        columns = ("image", "x", "y", "label", "score")
        return LabelSet.build([dict(zip(columns, p, strict=False)) for p in points], images, name=name)

    return make
