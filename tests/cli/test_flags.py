"""Every flag of every command changes something or says something.

The commands that run models are walked in test_model_flags.py, and those of the review app in tests/review.
"""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histobench

ELSEWHERE = {
    "train",
    "average",
    "evaluate",
    "robustness",
    "predict",
    "export",
    "sweep",
    "detect train",
    "detect evaluate",
    "detect predict",
    "detect study",
}

READING = {
    "--format": "sliderunner",
    "--map": "mitosis=figure --map hard-negative=mitosis",
    "--images": "{d}/images.csv",
    "--split": "test",
    "--mpp": "0.3",
    "--case-pattern": "'^(i.)'",
    "--offsets": "{d}/offsets.csv",
    "--image-name": "one.png",
    "--column": "x=y --column y=x --column case=scanner",
    "--where": "scanner=A",
    "--readers": "Ann",
}
SAVING = {"--out": "report", "--overwrite": "", "--resamples": "300", "--seed": "3", "--json": ""}
MATCHING = {
    "--radius-px": "0.1",
    "--radius-um": "1",
    "--label": "hard-negative",
    "--common-images": "",
    "--per-case": "",
    "--cut-offs": "1,2",
    "--area-mm2": "2",
}
SUPPRESSING = {"--threshold": "0.5", "--nms-px": "500", "--nms-um": "9"}
SCORING = {
    "--split": "val",
    "--positive": "a",
    "--column": "group=ward",
    "--by": "ward",
    "--corrected": "{d}/corrected.csv",
    "--resamples": "300",
    "--seed": "3",
    "--json": "",
}
GROUPING = {"--group-pattern": r"'(\d)_'", "--group-column": "ward", "--column": "label=ward", "--json": ""}

# Each command's plain call, and for each flag what to add to it.
WALK = {
    "score": ("{d}/a.csv", SCORING | {"--operating-point": "f1"}),
    "compare": ("{d}/a.csv {d}/b.csv", SCORING),
    "recipe": ("fast", {}),
    "detect recipe": ("fast", {}),
    "report": (
        "{d}/a.csv",
        {key: SCORING[key] for key in ("--split", "--positive", "--column", "--json")}
        | {"--out": "o", "--rank-by": "f1"},
    ),
    "data list": ("", {"--json": ""}),
    "data audit": ("{d}/patches.csv", GROUPING | {"--paper-split": ""}),
    "data split": (
        "{d}/patches.csv --out split.csv",
        GROUPING
        | {
            "--out": "other.csv",
            "--val": "0.4",
            "--test": "0.4",
            "--keep-test": "",
            "--seed": "1",
            "--folds": "3",
            "--preserve": "ward",
        },
    ),
    "data prepare": ("mhist", {"--from": "{d}", "--verify": None, "--keep-archives": "", "--json": ""}),
    "data stitch": (
        "{d}/tiles --out whole.tif",
        {"--out": "other.tif", "--offsets": "{d}/places.csv", "--column": "x=y", "--mpp": "0.5", "--json": ""},
    ),
    "cache list": ("", {"--json": ""}),
    "cache clear": ("weights", {"--older-than-days": "3", "--json": ""}),
    "labels summary": ("{d}/votes.csv", READING | {"--json": ""}),
    "labels convert": (
        "{d}/votes.csv --to csv --out l.csv",
        READING
        | {"--to": "coco", "--out": "m.csv", "--images-out": "i.csv", "--box-px": "9", "--threshold": "0.5"}
        | {"--ids-from": "{d}/taken.csv", "--overwrite": "--out {d}/taken.csv", "--json": ""},
    ),
    "labels agreement": (
        "{d}/votes.csv",
        READING
        | SAVING
        | {
            "--by": "scanner",
            "--patches": "{d}/patches.csv",
            "--by-cell": "",
            "--readers": "Ann,Bo",
            "--not-in": "{d}/other.csv",
            "--radius-px": "2 --not-in {d}/other.csv",
            "--radius-um": "2",
        },
    ),
    "labels consensus": (
        "{d}/votes.csv",
        READING
        | SUPPRESSING
        | {"--method": "dawid-skene", "--out": "l.csv", "--ties": "mitosis", "--min-votes": "2", "--by-cell": ""}
        | {"--positive": "hard-negative", "--patches": "{d}/patches.csv", "--predictions": "{d}/a.csv"}
        | {"--predictions-split": "val", "--detections": "{d}/found.csv --radius-px 5", "--detections-format": "csv"}
        | {"--radius-px": "5", "--radius-um": "5", "--overwrite": "", "--json": ""},
    ),
    "labels suspects": (
        "{d}/run --out suspects.csv",
        {"--out": "other.csv", "--folds": "3", "--seed": "1", "--model": "test_vit --weights none", "--json": ""}
        | {"--weights": "{d}/absent.pt", "--device": "abacus", "--overwrite": "--out {d}/ranked.csv"},
    ),
    "labels count": (
        "{d}/found.csv --out counts.csv",
        READING
        | SUPPRESSING
        | {"--label": "cell", "--cut-offs": "1,2", "--area-mm2": "1", "--regions": "{d}/i01.geojson"}
        | {"--region-class": "Tumor", "--out": "other.csv", "--overwrite": "--out {d}/counted.csv", "--json": ""},
    ),
    "labels crops": (
        "{d}/votes.csv --images {d}/pictures/images.csv --out crops --size-px 8",
        READING | {"--out": "other", "--size-px": "9", "--crop-mpp": "1", "--label": "mitosis", "--json": ""},
    ),
    "labels compare": (
        "{d}/votes.csv {d}/other.csv --radius-px 5",
        READING
        | SAVING
        | MATCHING
        | {"--format-a": "coco", "--format-b": "coco", "--detections": "{d}/found.csv"}
        | {"--detections-format": "csv", "--crops": "3", "--by": "scanner"},
    ),
    "detect score": (
        "{d}/found.csv {d}/votes.csv --radius-px 5",
        READING
        | SAVING
        | MATCHING
        | SUPPRESSING
        | {"--rule": "midog", "--threshold-step": "0.4", "--by": "scanner"}
        | {"--detections": "{d}/other.csv", "--labels": "{d}/other.csv", "--detections-format": "coco"},
    ),
    "demo": ("--data {d}/absent", {"--data": "{d}/gone", "--out": None, "--group-pattern": None, "--json": None}),
}

# A flag where it cannot apply, and what the command must then say.
OUT_OF_PLACE = {
    "score {d}/run/predictions/test.csv --split val": "needs a column named split",
    "report {d}/run --split val": "only be given with a file",
    "report {d}/run --out elsewhere": "takes no --out",
    "score {d}/run --column label=dx": "is a run",
    "data audit {d}/tiles/.. --column label=dx": "is a folder",
    "data split {d}/patches.csv --out s.csv --keep-test --test 0.3": "--test has no effect",
    "labels summary {d}/votes.sqlite --column x=y": "no column named y",
    "labels summary {d}/votes.sqlite --where scanner=A": "no column named scanner",
    "labels summary {d}/other.csv --readers Ann": "has no reader Ann",
    "labels summary {d}/other.csv --column label=absent": "no column named absent",
    "labels summary {d}/other.csv --map mitosys=cell": "has no effect",
    "labels summary {d}/other.csv --map mitosis=a --map mitosis=b": "twice",
    "labels compare {d}/other.csv {d}/other.csv --radius-px 1 --format coco --format-a csv --format-b csv": "no effect",
    "detect score {d}/other.csv {d}/other.csv --radius-px 1 --threshold-step 0.1": "--threshold-step",
    "labels compare {d}/other.csv {d}/other.csv {d}/other.csv --radius-px 1 --detections {d}/found.csv": "two sets",
    "labels consensus {d}/votes.csv --out l.csv --patches {d}/patches.csv": "is for votes on patches",
    "labels crops {d}/votes.csv --out c --images {d}/pictures --mpp 0.5": "--crop-mpp",
    "demo --group-pattern x": "--data",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, patches, classifier, without_pages):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    files = sorted(patches.rglob("*.png"))
    rows = pd.DataFrame(
        {"path": files, "label": [f.parent.name for f in files], "ward": rng.choice(list("uvwxyz"), 68)}
    )
    rows.assign(split=[f.parts[-3] for f in files]).to_csv(folder / "patches.csv", index=False)
    truth = {"id": range(68), "label": rng.choice(["a", "b"], 68), "ward": rows["ward"], "split": ["val", "test"] * 34}
    for name in "ab":
        pd.DataFrame(truth | {"prob_b": rng.random(68)}).to_csv(folder / f"{name}.csv", index=False)
    pd.DataFrame({"path": range(68), "label": ["a", "b"] * 34}).to_csv(folder / "corrected.csv", index=False)
    (folder / "run").symlink_to(classifier.path)

    names = [f"i{n // 2}{n % 2}.png" for n in range(12)]
    images = pd.DataFrame({"image": names, "case": [n // 2 for n in range(12)], "split": ["train", "test"] * 6})
    images.assign(mpp=0.5).to_csv(folder / "images.csv", index=False)
    cells = pd.DataFrame({"image": names * 4, "x": rng.integers(0, 99, 48), "y": rng.integers(0, 99, 48)})
    calls = {f"{name}": rng.choice(["mitosis", "hard-negative"], 48) for name in ("label", "Ann", "Bo", "Cy")}
    votes = cells.assign(scanner=list("ABC") * 16, **calls).melt(
        ["image", "x", "y", "scanner", "label"], None, "reader", "vote"
    )
    votes.to_csv(folder / "votes.csv", index=False)
    histobench.write_labels(folder / "votes.csv", folder / "votes.sqlite", format="sliderunner")
    near = cells.assign(x=cells["x"] + 1)[cells["image"] != names[0]]
    near.assign(label=rng.choice(["mitosis", "hard-negative"], 44)).to_csv(folder / "other.csv", index=False)
    near.assign(score=rng.random(44)).to_csv(folder / "found.csv", index=False)
    (folder / "offsets.csv").write_text("case,tile,x,y\n1,i00.png,500,0\n1,i01.png,0,500\n")
    (folder / "taken.csv").write_text("")
    (folder / "ranked.csv").write_text("")
    (folder / "counted.csv").write_text("")
    (folder / "i01.geojson").write_text('{"type": "Polygon", "coordinates": [[[0, 0], [50, 0], [0, 50], [0, 0]]]}')
    (folder / "pictures").mkdir()
    images.assign(mpp=0.5).to_csv(folder / "pictures" / "images.csv", index=False)
    for name in names:
        Image.fromarray(rng.integers(0, 255, (100, 100, 3), dtype=np.uint8)).save(folder / "pictures" / name)

    (folder / "tiles").mkdir()
    for name in "ab":
        Image.fromarray(rng.integers(0, 255, (64, 64, 3), dtype=np.uint8)).save(folder / "tiles" / f"{name}.png")
    (folder / "places.csv").write_text("tile,x,y\na.png,0,70\nb.png,0,0\n")
    return folder


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """A task that is ready, and a cache with an entry in it."""
    monkeypatch.setenv("HISTOBENCH_DATA", str(tmp_path / "tasks"))
    (tmp_path / "tasks" / "mhist").mkdir(parents=True)
    (tmp_path / "tasks" / "mhist" / "prepared.json").write_text('{"sizes": {}, "sizes_match_paper": true, "notes": []}')
    monkeypatch.setenv("HISTOBENCH_CACHE", str(tmp_path / "cache"))
    return lambda: (tmp_path / "cache" / "weights" / f"histobench-{'0' * 32}").mkdir(parents=True, exist_ok=True)


def test_the_walk_knows_every_command_and_flag(every_flag):
    walked = {name: flags for name, flags in every_flag.items() if name not in ELSEWHERE and "review" not in name}
    assert {name: set(flags) for name, flags in walked.items()} == {name: set(WALK[name][1]) for name in WALK}


@pytest.mark.parametrize("command", [name for name in WALK if name != "demo"])
def test_no_flag_passes_in_silence(command, inputs, effect_of, prepared):
    def effect(more=""):
        prepared()
        return effect_of(f"{command} {WALK[command][0]} {more}".format(d=inputs))

    plain = effect()
    assert plain["status"] == 0, plain["err"]
    if command != "cache list":  # it prints the time
        assert effect() == plain
    flags = {
        flag: "--no-verify" if flag == "--verify" else f"{flag} {value}" for flag, value in WALK[command][1].items()
    }
    effects = {flag: effect(words) for flag, words in flags.items()}
    assert [flag for flag, found in effects.items() if found == plain] == []
    assert [flag for flag, found in effects.items() if "Usage:" in found["err"]] == []


@pytest.mark.parametrize("line", OUT_OF_PLACE)
def test_a_flag_that_cannot_apply_is_named(line, inputs, effect_of):
    found = effect_of(line.format(d=inputs))
    assert OUT_OF_PLACE[line] in found["out"] + found["err"]
