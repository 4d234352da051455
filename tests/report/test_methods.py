"""`methods.md` says what a folder records, and nothing else."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from histobench import average_runs, evaluate, evaluate_detector, train, write_report
from histobench.report.methods.leaderboards import _once_each

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    for name in ("stored.write_detector_report", "study.report.write_page", "detect.results.write_detector_report"):
        monkeypatch.setattr(f"histobench.{name}", lambda *_, **__: None)
    return shutil.copytree(Path(__file__).parents[1] / "stored/version-1", tmp_path / "stored")


def methods(source, **options):
    text = write_report(source, **options).page.with_name("methods.md").read_text(encoding="utf-8")
    paragraph = text.split("\n")[2]
    assert set(re.findall(r"\(([A-Z][^()]* \d{4})\)", paragraph)) == set(re.findall(r"(?m)^- (.+? \d{4})\.", text))
    assert not re.search(r"None|nan\b|\bauto\b|/tmp|  | [,.]", paragraph), paragraph
    return paragraph


def says(paragraph, *phrases):
    assert [phrase for phrase in phrases if phrase not in paragraph] == [], paragraph


def edit(run, settings=(), **record):
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | dict(settings)))
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | record))


def test_an_old_run_is_described_by_its_own_record_and_not_by_todays_recipe(stored):
    (run,) = stored.glob("sweep/runs/*/*")
    for paragraph in (methods(run), methods(stored / "sweep")):
        says(paragraph, "4 patches from 2 patients for training", "10 patches from 5 patients for testing", "synthetic")
        says(paragraph, "20 epochs", "rate of 0.001", "seed was 42", "PyTorch 2.14.1", "“tumour” was positive")
        assert not re.search("weighted|rotations|zooms|Holm|pretrained", paragraph)


def test_the_paragraph_follows_the_record(stored):
    (run,) = stored.glob("sweep/runs/*/*")
    settings = {"model": "resnet50.tv_in1k", "model_args": {}, "weights": "https://host/w.pt?token=secret", "lr": 3e-5}
    edit(run, settings | {"no_aug": True, "eval_metric": "auroc", "opt": "sgd"}, epochs_run=9, kept_epoch=7)
    audit = json.loads((run / "audit.json").read_text()) | {"leakage": ["P1 is in <b>train</b> and test."]}
    (run / "audit.json").write_text(json.dumps(audit))
    paragraph = methods(run)
    says(paragraph, "(He et al. 2015), trained from the weights “w.pt”", "9 epochs", "3e-05", "SGD", "no augmentation")
    says(paragraph, "highest validation AUROC (epoch 7)", r"leakage: P1 is in \<b\>train", "jackknife over patients")
    assert not re.search("secret|AdamW|Tellez|in more than one split", paragraph)


def test_a_study_a_detector_and_its_evaluation_are_described(stored):
    (run,) = stored.glob("study/runs/*/fold-1-*")
    shared = "RetinaNet", "within 7.5 µm", "0.5 µm per pixel", "no intervals or tests"
    says(methods(stored / "study"), *shared, "4 images from 4 cases", "(13 cells)", "2 folds", "(0.55 to 0.57)")
    says(methods(run), *shared, "2 cases with 7 labelled cells in the test split", "0.55, chosen for the best smoothed")
    found = evaluate_detector(run, stored / "cells/images.csv", stored / "cells/labels.csv", stored / "e", split="all")
    paragraph = methods(found.path)
    says(paragraph, *shared, "no further training", "0.55, as stored with the model", "There was leakage")
    assert "epoch" not in paragraph and "tab:study-" in (latex := (stored / "study/tables.tex").read_text())
    assert "D1" not in latex


def test_folders_of_predictions_are_described(stored, monkeypatch):
    monkeypatch.setattr("histobench.stored.write_predictions_report", lambda folder: folder / "report.html")
    says(methods(stored / "map"), "applied to 1 slide.", "patches of 64 px", "at least 50% tissue", "4 orientations")
    says(methods(stored / "classified"), "applied to 10 patches.", "“normal” and “tumour”")
    says(methods(stored / "counted"), "1 image", "a score above 0.", "square of 0.001 mm²")


def test_an_average_an_evaluation_and_a_file_claim_no_training_that_they_lack(patches, tiny, tmp_path):
    probes = [
        train(patches, tmp_path / f"runs/{n}", recipe="probe", seed=n, label_fraction=0.5, **tiny) for n in (1, 2)
    ]
    average = average_runs(probes, tmp_path / "runs/0-average")
    says(methods(average.path), "each of the random seeds 1 and 2, and their logits averaged", "50% were used")
    board = write_report(tmp_path / "runs").to_frame()
    assert sorted(board["seeds"]) == ["1", "1, 2"]  # the average is a row of its own, and stands in for no seed
    evaluate(average.path, data=patches / "val", out=tmp_path / "evaluation")
    says(methods(tmp_path / "evaluation"), "“val” held 12 patches", "no further training", "averaged the logits")
    paragraph = methods(probes[0].predictions()[["label", "prob_tumour"]], out=tmp_path / "file")
    says(paragraph, "24 patches.", "made elsewhere", "take patches as independent")
    assert not re.search("PyTorch|seed|validation", paragraph)


def test_a_sentence_names_the_models_and_datasets_that_it_is_for():
    rows = {("x", "A"): ["All.", "One.", "Here."], ("x", "B"): ["All.", "", "Here."]}
    rows |= {("y", "A"): ["All.", "One.", "Odd."], ("y", "B"): ["All.", "", ""]}
    assert _once_each(rows) == ["All.", "For “A”, one.", "On “x”, here.", "For “A” on “y”, odd."]
    assert _once_each({("x", "A"): ["One.", "Two."], ("x", "B"): []}) == ["For “A”, one; two."]
