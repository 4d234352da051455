"""Leaderboards of made-up predictions, whose right figures are known."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import histobench
from histobench import InputError, write_report
from histobench.report.table_formats import TextTable, to_latex, to_markdown

HOSTILE = "=a|b_<script>document.title='x'</script> $50% \\input"
SKILL = {"best": 1.6, "close": 1.58, "scratch": 0.3}


def overwrite(file, skill, seed):
    rng, frame = np.random.default_rng(seed), pd.DataFrame({"id": np.arange(600), "group": np.arange(600) // 10})
    truth = frame["group"] % 2
    noise = np.random.default_rng(99).normal(size=600) + 0.3 * rng.normal(size=600)
    positive = 1 / (1 + np.exp(-skill * (truth - 0.5) - noise))
    frame.assign(label=np.where(truth, "tumour", "normal"), prob_normal=1 - positive, prob_tumour=positive).to_csv(
        file, index=False
    )


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, patches, write_patches, tiny):
    folder = tmp_path_factory.mktemp("board")
    pretrained = histobench.train(patches, folder / "pretraining", epochs=1, **tiny).path / "model.safetensors"
    datasets = [
        {"data": str(patches), "name": "first"},
        {"data": str(write_patches(folder / "d", seed=1)), "name": HOSTILE},
    ]
    models = [{"name": "best", "weights": str(pretrained)}, {"name": "scratch"}]
    models.append({"name": "close", "weights": str(pretrained), "pooling": "mean"})
    spec = {key: value for key, value in tiny.items() if key != "model"} | {"recipe": "probe", "seeds": [0, 1, 2]}
    result = histobench.run_sweep(
        spec | {"datasets": datasets, "models": [m | {"model": "test_resnet"} for m in models]}, folder / "sweep"
    )
    for number, run in enumerate(result.runs):
        overwrite(f"{run['folder']}/predictions/test.csv", SKILL[run["arm"].partition(",")[0]], number)
    write_report(folder / "sweep")
    return folder / "sweep"


def by_scikit_learn(sweep):
    runs = pd.read_csv(sweep / "leaderboard-runs.csv")[["dataset", "arm", "folder"]]
    frames = [pd.read_csv(sweep / folder / "predictions/test.csv") for folder in runs["folder"]]
    runs["auroc"] = [roc_auc_score(frame["label"], frame["prob_tumour"]) for frame in frames]
    runs["f1"] = [f1_score(frame["label"] == "tumour", frame["prob_tumour"] >= 0.5) for frame in frames]
    return runs.groupby(["dataset", "arm"])[["auroc", "f1"]]


def test_means_sds_and_ranks_equal_independent_ones(sweep):
    table = pd.read_csv(sweep / "leaderboard.csv").set_index(["dataset", "arm"]).sort_index()
    expected = by_scikit_learn(sweep)
    assert np.allclose(table[["auroc", "f1"]], expected.mean()) and np.allclose(
        table[["auroc_sd", "f1_sd"]], expected.std()
    )
    assert ((table["auroc_low"] < table["auroc"]) & (table["auroc"] < table["auroc_high"])).all()
    ranks = expected.mean()["auroc"].groupby("dataset").rank(ascending=False).groupby("arm").transform("mean")
    assert table["mean_rank"].tolist() == ranks.tolist()
    assert table["patient_auroc"].notna().all()


def test_only_a_real_difference_is_called_worse(sweep):
    table = pd.read_csv(sweep / "leaderboard.csv")
    assert table["verdict"].tolist() == ["best", "not told apart", "worse"] * 2
    assert set(table["arm"][table["verdict"] == "worse"]) == {"scratch"}


def test_compare_and_the_leaderboard_give_one_answer_about_two_runs(sweep, tmp_path):
    runs = pd.read_csv(sweep / "leaderboard-runs.csv").query("dataset == 'first' and seed == 0 and arm != 'scratch'")
    for number, folder in enumerate(runs["folder"]):
        shutil.copytree(sweep / folder, tmp_path / str(number))
    best, other = write_report(tmp_path).leaderboard.datasets[0].standings
    found = histobench.compare(*(tmp_path / standing.runs[0].entry.folder for standing in (other, best)))
    assert found.auroc_difference == other.versus_best
    assert found.p_values["auroc"] == other.p_value == other.p_holm


def test_the_gain_is_over_the_same_model_and_options_from_scratch(sweep):
    gains, means = pd.read_csv(sweep / "leaderboard-gains.csv"), by_scikit_learn(sweep).mean()["auroc"].unstack()
    assert set(zip(gains["arm"], gains["baseline"], strict=True)) == {("best", "scratch")}
    expected = (means["best"] - means["scratch"]).to_dict()
    assert dict(zip(gains["dataset"], gains["auroc"], strict=True)) == pytest.approx(
        expected | {"mean": np.mean(list(expected.values()))}
    )
    assert (gains["auroc_low"] > 0).all()


def test_missing_and_damaged_runs_and_a_gap_are_shown(sweep, tmp_path):
    moved = shutil.copytree(sweep, tmp_path / "moved")
    runs = pd.read_csv(moved / "leaderboard-runs.csv")
    shutil.rmtree(moved / runs["folder"][0])
    (moved / runs["folder"][1] / "predictions/test.csv").unlink()
    for folder in runs["folder"][3:6]:
        overwrite(moved / folder / "predictions/val.csv", 6, 0)
    board = write_report(moved).leaderboard
    assert [run["state"] for run in board.not_finished] == ["missing", "failed"]
    assert any(warning.startswith("scratch: AUROC falls from") for warning in board.datasets[0].warnings)
    assert "| best | 1 of 3 |" in (moved / "leaderboard.md").read_text()


def test_a_plain_folder_of_runs_has_a_leaderboard_too(cli, tmp_path, patches, tiny):
    for name, settings in (("a", {}), ("b", {"seed": 1}), ("c", {"label_fraction": 0.5})):
        histobench.train(patches, tmp_path / name, recipe="probe", **tiny, **settings)
    (board,) = cli("report", tmp_path, "--json").json["datasets"]
    expected = {"test_resnet, none, label_fraction=1.0": [42, 1], "test_resnet, none, label_fraction=0.5": [42]}
    assert {standing["arm"]: standing["seeds"] for standing in board["standings"]} == expected
    assert "share of the training labels" in (tmp_path / "report.html").read_text()
    (tmp_path / "a/report.html").unlink()
    assert write_report(tmp_path / "a").page.exists()


def test_a_folder_without_runs_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="holds no runs"):
        write_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_names_stay_text_in_tables(sweep):
    assert f"'{HOSTILE}" in set(pd.read_csv(sweep / "leaderboard.csv")["dataset"])
    table = TextTable("t", ["a"], [["[x](y) a|b <i> a_b _c_ 5% \\input"]])
    assert r"| [x]\(y) a\|b \<i\> a_b \_c\_ 5% \\input |" in to_markdown(table)
    assert r"{[}x{]}(y) a\textbar{}b \textless{}i\textgreater{} a\_b \_c\_ 5\% \textbackslash{}input \\" in to_latex(
        table
    )


def test_the_page_has_the_figures_and_leads_to_the_runs(sweep, open_page):
    page = open_page(sweep / "report.html", alone=False)
    assert page.title() == "sweep · histobench"
    assert HOSTILE in page.locator("section.dataset h2").last.inner_text()
    best = pd.read_csv(sweep / "leaderboard.csv").iloc[0]
    interval = f"{best.auroc:.3f} [{best.auroc_low:.3f}, {best.auroc_high:.3f}]"
    assert interval in page.locator(".dataset").first.inner_text()
    page.get_by_text("The runs and their own reports").first.click()
    page.locator("details a[href]").first.click()
    page.get_by_role("heading", name="The most confident mistakes").wait_for()
