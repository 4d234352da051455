"""Does a detector hold elsewhere? Folds, other labelled images, calibration, and the warning that needs no labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFilter

import histobench
from histobench import CheckFailed, InputError, evaluate_detector, train_detector
from histobench.detect.earlier import leakage_notes
from histobench.detect.familiarity import Familiar
from histobench.detect.pictures import Picture
from histobench.detect.storage import load_detector
from histobench.report.paper import write_for_paper
from histobench.runs.detector import on_one_threshold


def counts(scores):
    return np.array([scores.tp, scores.fp, scores.fn])


@pytest.fixture
def table(cells, tmp_path):
    """Writes the synthetic image table with a site for each image, and with other columns."""

    def write(**columns):
        rows = pd.read_csv(cells / "images.csv")
        rows = rows.assign(file=[cells / name for name in rows["image"]], site=list("AB") * 6)
        rows.assign(**columns).to_csv(tmp_path / "images.csv", index=False)
        return tmp_path / "images.csv"

    return write


def test_folds_by_site_pool_each_fold_at_its_own_threshold_and_average_the_models(
    cli, detector, cells, table, tmp_path, check_page
):
    quick = "--epochs 1 --set crops_per_epoch=16 --set batch_size=8 --set crop_px=32 --set test_views=1 --set lr=1e-4"
    line = ["detect", "train", table(), "--labels", cells / "labels.csv", "--out", out := tmp_path / "run"]
    printed = cli(*line, "--folds", "site", "--from", detector.path, *quick.split(), "--json").json
    run = histobench.open_run(out)
    assert list(printed["folds"]) == ["A", "B"] and printed["test"]["images"] == 12 and run.val is None
    assert (counts(run.test) == sum(map(counts, run.folds.values()))).all() and run.test.f1.value > 0.8
    assert "Leakage" in run.test.notes[0]  # the run that it continues has seen seven of these cases
    text = check_page(run.report)
    assert "cross-validated in 2 folds" in text and str(run.folds["B"].f1) in text.partition("Each fold")[2]
    folds = [histobench.open_run(folder) for folder in sorted(out.glob("folds/*"))]
    for first, fold in enumerate(folds):
        assert fold.images.index[fold.images["split"] == "test"].tolist() == list(range(first, 12, 2))
    pixels = torch.from_numpy(np.array(Image.open(cells / "case-00.png")))[None]
    average, *each = (load_detector(one.path).model.eval()(pixels)[0] for one in (run, *folds))
    assert torch.allclose(average, sum(each) / 2, atol=1e-5) and not torch.equal(*each)
    found = histobench.detect_cells(run, cells / "images.csv", tmp_path / "found", split="test")
    assert len(found.cells.points) > 20 and any("average of 2 folds" in note for note in found.notes)
    rows = pd.read_csv(cells / "images.csv").assign(split=["val", "test"] * 6)
    rows.assign(file=[cells / name for name in rows["image"]]).to_csv(tmp_path / "split.csv", index=False)
    calibrated = histobench.evaluate_detector(
        run, tmp_path / "split.csv", cells / "labels.csv", tmp_path / "calibrated", calibrate=True
    )
    assert not load_detector(calibrated.path).notes  # its test scores are of the average
    write_for_paper(run)
    methods = (out / "methods.md").read_text(encoding="utf-8")
    assert "2 folds, as given by “site”" in methods and "weights of the earlier run" in methods
    assert "Each fold" in cli(*line, "--folds", "site", "--from", detector.path, *quick.split()).out


def test_folds_that_share_a_case_are_refused(cells, table, tmp_path):
    with pytest.raises(CheckFailed, match="more than one fold of the column site: p"):
        train_detector(table(case=list("ppabcdefghij")), cells / "labels.csv", tmp_path / "run", folds="site")
    with pytest.raises(InputError, match="no column named scanner"):
        train_detector(table(), cells / "labels.csv", tmp_path / "run", folds="scanner")
    (tmp_path / "folds.csv").write_text("case,fold\n" + "".join(f"case-{n:02},{n % 2}\n" for n in range(12)))
    copied = table(file=[cells / f"case-{n:02}.png" for n in (0, 0, *range(2, 12))])
    with pytest.raises(CheckFailed, match="identical images"):
        train_detector(copied, cells / "labels.csv", tmp_path / "run", folds=tmp_path / "folds.csv")
    assert not (tmp_path / "run").exists()


def test_a_few_calibration_images_are_taken_to_vary_as_much_as_the_training_images():
    trained_on = Familiar({"hue": [0, 0.4], "density": [1, 1.1]}, 0.5, 0.5)
    looks = Familiar({"hue": [1, 1.1], "density": [0, 0.5]}, 0.2, 0.5).as_wide_as(trained_on).looks
    assert looks == {"hue": pytest.approx([0.85, 1.25]), "density": [0, 0.5]}


def test_calibrating_on_training_images_is_called_leakage():
    seen = pd.DataFrame({"case": ["p", "q"], "digest": ["1", "2"], "split": ["train", "val"]})
    on_image, on_case = leakage_notes(seen, seen.assign(split="val"), "run")
    assert "1 image of the val split" in on_image and on_case.endswith(": p.")


def test_moving_scores_keeps_their_order_and_which_of_them_count():
    scores = np.sort(np.append(np.random.default_rng(0).random(200).round(7), [0.3, 0.3000001, 0, 1]))
    moved = on_one_threshold(pd.DataFrame({"label": "a", "score": scores}), {"a": 0.3}, {"a": 0.97})["score"]
    assert ((moved > 0.97) == (scores > 0.3)).all() and moved.is_monotonic_increasing


def test_evaluating_the_test_images_repeats_the_run_and_gives_each_site(
    cli, detector, cells, table, tmp_path, check_page
):
    line = ["detect", "evaluate", detector.path, table(), "--labels", cells / "labels.csv", "--out", tmp_path / "out"]
    printed = cli(*line, "--by", "site", "--json").json
    assert printed["threshold"] == detector.threshold
    assert [printed["test"][key] for key in ("tp", "fp", "fn")] == counts(detector.test).tolist()
    each_case = detector.test.table[0].per_case
    of_b = each_case[each_case["case"].str[-2:].astype(int) % 2 == 1]
    assert [printed["by"]["B"]["test"][key] for key in ("tp", "fp", "fn")] == of_b[["tp", "fp", "fn"]].sum().tolist()
    assert not any("Leakage" in note or "calibrate" in note for note in printed["test"]["notes"])
    assert "Each site" in check_page(tmp_path / "out/report.html")
    assert "By case" in cli(*line, "--by", "case").out
    assert "different run or evaluation" in cli(*line, "--split", "all").err
    with pytest.raises(InputError, match="The model is in"):
        histobench.detect_cells(tmp_path / "out", cells / "case-00.png", tmp_path / "found", mpp=0.5)
    files = [detector.path / "predictions/test.csv", cells / "labels.csv", "--images", table(), "--split", "test"]
    scored = cli(
        "detect", "score", *files, "--radius-um", 7.5, "--threshold", detector.threshold, "--by", "site", "--json"
    )
    assert scored.json["by"]["B"]["f1"] == printed["by"]["B"]["test"]["f1"]


def test_scoring_what_the_model_has_seen_is_called_leakage(detector, cells, table, tmp_path):
    found = evaluate_detector(
        detector, table(split="train", case=list("abcdefghijkl")), cells / "labels.csv", tmp_path / "out"
    )
    assert found.test.images == 12 and "7 images scored here" in found.test.notes[0]


def test_calibrating_on_faded_images_wins_back_recall_and_gives_a_model(detector, cells, table, tmp_path):
    for file in cells.glob("*.png"):
        pixels = np.asarray(Image.open(file).filter(ImageFilter.GaussianBlur(1.2))) / 255
        Image.fromarray((255 * pixels**0.35).astype(np.uint8)).save(tmp_path / file.name)
    images, labels = table(file="", split=["train"] * 7 + ["val"] * 2 + ["test"] * 3), cells / "labels.csv"
    as_it_is = evaluate_detector(detector, images, labels, tmp_path / "plain")
    assert as_it_is.test.recall.value < detector.test.recall.value / 2 and "paler" in as_it_is.test.notes[0]
    run = evaluate_detector(detector, images, labels, tmp_path / "calibrated", calibrate=True)
    assert (counts(run.uncalibrated) == counts(as_it_is.test)).all()
    assert run.threshold < detector.threshold and run.test.f1.value > as_it_is.test.f1.value + 0.1
    found = histobench.detect_cells(run, images, tmp_path / "found", split="test")
    assert found.threshold == run.threshold and len(found.cells.points) == run.test.tp + run.test.fp
    assert not any("paler" in note for note in found.notes)
    with pytest.raises(InputError, match="has none"):
        evaluate_detector(detector, table(), labels, tmp_path / "no-val", calibrate=True)
    with pytest.raises(CheckFailed, match="more than one split"):
        evaluate_detector(
            detector, table(case="p", split=["val", "test"] * 6), labels, tmp_path / "one", calibrate=True
        )


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(2)), "more blurred"),
        (lambda image: image.point(lambda value: value**2 / 255), "darker"),
        (lambda image: image.convert("L").convert("RGB"), "greyer"),
        (lambda image: Image.fromarray(np.uint8(image * np.array([1, 0.9, 0.7]))), "redder"),
    ],
)
def test_the_warning_says_how_an_image_differs(detector, cells, tmp_path, change, word):
    trained = load_detector(detector.path)
    change(Image.open(cells / "case-11.png")).save(tmp_path / "changed.png")
    files = {"same": cells / "case-11.png", "changed": tmp_path / "changed.png"}
    signs = {name: trained.familiar.signs(Picture(file, 0.5, trained.model.config), []) for name, file in files.items()}
    (warning,) = trained.familiar.warnings(signs)
    assert word in warning and "1 of 2 images (changed)" in warning


@pytest.mark.parametrize(("above", "near", "warns"), [(1, 60, True), (0, 5, False), (200, 800, False), (0, 0, False)])
def test_low_scores_are_warned_of_unless_chance_explains_them(above, near, warns):
    assert bool(Familiar({}, 0.5, 0.3).warnings({"a": {"above": above, "near": near}})) == warns
