"""One table of awkward cohorts, against every command that splits, audits or resamples.

Each cohort has 6 patients with 4 images each. A command that saw other patients would count another number, or miss
that the first patient's last image is in the test split and the others in train.
"""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histobench
from histobench.detect.config import make_config
from histobench.detect.data import detection_data
from histobench.detect.folds import assign_folds
from histobench.labels.cases import cases_of
from histobench.review.images import stored_images
from histobench.review.store import Project

ROWS = [(patient, image) for patient in range(6) for image in range(4)]
TRUE = [patient for patient, _ in ROWS]


def plain(p, i):
    return f"img{p}{i}.png"


def barcode(p, i):
    return f"TCGA-A{p % 2}-000{p}-01Z-00-DX{i // 2}"


# Each gives the file name and the columns of patient p's image i, and the column that the output must name.
COHORTS = {
    "patient and case": (plain, lambda p, i: {"Case_ID": f"c{p}{i // 2}", "Patient_ID": f"p{p}"}, "Patient_ID"),
    "no underscore": (plain, lambda p, i: {"slide": f"s{p}{i}", "PatientID": f"p{p}"}, "PatientID"),
    "a space": (plain, lambda p, i: {"Slide ID": f"s{p}{i}", "Case No.": f"c{p}"}, "Case No."),
    "group alone": (plain, lambda p, i: {"group": f"g{p}"}, "group"),
    "group of slides": (plain, lambda p, i: {"group": f"s{p}{i // 2}", "patient": f"p{p}"}, "patient"),
    "group of patients": (plain, lambda p, i: {"slide": f"s{p}{i // 2}", "group": f"p{p}"}, "group"),
    "slides numbered within patients": (plain, lambda p, i: {"slide": str(i), "subject": f"p{p}"}, "subject"),
    "group beside numbered slides": (plain, lambda p, i: {"group": f"p{p}", "slide": str(i)}, "group"),
    "group on a microarray": (plain, lambda p, i: {"group": f"p{p}", "slide": f"s{p // 2}"}, "group"),
    "arms of a study": (plain, lambda p, i: {"group": ["control", "treated"][p % 2], "patient": f"p{p}"}, "patient"),
    "GDC": (plain, lambda p, i: {"slide_id": f"s{p}{i}", "case_submitter_id": f"c{p}"}, "case_submitter_id"),
    "an empty column": (plain, lambda p, i: {"patient": "", "slide_id": f"s{p}"}, "slide_id"),
    "gaps": (plain, lambda p, i: {"patient": "" if i == 3 or p == 5 else f"p{p}", "case": f"c{p}"}, "patient"),
    "spellings": (plain, lambda p, i: {"patient": [f"p{p}", f"P{p}", f" p{p}", f"P{p}."][i]}, "patient"),
    "ids that look like numbers": (plain, lambda p, i: {"case": ["007", "NA", "1e5", "100000", "nan", "0"][p]}, "case"),
    "TCGA slides": (plain, lambda p, i: {"slide": barcode(p, i)}, "TCGA"),
    "TCGA names": (lambda p, i: f"{barcode(p, i)}_{i}.png", lambda p, i: {}, "TCGA"),
    "TCGA among others": (plain, lambda p, i: {"slide": barcode(p, i) if p < 3 else f"C3L-{p}"}, "TCGA"),
    "MITOS names": (lambda p, i: f"{'AH'[i // 2]}0{p}_00A{'ab'[i % 2]}.png", lambda p, i: {}, "MITOS"),
    "MITOS scans": (
        lambda p, i: f"{'AH'[i // 2]}0{p}_00A{'ab'[i % 2]}.png",
        lambda p, i: {"case": f"{'AH'[i // 2]}0{p}"},
        "MITOS",
    ),
}


def partition(names):
    return pd.factorize(np.asarray(names))[0].tolist()


def write_cohort(folder, name_of, columns_of):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame([columns_of(*row) for row in ROWS], index=range(len(ROWS)))
    names = [name_of(*row) for row in ROWS]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(60, 200, (64, 64, 3), dtype=np.uint8)).save(folder / name)
    label, chance = ["a", "b"] * 12, rng.random(24)
    leaky = ["test" if (p, i) == (0, 3) or p == 5 else "train" for p, i in ROWS]
    tables = {
        "patches": rows.assign(path=names, label=label),
        "leaky-patches": rows.assign(path=names, label=label, split=leaky),
        "predictions": rows.assign(id=names, label=label, prob_b=chance),
        "images": rows.assign(image=names, mpp=0.5),
        "leaky-images": rows.assign(image=names, mpp=0.5, split=leaky),
        "points": pd.DataFrame({"image": names, "x": 20, "y": 20}),
        "points-with-cases": rows.assign(image=names, x=20, y=20),
        "votes": rows.assign(image=names, x=20, y=20, reader1=label, reader2=rng.choice(["a", "b"], 24)),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return names


@pytest.mark.parametrize("cohort", COHORTS)
def test_every_command_sees_the_same_patients(cohort, tmp_path, monkeypatch, cli):
    *makers, named = COHORTS[cohort]
    names = write_cohort(tmp_path, *makers)
    monkeypatch.chdir(tmp_path)

    def ran(line):
        outcome = cli(*line.split(), "--json")
        assert named in outcome.out + outcome.err, line
        return outcome

    assert ran("data audit patches.csv").json["splits"]["all"]["groups"] == 6
    assert len(ran("data audit leaky-patches.csv").json["leaked_groups"]) == 1
    assert "1 group is in both" in ran("train leaky-patches.csv --out run").err
    ran("data split patches.csv --out split.csv")
    written = pd.read_csv("split.csv", dtype=str, keep_default_na=False)
    assert partition(written["group"]) == TRUE and (written.groupby(TRUE)["split"].nunique() == 1).all()
    assert sum(part["groups"] for part in cli("data", "audit", "split.csv", "--json").json["splits"].values()) == 6
    assert ran("score predictions.csv").json["groups"] == 6
    assert ran("compare predictions.csv predictions.csv").json["groups"] == 6

    for source in ("points.csv --images images.csv", "points-with-cases.csv"):
        assert ran(f"labels summary {source}").json["cases"] == 6
        compared = ran(f"labels compare points.csv {source} --radius-px 5").json
        assert [case["agreed"] for case in compared["per_case"]] == [4] * 6
        assert [case["tp"] for case in ran(f"detect score points.csv {source} --radius-px 5").json["per_case"]] == [
            4
        ] * 6
    assert any("6 cases" in note for note in ran("labels agreement votes.csv").json["notes"])

    leaking = ran("detect train leaky-images.csv --labels points.csv --out run")
    assert leaking.status == 1 and "in more than one split" in leaking.err
    data = detection_data(make_config("fast", {"data": "images.csv", "labels": "points.csv"}))
    images = data.labels.images.loc[names]
    assert partition(images["case"]) == TRUE and (images.groupby(TRUE)["split"].nunique() == 1).all()
    assert (assign_folds(data.labels, data.classes, 3)[names].groupby(TRUE).nunique() == 1).all()

    histobench.init_review("images.csv", "study.review", readers=["a", "b"], whole_images=True)
    stored = stored_images(Project(tmp_path / "study.review")).loc[names]
    assert partition(cases_of(stored).of_image) == TRUE


def test_a_pattern_means_the_same_for_patches_and_for_cells(tmp_path, monkeypatch):
    write_cohort(tmp_path, lambda p, i: f"batch{i}/p00{p}.png", lambda p, i: {})
    monkeypatch.chdir(tmp_path)
    for pattern, expected in [(r"(\d+)", [f"00{p}" for p, _ in ROWS]), (r"(\d+)/", [str(i) for _, i in ROWS])]:
        histobench.split_data("patches.csv", out := f"{len(pattern)}.csv", group_pattern=pattern)
        assert pd.read_csv(out, dtype=str)["group"].tolist() == expected
        assert histobench.read_labels("points.csv", case_pattern=pattern).images["case"].tolist() == expected


def test_a_chosen_column_is_taken_as_it_is(tmp_path, monkeypatch, cli):
    write_cohort(tmp_path, plain, lambda p, i: {"patient": f"p{p}", "block": f"b{p}{i // 2}"})
    monkeypatch.chdir(tmp_path)
    assert histobench.audit_data("patches.csv", group_column="block").splits["all"]["groups"] == 12
    assert histobench.score("predictions.csv", columns={"group": "block"}).groups == 12
    for source in ("points.csv --images images.csv", "points-with-cases.csv"):
        assert cli(*f"labels summary {source} --column case=block --json".split()).json["cases"] == 12


def test_the_labels_patients_outrank_an_image_tables_slides(tmp_path):
    (tmp_path / "images.csv").write_text("image,slide\na,s1\nb,s1\nc,s2\nd,s3\n")
    (tmp_path / "points.csv").write_text("image,x,y,patient\na,1,1,p\nc,1,1,p\n")
    labels = histobench.read_labels(tmp_path / "points.csv", images=tmp_path / "images.csv")
    assert labels.images["case"].tolist() == ["p", "p", "p", "s3"]


def test_a_group_that_is_a_points_class_is_no_patient(tmp_path):
    (tmp_path / "points.csv").write_text("image,x,y,group\na,1,1,tumour\na,5,5,stroma\n")
    assert histobench.summarise_labels(tmp_path / "points.csv").cases == 0


def test_mitos_files_of_two_scanners_are_one_case(real_data, tmp_path):
    for file in (real_data / "formats" / "mitos-atypia-14").iterdir():
        for scanner in "AH":
            (tmp_path / (scanner + file.name[1:])).write_bytes(file.read_bytes())
    slides = {file.name[1:3] for file in tmp_path.iterdir()}
    assert histobench.summarise_labels(tmp_path).cases == len(slides)
