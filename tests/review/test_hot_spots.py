"""One reader confirms the cells that `detect predict` counted."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from histobench import detect_cells, propose_cells, review_status

MF, HN = "mitosis", "hard-negative"
STORED = Path(__file__).parents[1] / "stored" / "version-1"


@pytest.fixture(params=["stored", "new"])
def counted(request, tmp_path):
    """A folder of predictions with a hot spot: one that the first release wrote, and one written now."""
    out, slide = tmp_path / "counted", STORED / "cells" / "case-00.png"
    if request.param == "new":
        (run,) = STORED.glob("study/runs/*/fold-1-*")
        detect_cells(run, slide, out, mpp=0.5, threshold=0, hot_spot_mm2=0.001, engine="torch")
    else:
        record = shutil.copytree(STORED / "counted", out) / "slides" / "case-00.png.json"
        record.write_text(record.read_text().replace('"/stored/cells/case-00.png"', json.dumps(str(slide))))
    return out


def test_one_reader_confirms_a_hot_spot_and_ends_with_a_corrected_count(counted, study, cli, tmp_path):
    path, found = tmp_path / "confirm.review", pd.read_csv(counted / "slides" / "case-00.png.csv")
    inside = found.query("in_hot_spot == 1")
    made = cli("review", "init", counted / "images.csv", "--out", path, "--readers", "me", "--hot-spot", "--json").json
    assert made["cells"] == len(inside) == 6 < len(found)
    project = study(path=path)
    me = project["me"]
    for label in (MF, HN, MF, None, MF, MF):
        assert me.get(f"steps/1/cells/{me.state['task']['position']}").is_success
        me.do("vote", label=label) if label else me.do("cannot_judge")
    assert review_status(path).hot_spots[0]["count"] is None
    assert me.do("finish")["stage"] == "done"
    assert cli("review", "status", path, "--json").json["hot_spots"] == [
        {"image": "case-00.png", "area_mm2": 0.001, "detected": 6, "count": 4, "density_per_mm2": 4000, "excluded": 1}
    ]
    assert "Corrected count" in cli("review", "status", path).out
    assert {cell[1:] for cell in project.labels()} < set(zip(inside["x"], inside["y"], strict=True))
    assert propose_cells(path, counted / "detections.csv").dropped["outside_hot_spot"] == len(found) - 6


@pytest.mark.parametrize("counted", ["stored"], indirect=True)
def test_screening_the_hot_spot_adds_missed_cells_and_counts_none_outside(counted, study):
    me = study(images=counted / "images.csv", readers=["me"], hot_spot=True, passes=1)["me"]
    image = me.get("steps/1/fields/0").json()
    assert image["fields"] == [[44, 45, 64, 65]] and len(image["marks"]) == 6
    me.do("mark", **image["marks"][0] | {"image": 0, "label": None})
    for name, x in [("missed", 50), ("missed-too", 100), ("outside", 20)]:
        me.do("mark", mark=name, image=0, x=x, y=60, label=MF)
    me.screen()
    assert me.get("status").json()["hot_spots"][0]["count"] == 7


@pytest.mark.parametrize("counted", ["stored"], indirect=True)
def test_the_table_serves_without_a_hot_spot_too_and_what_cannot_be_counted_is_refused(counted, cli, tmp_path):
    def init(*options):
        out = tmp_path / f"{len(list(tmp_path.iterdir()))}.review"
        return cli("review", "init", counted / "images.csv", "--out", out, "--readers", "me", *options, "--json")

    labels = ["--labels", counted / "detections.csv"]
    assert (init(*labels).json["cells"], init(*labels, "--hot-spot").json["cells"]) == (20, 6)
    assert "--classes mitosis,other" in init("--hot-spot", "--classes", "tumour,other").err
    assert "Leave out --mpp" in init("--hot-spot", "--mpp", 0.25).err
    record = counted / "slides" / "case-00.png.json"
    stored = json.loads(record.read_text())
    record.write_text(record.read_text().replace('"width": 160', '"width": 320'))
    assert "has not the size" in init("--hot-spot").err
    record.write_text(json.dumps(stored | {"result": stored["result"] | {"hot_spot": None}}))
    assert "--hot-spot-mm2" in init("--hot-spot").err
