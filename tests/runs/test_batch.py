import pytest

from histobench.errors import InputError
from histobench.runs.batch import open_batch

DETECTOR = {"model": "a", "threshold": 0.5, "hot_spot_mm2": None}
CLASSIFIER = {"model": ["b", ["0", "1"]], "min_tissue": 0.5}


@pytest.mark.parametrize(
    ("earlier", "now", "message"),
    [
        (DETECTOR, CLASSIFIER, "holds the predictions of a detector"),
        (CLASSIFIER, DETECTOR, "holds the predictions of a classifier"),
        (DETECTOR, DETECTOR | {"hot_spot_mm2": 2.37}, "hot_spot_mm2 was not given and is now 2.37"),
    ],
)
def test_a_refused_folder_says_what_it_holds(tmp_path, earlier, now, message):
    with open_batch(tmp_path, earlier):
        (tmp_path / "summary.csv").touch()
    with pytest.raises(InputError, match=message), open_batch(tmp_path, now):
        pass
