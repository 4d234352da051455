import json

import pytest

from histobench.errors import InputError
from histobench.inference.batch import open_batch

DETECTOR = {"model": "a", "threshold": 0.5, "hot_spot_mm2": None}
CLASSIFIER = {"model": ["b", ["0", "1"]], "min_tissue": 0.5}


@pytest.mark.parametrize(
    ("earlier", "now", "message"),
    [
        (DETECTOR, CLASSIFIER, "holds the predictions of a detector"),
        (CLASSIFIER, DETECTOR, "holds the predictions of a classifier"),
        (DETECTOR, DETECTOR | {"hot_spot_mm2": 2.37}, "hot_spot_mm2 was not given and is now 2.37"),
        (DETECTOR, DETECTOR | {"views_above": 0.1}, "views_above was 0 and is now 0.1"),
    ],
)
def test_a_refused_folder_says_what_it_holds(tmp_path, earlier, now, message):
    with open_batch(tmp_path, earlier):
        (tmp_path / "summary.csv").touch()
    with pytest.raises(InputError, match=message), open_batch(tmp_path, now):
        pass


def test_the_kind_is_stored_and_not_read_from_the_settings(tmp_path):
    with open_batch(tmp_path, CLASSIFIER | {"threshold": 0.3}, kind="classifier"):
        (tmp_path / "summary.csv").touch()
    with (
        pytest.raises(InputError, match="predictions of a classifier"),
        open_batch(tmp_path, DETECTOR, kind="detector"),
    ):
        pass


def test_what_a_folder_did_not_record_is_said_each_time_and_checked_from_then_on(tmp_path):
    (tmp_path / "batch.json").write_text(json.dumps({"format_version": 1, "settings": DETECTOR}))
    (tmp_path / "summary.csv").touch()
    for _ in range(2):
        with open_batch(tmp_path, DETECTOR | {"tile_px": 64}, kind="detector") as batch:
            batch.skipped.append("a.svs")
            assert "did not record tile_px" in batch.notes[0]
    with pytest.raises(InputError, match="tile_px was 64"), open_batch(tmp_path, DETECTOR | {"tile_px": 32}):
        pass
