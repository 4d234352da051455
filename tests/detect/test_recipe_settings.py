"""Settings of the detector's recipe whose effect has a known right value."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from histobench import InputError, LabelSet
from histobench.detect.config import make_config
from histobench.detect.data import detection_data
from histobench.detect.task import Sites
from histobench.detect.threshold import best_threshold


def test_smoothing_keeps_one_lucky_cell_from_choosing_the_threshold():
    """Ten cells score 0.9 and one 0.1, just above twenty false positives. Only a threshold of 0.09 gets them all."""
    scores = [0.9] * 10 + [0.0951] + [0.0899] * 20
    found = LabelSet.build({"image": "a", "x": np.arange(31) * 100, "y": 0, "score": scores})
    cells = found.select(np.arange(31) < 11)

    def chosen(smoothing):
        config = make_config(
            "fast", {"radius": "5 px", "threshold_smoothing": smoothing, "threshold_range": [0.01, 0.99]}
        )
        return best_threshold(found, cells, config)

    assert chosen(0) == (0.09, 1.0)
    threshold, f1 = chosen(0.5)
    assert 0.3 < threshold < 0.7 and f1 == pytest.approx(20 / 21)


@pytest.mark.parametrize(("balance", "share"), [(0, 1 / 10), (0.5, 1 / 4), (1, 1 / 2)])
def test_case_balance_shares_the_crops_between_cells_and_cases(balance, share):
    """One case has 1 cell and the other 9."""
    labels = LabelSet.build(
        {"image": ["a"] + ["b"] * 9, "x": 5, "y": 5, "label": "mitosis"}, {"image": ["a", "b"], "case": ["p", "q"]}
    )
    picture = SimpleNamespace(scale=(1, 1), tissue=SimpleNamespace(mask=np.ones((2, 2), bool)))
    sites, rng = Sites(labels, "mitosis", {"a": picture, "b": picture}), np.random.default_rng(0)
    config = make_config("fast", {"case_balance": balance, "at_cell": 1, "at_hard_negative": 0})
    assert np.mean([sites.draw(rng, config)[0] == 0 for _ in range(3000)]) == pytest.approx(share, abs=0.03)


def test_labels_outside_their_image_are_refused_or_dropped(tmp_path):
    for n in range(2):
        Image.new("RGB", (64, 32), (n, 0, 0)).save(tmp_path / f"{n}.png")
    (tmp_path / "images.csv").write_text("image,split,mpp\n0.png,train,0.5\n1.png,val,0.5\n")
    (tmp_path / "labels.csv").write_text("image,x,y\n0.png,50,10\n0.png,10,50\n1.png,5,5\n1.png,-1,5\n")
    places = {"data": str(tmp_path / "images.csv"), "labels": str(tmp_path / "labels.csv")}
    with pytest.raises(InputError, match=r"2 labels outside the image: \(10, 50\) on 0.png"):
        detection_data(make_config("fast", places))
    kept = detection_data(make_config("fast", places | {"drop_outside": True})).labels
    assert kept.xy.tolist() == [[50, 10], [5, 5]] and any("left out" in note for note in kept.notes)
