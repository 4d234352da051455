from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("strict.csv").write_text("image,x,y,label\ni,0,0,mitosis\n")
    Path("lenient.csv").write_text("image,x,y,label\ni,0,0,mitosis\ni,100,0,mitosis\n")
    Path("shy.csv").write_text("image,x,y,score\ni,1,0,0.9\ni,5,0,0.8\ni,100,0,0.3\n")
    Path("bold.csv").write_text("image,x,y,score\ni,1,0,0.9\ni,100,0,0.7\n")


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ([], [2, 1, 0]),
        (["--threshold", 0.5], [1, 1, 1]),
        (["--threshold", 0.5, "--nms-px", 10], [1, 0, 1]),
        (["--rule", "tupac-paper"], [2, 0, 0]),
    ],
)
def test_score(cli, options, counts):
    found = cli("detect", "score", "shy.csv", "lenient.csv", "--radius-px", 10, *options, "--json").json
    tp, fp, fn = counts
    assert [found[key] for key in ("tp", "fp", "fn")] == counts
    rates = [found[key]["value"] for key in ("precision", "recall", "f1")]
    assert rates == [tp / (tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn)]


def test_undefined_figures_are_null(cli):
    found = cli("detect", "score", "shy.csv", "strict.csv", "--radius-px", 10, "--threshold", 1, "--json").json
    assert found["precision"] == {"value": None, "low": None, "high": None}
    assert found["per_case"][0]["precision"] is None


def test_the_cross_table_says_when_the_order_of_the_models_differs(cli):
    command = ["detect", "score", "shy.csv", "strict.csv", "--detections", "bold.csv", "--labels", "lenient.csv"]
    command += ["--radius-px", 10, "--nms-px", 10, "--threshold", 0.5]
    text = " ".join(cli(*command).out.split())
    assert "F1 of D1 1.000 0.667 F1 of D2 0.667 1.000" in text
    assert "The order of the models differs between the label sets, but that cannot be tested." in text
    assert "Best threshold, tuned on this data" in text
    assert cli(*command, "--json").json["winner_changes"] is True


def test_a_missing_file_or_radius_is_bad_input(cli):
    absent = cli("detect", "score", "absent.csv", "strict.csv", "--radius-px", 10)
    assert (absent.status, absent.err) == (2, "error: absent.csv does not exist.\n")
    no_radius = cli("detect", "score", "shy.csv", "strict.csv")
    assert (no_radius.status, no_radius.err) == (2, "error: Give one of --radius-px and --radius-um.\n")
