import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "a.csv": "image,x,y,label\ni.tif,0,0,MF\ni.tif,100,0,MF\nj.tif,0,0,MF\n",
    "b.csv": "image,x,y,label,score\ni.tif,3,4,Mitosis,0.9\ni.tif,100,0,Hard negative,0.2\n",
    "votes.csv": "Ann,Bo,Cy,round\n1,1,0,1\n0,0,0,1\n1,0,1,1\n1,0,0,2\n",
}
COMPARE = ("labels", "compare", "a.csv", "b.csv", "--map", "MF=mitosis")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def test_summary(cli):
    found = cli("labels", "summary", "b.csv", "--json").json
    assert (found["images"], found["counts"]) == (1, {"hard-negative": 1, "mitosis": 1})
    assert "hard-negative" in cli("labels", "summary", "b.csv").out


def test_convert_says_what_it_drops(cli):
    outcome = cli("labels", "convert", "b.csv", "--to", "sliderunner", "--out", "b.sqlite")
    assert "Dropped: the scores of 2 points." in outcome.out
    found = cli("labels", "convert", "b.sqlite", "--to", "coco", "--out", "b.json", "--json").json
    assert (found["images"], found["counts"]) == (1, {"hard-negative": 1, "mitosis": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", "csv", "--out", "b.csv"], "pass --overwrite"),
        (["--to", "csv", "--out", "a.csv", "--overwrite"], "would change the input"),
        (["--to", "geojson", "--out", ".", "--overwrite"], "new or empty folder"),
        (["--to", "voc", "--out", "new"], "read, but not written"),
        (["--to", "excel", "--out", "new"], "The formats are: csv"),
        (["--to", "tupac", "--out", "new"], "--map NAME=mitosis"),
        (["--to", "csv", "--out", "new", "--map", "MF"], "--map takes NAME=VALUE"),
    ],
)
def test_a_refused_conversion_changes_nothing(cli, options, message):
    outcome = cli("labels", "convert", "a.csv", *options)
    assert outcome.status == 2
    assert message in outcome.err
    assert {path.name: path.read_text() for path in Path().iterdir()} == FILES


@pytest.mark.parametrize("radius", [["--radius-px", 5], ["--radius-um", 1.25, "--mpp", 0.25]])
def test_compare(cli, radius):
    found = cli(*COMPARE, *radius, "--json").json
    assert (found["agreed"], found["only_a"], found["only_b"]) == (1, 2, 0)
    assert found["only_a_in_b"] == {"hard-negative": 1, "unlabelled": 1}
    assert found["f1"] == {"value": 0.5, "low": None, "high": None}


def test_compare_prints_tables_and_why_there_is_no_interval(cli):
    lines = [" ".join(line.split()) for line in cli(*COMPARE, "--radius-px", 5, "--per-case").out.splitlines()]
    assert {"Only A: hard-negative in B 1", "F1 between the sets 0.500", "j.tif 1 0 0 1 0 0.000"} <= set(lines)
    assert any(line.startswith("note: No intervals: only 2 images") for line in lines)


def test_agreement_of_the_readers_and_rows_chosen(cli):
    command = ("labels", "agreement", "votes.csv", "--readers", "Ann,Bo", "--where", "round=1")
    found = cli(*command, "--json").json
    (pair,) = found["pairs"]
    assert (pair["readers"], pair["n"]) == (["Ann", "Bo"], 3)
    figures = [pair["cohen_kappa"], found["fleiss_kappa"], found["krippendorff_alpha"]]
    assert [figure["value"] for figure in figures] == pytest.approx([2 / 5, 1 / 3, 4 / 9])
    assert "Ann (rows) and Bo (columns)" in cli(*command).out


def test_no_command_imports_pytorch():
    script = """
import sys
from histobench.cli import app
for command in [
    "labels convert a.csv --to coco --out a.json",
    "labels compare b.csv b.csv --radius-px 5 --detections b.csv --out compared",
    "labels agreement votes.csv --readers Ann,Bo --out agreed",
    "detect score b.csv b.csv --radius-px 5 --out scored",
]:
    app(command.split(), standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(list(Path().glob("*/report.html"))) == 3
