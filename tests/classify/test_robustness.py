import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from histobench import InputError, evaluate, open_run, robustness, train, write_report
from histobench.classify.champkit import CHECKPOINT

PROBE = {"recipe": "probe", "model": "test_resnet", "weights": "none", "img_size": 32, "device": "cpu"}
TINTS = np.array([[25, 0, -25], [-25, 0, 25]])


@pytest.fixture(scope="module")
def table(tmp_path_factory, markup):
    """Tumour has a fine grain, which blur removes. The site tints a patch, and the ward does nothing to it.

    The column `hearsay` is a label that depends on the site alone.
    """
    root, rng, rows = tmp_path_factory.mktemp("robustness"), np.random.default_rng(0), []
    for patient, patch in np.ndindex(36, 4):
        site, tumour = patient % 2, patch % 2
        pixels = rng.normal(150 + TINTS[site], 3, (32, 32, 3)) + rng.normal(0, 4 + 30 * tumour, (32, 32, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"{patient}-{patch}.png")
        own = {"label": ["normal", "tumour"][tumour], "site": ["=north", markup][site], "ward": patient // 2 % 2}
        own |= {"hearsay": site ^ (rng.random() < 0.15), "split": "test" if patient < 20 else "train"}
        rows.append({"path": f"{patient}-{patch}.png", "patient": f"P{patient}", **own})
    pd.DataFrame(rows).to_csv(root / "patches.csv", index=False)
    return root / "patches.csv"


@pytest.fixture(scope="module")
def run(table):
    return train(table, table.with_name("run"), **PROBE)


@pytest.fixture(scope="module")
def found(run):
    return robustness(run)


@pytest.fixture
def quick(monkeypatch):
    """One amount of one shift, and no page."""
    from histobench.images.shifts import SHIFTS

    monkeypatch.setattr("histobench.classify.robustness.SHIFTS", {"blur": SHIFTS["blur"]})
    monkeypatch.setattr("histobench.report.robustness.write_page", lambda *_, **__: None)


def stored(found, shift="none"):
    rows = pd.read_csv(found.report.with_name("shifts.csv"))
    return rows[rows["shift"] == shift]


def test_a_tint_gives_the_site_away_and_blur_hurts_a_model_of_grain(found, run):
    assert found.site_accuracy.value == 1 and found.site_accuracy.chance == found.site_accuracy_from_label == 0.5
    assert found.robustness_index.chance == pytest.approx(0.5, abs=0.05) and not found.learnt_the_site
    assert found.unshifted["auroc"] == run.test.auroc
    assert found.unshifted["balanced_accuracy"].value == run.operating_point.balanced_accuracy.value
    (blurred,) = [row for row in found.shifts if (row.shift, row.amount) == ("blur", 2)]
    rows = stored(found, "blur").query("amount == 2")
    assert blurred.auroc.value == pytest.approx(roc_auc_score(rows["label"], rows["prob_tumour"]))
    assert blurred.balanced_accuracy.value == pytest.approx(balanced_accuracy_score(rows["label"], rows["call"]))
    assert blurred.balanced_accuracy.change.high < -0.2 and len(found.to_frame()) == 18
    assert found.sentence.startswith("The model's features give away the site") and "blur" in found.sentence


def test_the_page_is_written_again_without_the_run_or_the_data(found, tmp_path, check_page, markup):
    moved = shutil.copytree(found.report.parent, tmp_path / "moved")
    for name in ("report.html", "metrics.json"):
        (moved / name).unlink()
    assert write_report(moved).page.read_text() == found.report.read_text()
    assert (moved / "metrics.json").read_text() == found.report.with_name("metrics.json").read_text()
    assert len(list(moved.glob("figures/*.pdf"))) == 2
    methods = (moved / "methods.md").read_text(encoding="utf-8")
    assert f"on {found.n} patches from {found.groups} groups" in methods and "JPEG quality 15" in methods
    text = check_page(moved / "report.html")
    assert found.sentence in text and markup in text and "=north" in text


def test_the_command_ends_in_the_sentence_and_takes_another_column(run, cli, quick):
    found = cli("robustness", run.path, "--column", "site=ward", "--max-patches", 30, "--json").json
    assert (found["n"], found["site_patches"], found["sites"]) == (30, 80, ["0", "1"])
    assert found["site_accuracy"]["low"] < found["site_accuracy"]["chance"] == 0.5
    assert found["sentence"].startswith("The features were not shown to give away the site")
    assert {"value", "unshifted", "change", "p_value"} == set(found["shifts"][0]["auroc"])
    said = cli("robustness", run.path, "--column", "site=ward", "--max-patches", 30).out
    assert said.splitlines()[-1] == found["sentence"] and "of 30 of the 80 patches" in said


def test_a_model_that_knows_only_the_site_is_called_out(table, tmp_path, quick):
    found = robustness(train(table, tmp_path / "run", columns={"label": "hearsay"}, **PROBE))
    assert found.unshifted["auroc"].value > 0.7 and found.auroc_within_sites.low < 0.5
    assert found.sentence.startswith("The model may have learnt the site and not the class")


def test_folds_test_their_own_patches_and_their_average_tests_others(table, patches, tmp_path, quick):
    tuned = {"model": "test_resnet", "weights": "none", "batch_size": 16, "epochs": 1, "test_views": 1, "device": "cpu"}
    run = train(table, tmp_path / "run", folds="site", **tuned)
    pooled = run.predictions().set_index("id")
    for found in (robustness(run), robustness(run, data=table)):
        rows = stored(found).set_index("id")
        assert rows["prob_tumour"].to_numpy() == pytest.approx(pooled["prob_tumour"][rows.index], abs=1e-5)
        assert rows["call"].equals(pooled["call"][rows.index]) and found.site_accuracy.low > 0.5
        assert not any("Leakage" in note for note in found.notes)
    write_report(found.report.parent)
    methods = found.report.with_name("methods.md").read_text()
    assert "cross-validated in 2 folds" in methods and "test split" not in methods
    files = sorted(patches.glob("test/*/*.png"))
    names = [file.stem.partition("_")[0] for file in files]
    others = {"path": files, "label": [f.parent.name for f in files], "patient": names}
    pd.DataFrame(others | {"site": [int(name[-1]) % 2 for name in names]}).to_csv(tmp_path / "o.csv", index=False)
    found = robustness(run, data=tmp_path / "o.csv")
    expected = open_run(run.path).predict([Image.open(file) for file in files])["prob_tumour"]
    assert stored(found)["prob_tumour"].to_numpy() == pytest.approx(expected, abs=1e-5) and found.site_patches == 24
    with pytest.raises(InputError, match="has no val split"):
        robustness(run, split="val")


def test_what_cannot_be_measured_is_said(run, table, patches, tmp_path, quick):
    found = robustness(run, data=patches / "val")
    assert found.site_accuracy is found.robustness_index is None and "could not be tested" in found.sentence
    assert any("No site is known" in note for note in found.notes)
    assert "Leakage" in robustness(run, split="all", max_patches=20).notes[0]
    rows = pd.read_csv(table).query("split == 'test' and label == 'tumour'")
    rows.loc[rows["patient"] == "P0", "site"], rows.loc[rows["patient"] == "P1", "site"] = "alone", "#NV"
    rows.to_csv(table.with_name("one-class.csv"), index=False)
    found = robustness(run, data=table.with_name("one-class.csv"))
    assert len(found.sites) == 2 and found.robustness_index is found.unshifted["auroc"].value is None
    assert "too few to test the effect" in found.sentence
    for words in ("only one patient: alone", "2 patches with no site", "No robustness index"):
        assert any(words in note for note in found.notes)


def test_a_folder_of_anything_else_is_left_alone(found, run):
    with pytest.raises(InputError, match="another model or other data"):
        robustness(run, split="train", out=found.report.parent)
    with pytest.raises(InputError, match="holds other files"):
        robustness(run, out=run.path)


def test_a_champkit_run_is_tested_on_its_test_split_alone(patches, tmp_path, quick):
    options = {"model": "test_resnet", "data_dir": str(patches), "img_size": 32, "num_classes": 2}
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(options))
    torch.save({"state_dict": timm.create_model("test_resnet", num_classes=2).state_dict()}, tmp_path / CHECKPOINT)
    found, scores = robustness(tmp_path), evaluate(tmp_path)
    assert (found.n, found.unshifted["auroc"].value) == (24, scores.auroc.value)
