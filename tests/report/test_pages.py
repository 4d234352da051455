"""Every kind of page in a real browser: alone, offline, on a phone and in print, with long names that hold markup."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import auc, roc_auc_score

import histobench
from histobench import write_label_report, write_report
from histobench.report.label_crops import Gallery
from histobench.report.page import Picture, picture_uri, write_page
from histobench.report.table_formats import TextTable

STORED = Path(__file__).parents[1] / "stored/version-1"
HASH_OR_CODE = re.compile(r"\b[DL][12]\b|-[0-9a-f]{10}\b")


@pytest.fixture(scope="module")
def name(markup):
    return f"{markup} invasive_carcinoma_of_no_special_type_with_medullary_features"


@pytest.fixture(scope="module")
def folds(tmp_path_factory, write_patches, name):
    """A cross-validated probe, some of whose labels are wrong."""
    root = tmp_path_factory.mktemp("folds")
    files = sorted(write_patches(root / "data", {"": 10}).rglob("*.png"))
    table = pd.DataFrame({"path": files, "patient": [f"{name[:19]} {file.stem[:2]}" for file in files]})
    tumour = np.array([file.parent.name == "tumour" for file in files]) != (np.arange(len(files)) % 7 == 0)
    table = table.assign(label=np.where(tumour, name, "normal"), site=np.where(table.index % 20 < 10, name, "B"))
    table.to_csv(root / "patches.csv", index=False)
    settings = {"model": "test_resnet", "weights": "none", "img_size": 32, "device": "cpu"}
    return histobench.train(root / "patches.csv", root / name, recipe="probe", folds=2, **settings)


def test_a_cross_validation(folds, check_page, name):
    text = check_page(folds.report)
    assert "was cross-validated in 2 folds on 40 patches from 10 patients" in text
    assert f"sensitivity for “{name}” is {folds.operating_point.sensitivity:.3f}" in text
    assert all(str(scores.auroc) in text for scores in folds.folds.values()) and "Each site" in text
    assert "This page is on its own" in text


def test_the_gallery_filters_enlarges_and_gives_its_full_list(folds, open_page, name):
    rows = folds.predictions()
    listed = rows[rows["call"] != rows["label"]]
    wrong = listed[(listed[f"prob_{name}"] >= 0.5) != (listed["label"] == name)]  # pictures are kept of these
    page = open_page(folds.report, phone=True)
    shown = page.locator(".pictures figure:visible")
    assert shown.count() == len(wrong) > 3
    page.get_by_role("combobox", name="Label").select_option(name)
    assert shown.count() == (wrong["label"] == name).sum()
    patient = wrong[wrong["label"] == name]["group"].iloc[0]
    page.get_by_role("combobox", name="Patient").select_option(patient)
    assert shown.count() == ((wrong["label"] == name) & (wrong["group"] == patient)).sum()
    page.get_by_role("combobox", name="Patient").select_option(index=0)
    captions, small = shown.locator("figcaption").all_inner_texts(), shown.first.bounding_box()["width"]
    shown.first.locator("img").tap()
    assert page.locator("dialog img").bounding_box()["width"] > 1.8 * small
    assert page.locator("dialog figcaption").inner_text() == captions[0]
    page.keyboard.press("ArrowRight")
    assert page.locator("dialog figcaption").inner_text() == captions[1]
    page.keyboard.press("Escape")
    page.locator("dialog").wait_for(state="detached")
    with page.expect_download() as download:
        page.get_by_role("link", name="mistakes.csv").click()
    assert sorted(pd.read_csv(download.value.path())["id"]) == sorted(listed["id"])


def test_in_its_folder_a_page_links_to_the_others_and_a_dark_page_has_light_charts(folds, open_page, name):
    page = open_page(folds.report, alone=False, dark=True)
    colours = page.evaluate(
        "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.querySelector('text')).fill]"
    )
    paper, ink = (np.mean([*map(int, re.findall(r"\d+", colour))]) for colour in colours)
    assert paper < 40 and ink > 200
    page.get_by_role("link", name="2", exact=True).click()
    page.get_by_role("heading", name=f"{name}, fold 2").wait_for()


def test_suspects(folds, check_page, tmp_path, name):
    found = histobench.find_suspects(folds.path, out=tmp_path / "doubts.csv", folds=2)
    text = check_page(tmp_path / "doubts.html")
    assert f"speak against {len(found.suspects)} of them ({len(found.suspects) / 40:.1%})" in text
    assert f"1. Labelled {found.suspects[0]['label']}" in text and name in text


@pytest.fixture(scope="module")
def imported(tmp_path_factory, name):
    """A leaderboard of three classes, from predictions that were made elsewhere."""
    classes, label, rng = [name, "_b", "c"], np.arange(120) % 3, np.random.default_rng(0)
    facts = {"id": np.arange(120), "patient": np.arange(120) // 6, "label": np.array(classes)[label]}
    frames = {}
    for model, skill in [(name, 3), ("weak", 0.5)]:
        logits = rng.normal(size=(120, 3)) + skill * np.eye(3)[label]
        frames[model] = pd.DataFrame(facts | {f"logit_{of}": logits[:, k] for k, of in enumerate(classes)})
    return write_report(frames, out=tmp_path_factory.mktemp("imported") / "board")


def test_a_leaderboard_and_an_evaluation(imported, check_page, name):
    assert f"“{name}” has the highest AUROC" in check_page(imported.page)
    text = check_page(imported.page.parent / imported.leaderboard.runs[0]["folder"] / "report.html")
    assert "come with no pictures" in text and "cannot be checked that training left these patients out" in text


def test_a_long_name_is_whole_in_the_figure_files(imported, name):
    figure = imported.page.parent / "figures/predictions-ranking"
    svg = ElementTree.parse(figure.with_suffix(".svg")).getroot()
    pdf = subprocess.run(["pdftotext", "-raw", figure.with_suffix(".pdf"), "-"], capture_output=True, text=True).stdout
    assert svg.get("width") == "252pt"  # 89 mm
    assert b"/MediaBox [ 0 0 252 " in figure.with_suffix(".pdf").read_bytes()
    for text in ("".join(svg.itertext()), pdf):
        assert "".join(name.split()) in "".join(text.split())
    table = pd.read_csv(imported.page.parent / "leaderboard.csv")
    assert np.allclose(pd.read_csv(figure.with_suffix(".csv"))[["value", "low"]], table[["auroc", "auroc_low"]])


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def test_a_stored_run_gets_its_figures_and_keeps_the_users_own(stored, check_page):
    (run,) = stored.glob("sweep/runs/*/*")
    (run / "figures").mkdir()
    (run / "figures/loss.svg").write_text("mine")
    text = check_page(write_report(run).page)
    assert text.count("The data is synthetic") == 1 and "on patches, seed 42" in text and not HASH_OR_CODE.search(text)
    assert "pictures cannot be shown. The run's folder mistakes/ has moved" in text
    stems = pd.read_csv(run / "figures/captions.csv")["figure"].tolist()
    assert stems == ["roc", "calibration", "confusion", "loss-2", "validation-score"]
    assert all((run / f"figures/{stem}.{kind}").stat().st_size for stem in stems for kind in ("svg", "pdf", "csv"))
    assert (run / "figures/loss.svg").read_text() == "mine"
    curve, rows = pd.read_csv(run / "figures/roc.csv"), pd.read_csv(run / "predictions/test.csv")
    area = auc(curve["False positive rate"], curve["True positive rate"])
    assert area == pytest.approx(roc_auc_score(rows["label"], rows["prob_tumour"]))


def test_a_study_and_a_detector_say_that_their_images_have_moved(stored, check_page, name):
    study = (stored / "study").rename(stored / name)
    text = check_page(write_report(study).page)
    assert "The images have moved since the study was made" in text and not HASH_OR_CODE.search(text)
    (run,) = study.glob("runs/*/fold-1-*")
    result, text = histobench.open_run(run), check_page(write_report(run).page)
    assert f"It found {result.test.tp} of {result.test.tp + result.test.fn} labelled cells" in text
    assert "mistakes/ has moved" in text and not HASH_OR_CODE.search(text.partition("Repeating this run")[0])
    assert len(pd.read_csv(run / "mistakes.csv")) == result.test.fp + result.test.fn


@pytest.fixture
def sets(tmp_path, name):
    """Three files of points on the stored images, and the options that read them."""
    points, rng = pd.read_csv(STORED / "cells/labels.csv"), np.random.default_rng(0)
    files = [tmp_path / f"{stem}.csv" for stem in (name, "second", "third")]
    for file in files:
        own = points[rng.random(len(points)) < 0.7]
        own.assign(score=rng.random(len(own)), stain="HE", lab=own["image"].str[6] + name).to_csv(file, index=False)
    return files, ["--images", STORED / "cells/images.csv", "--where", "stain=HE"]


@pytest.mark.parametrize("kind", ["compare", "overlap", "score", "count"])
def test_a_page_on_labels_has_their_names_and_filters(kind, sets, cli, check_page, tmp_path, name):
    (a, b, c), options = sets
    out = ["--radius-px", 5, "--out", tmp_path / "out"]
    commands = {
        "compare": ["labels", "compare", a, b, "--detections", c, "--by", "case", *out],
        "overlap": ["labels", "compare", a, b, c, *out],
        "score": ["detect", "score", a, b, "--detections", c, *out],
        "count": ["labels", "count", a, "--threshold", 0.1, "--out", tmp_path / "out/report.csv"],
    }
    assert cli(*commands[kind], *options).status == 0
    text = check_page(tmp_path / "out/report.html")
    assert f"“{name}.csv”" in text and "--where stain=HE" in text and not HASH_OR_CODE.search(text)
    assert "The data is synthetic" in text and ("--threshold 0.1" in text) == (kind == "count")


def test_agreement(check_page, tmp_path, name):
    votes = pd.DataFrame(np.random.default_rng(0).choice([name, "b"], (30, 3)), columns=[name, "Bo", "Cy"])
    text = check_page(write_label_report(histobench.reader_agreement(votes, readers=list(votes)), tmp_path / "out"))
    assert f"The first votes of {name}, Bo and Cy were compared on 30 cells" in text


def test_a_page_with_too_much_to_show_stays_small_and_says_so(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), dtype=np.uint8))
    table = TextTable("Each case", ["Case", "Count"], [["a long name " * 20, "1"]] * 3000)
    parts = {"cards": {}, "counts": {}, "charts": [], "sections": [table] * 30, "details": [], "files": []}
    gallery = Gallery("Disputed", [Picture(picture_uri(noise), "a cell")] * 500)
    write_page(tmp_path / "page.html", "labels.html", title="large", galleries=[gallery], crop_px=256, **parts)
    text = (tmp_path / "page.html").read_text()
    assert len(text.encode()) < 10_000_000
    assert "of 500 pictures are here" in text and text.count("of 3,000 rows") == 30


def test_a_page_beside_a_table_replaces_no_other_file(sets, cli, tmp_path):
    (tmp_path / "counts.html").write_text("mine")
    outcome = cli("labels", "count", sets[0][0], "--out", tmp_path / "counts.csv")
    assert outcome.status == 2 and "counts.html exists" in outcome.err
    assert (tmp_path / "counts.html").read_text() == "mine" and not (tmp_path / "counts.csv").exists()
    for _ in range(2):  # a page of our own is no obstacle
        assert cli("labels", "count", sets[0][0], "--out", tmp_path / "again.csv").status == 0
        (tmp_path / "again.csv").unlink()
