"""Sweeps with external test sets and with predictions made elsewhere."""

import shutil

import pandas as pd
import pytest
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score

from histobench import InputError, evaluate, plan_sweep, run_sweep, write_report
from histobench.report.leaderboard import _write_page

MAPPING = {"NORM": "normal", "TUM": "tumour", "BACK": None}
pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory, write_patches):
    """Another lab's patches, with its own names for the classes and its own patients."""
    folder = tmp_path_factory.mktemp("elsewhere")
    write_patches(folder, {"lab": 7}, classes=("TUM", "NORM", "BACK"), seed=5)
    return folder / "lab"


@pytest.fixture(scope="module")
def spec(patches, tiny, elsewhere):
    external = {"name": "Lab β", "data": str(elsewhere), "classes": MAPPING}
    return tiny | {"recipe": "probe", "datasets": [str(patches)], "pooling": ["auto", "mean"], "external": [external]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, spec, without_pages):
    """A sweep that had finished before it was given its external set."""
    root = tmp_path_factory.mktemp("external") / "sweep"
    run_sweep(spec | {"external": None}, root)
    return root, run_sweep(spec, root)


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "sweep")


def skipped(result):
    return [one["skipped"] for one in result.runs], [one["skipped"] for one in result.evaluations]


def auroc(folder, split):
    table = pd.read_csv(f"{folder}/predictions/{split}.csv")
    return roc_auc_score(table["label"], table["prob_tumour"])


def test_an_external_set_is_added_without_training_and_scored_in_the_models_classes(finished, elsewhere, tmp_path):
    root, result = finished
    assert skipped(result) == ([True, True], [False, False])
    renamed = tmp_path / "renamed"
    for old, new in (("TUM", "tumour"), ("NORM", "normal")):
        shutil.copytree(elsewhere / old, renamed / new)
    table = pd.read_csv(root / "leaderboard-external.csv").set_index("arm")
    for run, outside in zip(result.runs, result.evaluations, strict=True):
        row = table.loc[run["arm"]]
        assert (row["internal"], row["external"]) == pytest.approx(
            (auroc(run["folder"], "test"), auroc(outside["folder"], "all"))
        )
        assert row["fall"] == pytest.approx(row["internal"] - row["external"]) and (row["n"], row["groups"]) == (28, 7)
    alone = evaluate(run["folder"], data=renamed, out=tmp_path / "alone").auroc
    assert (row["external"], row["external_low"]) == pytest.approx((alone.value, alone.low))
    pd.testing.assert_frame_equal(
        result.to_frame("external").set_index("arm")[["fall", "fall_low"]], table[["fall", "fall_low"]]
    )
    assert not table["leakage"].any()


def test_the_page_says_no_more_of_a_fall_than_its_test(finished, root, check_page):
    board = finished[1].report.leaderboard
    _write_page(root, board, False)
    text, (outside,) = check_page(root / "report.html"), board.external
    falls = sum(fall.p_holm < 0.05 and fall.fall.value > 0 for fall in outside.falls)
    change = f"falls for {falls} of 2 models" if falls else "was not shown to fall"
    assert f"On the external set “Lab β”, the AUROC {change}" in text
    assert outside.conclusion in text and all(str(fall.external) in text for fall in outside.falls)


def test_an_evaluation_is_reused_only_for_the_same_question(spec, root, elsewhere, tmp_path):
    (external,) = spec["external"]
    moved = shutil.copytree(elsewhere, tmp_path / "moved")

    def done(**changes):
        return skipped(run_sweep(spec | {"pooling": "auto", "external": external | {"data": moved} | changes}, root))[1]

    assert done() == [True]
    assert done(classes=MAPPING | {"BACK": "normal"}) == done(group_pattern=r"(Plab\d_\d)") == [False]
    Image.new("RGB", (32, 32)).save(moved / "TUM/Plab0_0.png")
    assert done() == [False]
    assert not run_sweep(spec | {"external": []}, root).report.leaderboard.external
    assert not (root / "leaderboard-external.csv").exists()


def test_shards_resume_a_lost_evaluation(spec, root, finished):
    folders = sorted(root.glob("runs/*/*/evaluations/lab-*"))
    before = [(folder / "predictions/all.csv").read_bytes() for folder in folders]
    for folder in folders:
        shutil.rmtree(folder)
    board = run_sweep(spec, root, shard="1/2").report.leaderboard
    assert sorted(one["state"] for one in board.evaluations) == ["finished", "missing"]
    assert (
        len(board.external[0].falls) == 1 and "tested on Lab β | test_resnet" in (root / "leaderboard.md").read_text()
    )
    assert skipped(run_sweep(spec, root, shard="2/2")) == ([True], [False])
    assert [(folder / "predictions/all.csv").read_bytes() for folder in folders] == before


def test_shared_patients_and_turned_copies_are_called_out(cli, spec, root, elsewhere, patches, tmp_path):
    leaky = shutil.copytree(elsewhere, tmp_path / "leaky")
    Image.open(patches / "train/tumour/Ptrain0_0.png").rotate(90).save(leaky / "TUM/Plab0_9.png")
    shutil.copy(leaky / "TUM/Plab1_0.png", leaky / "TUM/Ptest3_7.png")
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(spec | {"external": {"data": "leaky", "classes": MAPPING}}))
    printed = cli("sweep", tmp_path / "s.yaml", "--out", root).out
    assert "Leakage: It shares the pixels of 1 patch with the train split: TUM/Plab0_9.png." in printed
    assert "Leakage: It shares 1 group with the test split: Ptest3." in printed
    (found,) = cli("report", root, "--json").json["external"]
    assert found["conclusion"].endswith("so it is not a true external test.") and len(found["leakage"]) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": {"TUM": "tumour"}}, "not BACK, NORM"),
        ({"classes": MAPPING | {"FAT": None}}, "names FAT"),
        ({"classes": MAPPING | {"NORM": None}}, "takes two classes"),
        ({"classes": {True: "tumour"}}, "in quotes"),
        ({"clases": {}}, "Did you mean classes"),
        ({"split": "test"}, "no test split"),
        ({"data": "absent"}, "absent is no folder"),
    ],
)
def test_a_faulty_external_set_is_refused_before_any_run(spec, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        run_sweep(spec | {"external": [spec["external"][0] | change]}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_each_dataset_has_its_own_additions_or_those_at_the_top():
    spec = {"external": ["a"], "datasets": ["x", {"data": "y", "external": ["b", "c"], "predictions": "p.csv"}]}
    assert [(run.to_dict()["external"], len(run.predictions)) for run in plan_sweep(spec)] == [
        (["a"], 0),
        (["b", "c"], 1),
    ]
    assert [run.to_dict()["external"] for run in plan_sweep(spec, external="d")] == [["d"], ["d"]]
    for fault, message in (
        ({"predictions": ["p.csv"]}, "is of one dataset"),
        ({"models": [{"external": "a"}]}, "not in an entry of models"),
        ({"external": ["a", "a"]}, "More than one external set"),
        ({"datasets": ["x"], "predictions": {"file": "p.csv", "external": {"b": "q.csv"}}}, "no external set b"),
    ):
        with pytest.raises(InputError, match=message):
            plan_sweep(spec | fault)


def test_a_copy_of_our_predictions_made_elsewhere_stands_level_with_them(spec, root, finished, tmp_path):
    run, outside = finished[1].runs[0], finished[1].evaluations[0]
    for name, file in (
        ("in", f"{run['folder']}/predictions/test.csv"),
        ("out", f"{outside['folder']}/predictions/all.csv"),
    ):
        ours = pd.read_csv(file).sample(frac=1, random_state=0)
        theirs = {
            "path": "D:\\x\\" + ours["id"].str.replace("/", "\\"),
            "prob_1": ours["prob_tumour"],
            "prob_0": ours["prob_normal"],
        }
        pd.DataFrame(theirs).to_csv(tmp_path / f"{name}.csv", index=False)
    model = {"file": tmp_path / "in.csv", "classes": {0: "normal", 1: "tumour"}}
    models = [model | {"name": "theirs", "external": {"Lab β": tmp_path / "out.csv"}}, model | {"name": "inside only"}]
    other = {"data": spec["datasets"][0], "name": "other", "external": None}
    spec = spec | {"datasets": [{"data": spec["datasets"][0], "predictions": models}, other]}
    run_sweep(spec, root, only=["shades"])
    for name in ("in", "out"):
        (tmp_path / f"{name}.csv").unlink()
    run_sweep(spec, root, only=["other"], shard="1/2")
    report = write_report(root)
    inside = report.to_frame().query("dataset == 'shades'").set_index("arm").filter(regex="^(auroc|f1)")
    assert inside.loc["theirs"].equals(inside.loc[run["arm"]])
    falls = report.to_frame("external").set_index("arm").filter(like="fall")
    assert falls.loc["theirs"].equals(falls.loc[run["arm"]]) and "inside only" not in falls.index
    assert not report.leaderboard.gains and any(
        "given for: inside only" in n for n in report.leaderboard.external[0].notes
    )


def test_predictions_of_other_patches_are_refused_before_any_run(spec, finished, tmp_path):
    pd.read_csv(f"{finished[1].runs[0]['folder']}/predictions/val.csv").to_csv(tmp_path / "val.csv", index=False)
    with pytest.raises(InputError, match="lacks 24 of the 24 patches"):
        run_sweep(spec | {"predictions": [tmp_path / "val.csv"]}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
