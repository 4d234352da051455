"""Every flag of the commands that train or run a model changes the answer, or says why it does not.

The answer is the weights, the predictions and the work handed out. That a flag is written into `config.yaml` is not
enough, so these tests do not use `effect_of`. The other commands are in test_flags.py.
"""

import hashlib
import json
import os
import shlex
import shutil
import sys
import warnings
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import pandas as pd
import pytest
import timm
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file

import histobench
from histobench.classify import inference as predictor
from histobench.demo.synthetic_cells import write_cell_images
from histobench.detect import predict as detect_predict
from histobench.models.weights import read_with_facts
from histobench.sweep import dispatch
from histobench.workers import cluster, processes

NETWORK = {"channels": [8, 8, 8, 8], "stem_width": 8}
SMALL = {"model": "resnet10t", "model_args": NETWORK, "weights": "none", "batch_size": 8, "epochs": 1, "amp": False}
SMALL |= {"test_views": 1, "lr": 0.01}
DETECTOR = SMALL | {"crops_per_epoch": 16, "crop_px": 32, "deepest_stride": 8, "head_channels": 8, "min_score": 0}
DETECTOR |= {"views_above": 0}  # it has learnt too little to have candidates

CELLS = "{d}/cells/images.csv --labels {d}/cells/labels.csv --out out --recipe {d}/detector.yaml"
LINES = {
    "train": "train {d}/patches.csv --out out --recipe {d}/classifier.yaml",
    "average": "average {d}/classifier {d}/reseeded --out out",
    "evaluate": "evaluate {d}/classifier --data {d}/patches.csv --out out",
    "robustness": "robustness {d}/classifier --data {d}/patches.csv --out out",
    "predict": "predict {d}/classifier {d}/slides.csv --out out --as slides --engine torch",
    "export": "export {d}/classifier --to wsinfer --out out",
    "sweep": "sweep {d}/sweep.yaml --out out",
    "detect train": f"detect train {CELLS}",
    "detect evaluate": "detect evaluate {d}/detector {d}/sites.csv --labels {d}/cells/labels.csv --out out",
    "detect predict": "detect predict {d}/detector {d}/slides.csv --out out --threshold 0 --engine torch",
    "detect study": f"detect study {CELLS} --folds 2",
}
ON_PATCHES = "predict {d}/classifier {d}/patches/val --out out --engine torch"
STORED = "evaluate {d}/classifier"
PLAIN_DETECTOR = LINES["detect train"].partition(" --recipe")[0]
OF_A_DETECTOR = "export {d}/detector --to onnx --out out"

ALLOWS = "lets a line run that is otherwise refused"
CHANGES, SAYS, REFUSED = "changes the answer", "says that it has no effect", "is refused"
_EVERYWHERE = ["--out elsewhere", "--json"]
_MODEL = ["--model resnet14t", "--weights {d}/w.safetensors", "--seed 1", "--epochs 2", "--set lr=0.1"]
_CELLS = ["--labels {d}/cells/hasty-labels.csv", "--recipe {d}/wider.yaml", "--label lymphocyte", "--mpp 0.4"]
_CELLS += ["--map lymphocyte=mitosis", "--column x=y --column y=x"]
_GROUPS = ["--group-pattern 'P(\\w+)_'", "--group-column owner", "--column group=owner"]
_OTHER_COLUMN = "--column mpp=finer"
_SCALE = ["--model-mpp 1", "--patch-px 16", "--test-views 2"]
_OF_SLIDES = ["--regions {d}/outlines", "--pages none", "--shard 1/2", "--ray auto", "--devices cpu"]
_OF_SLIDES += [("--region-class Tumor", REFUSED), ("--device cpu --devices cpu", REFUSED)]
_NO_SUCH_DEVICE = ("--device cuda:99", REFUSED)
_OTHER_MODEL = [("--model resnet14t", REFUSED), ("--model resnet10t", SAYS), ("--weights {d}/w.safetensors", REFUSED)]

# The words to add to the command's line, then what they do if it is not CHANGES, then another line to add them to.
FLAGS = {
    "train": [
        *(*_EVERYWHERE, *_MODEL, *_GROUPS, "--positive normal", "--mpp 0.4", "--freeze-encoder", "--wandb"),
        *("--folds 2", "--operating-point sensitivity=0.5"),
        *("--recipe {d}/probe.yaml", _NO_SUCH_DEVICE, ("--set momentum=0.5", SAYS)),
        ("--allow-leakage", ALLOWS, LINES["train"] + " --group-pattern '(\\d)_'"),
        ("--epochs 2", REFUSED, LINES["train"] + " --recipe {d}/probe.yaml"),
        ("--freeze-encoder", REFUSED, LINES["train"] + " --recipe {d}/probe.yaml"),
        ("--seed 1", SAYS, LINES["train"] + " --recipe {d}/probe.yaml"),
    ],
    "average": [*_EVERYWHERE, ("--data {d}/patches", REFUSED)],
    "evaluate": [
        *(*_EVERYWHERE, *_GROUPS, "--data {d}/patches/val", "--split val", _NO_SUCH_DEVICE, *_OTHER_MODEL),
        *("--by owner", "--operating-point sensitivity=0.5", ("--operating-point f1", CHANGES, STORED)),
        *(("--split val", CHANGES, STORED), ("--device cpu", SAYS, STORED), ("--model resnet10t", SAYS, STORED)),
    ],
    "robustness": [
        *(*_EVERYWHERE, *_GROUPS, "--data {d}/patches/val", "--split val", _NO_SUCH_DEVICE, *_OTHER_MODEL),
        ("--max-patches 20", CHANGES, LINES["robustness"] + " --split all"),
    ],
    "predict": [
        *(
            *_EVERYWHERE,
            *_SCALE,
            "--mpp 0.25",
            "--as patches",
            _OTHER_COLUMN,
            "--min-tissue 0",
            "--split test",
            "--batch-size 3",
        ),
        *(*_OF_SLIDES, "--operating-point stored", ("--pages none", SAYS, ON_PATCHES)),
        ("--region-class Tumor", CHANGES, LINES["predict"] + " --regions {d}/outlines"),
        *((words, REFUSED, ON_PATCHES) for words in ("--regions {d}/outlines", "--shard 1/2", "--devices cpu")),
        *("--engine onnx", _NO_SUCH_DEVICE, *_OTHER_MODEL, ("--split test", REFUSED, ON_PATCHES)),
        *((words, SAYS, ON_PATCHES) for words in ("--mpp 0.5", "--model-mpp 0.5", "--min-tissue 0", "--patch-px 32")),
    ],
    "export": [
        *(*_EVERYWHERE, *_SCALE, "--to onnx", *_OTHER_MODEL, "--calibrated"),
        ("--operating-point sensitivity=0.5", CHANGES, LINES["export"] + " --to onnx"),
        *((words, REFUSED, OF_A_DETECTOR) for words in ("--calibrated", "--operating-point f1")),
        *((words, REFUSED, OF_A_DETECTOR) for words in ("--model-mpp 1", "--patch-px 16", "--model resnet10t")),
        *(("--weights w.pt", REFUSED, OF_A_DETECTOR), ("--test-views 2", CHANGES, OF_A_DETECTOR)),
    ],
    "sweep": [
        *(*_EVERYWHERE, "--ray auto", "--shard 1/2", "--only a", "--devices cpu", "--dry-run", "--set lr=0.1"),
        *("--allow-leakage", "--wandb", ("--set momentum=0.5", SAYS)),
        *((words, SAYS, "sweep {d}/sweep.yaml --dry-run") for words in ("--out out", "--ray auto", "--devices cpu")),
    ],
    "detect train": [
        *_EVERYWHERE,
        *_MODEL,
        *_CELLS,
        *("--wandb", "--label mitosis --label lymphocyte", "--ignore lymphocyte", "--regions {d}/labelled"),
        ("--region-class Tumor", REFUSED, LINES["detect train"] + " --regions {d}/labelled"),
        *("--folds 2", ("--allow-leakage", ALLOWS, LINES["detect train"].replace("cells/images", "leaking"))),
        *(("--from {d}/classifier", REFUSED), ("--from {d}/detector", CHANGES, PLAIN_DETECTOR)),
        ("--format coco", REFUSED),
        _NO_SUCH_DEVICE,
        ("--offsets {d}/offsets.csv", ALLOWS, LINES["detect train"].replace("cells/labels", "on-tiles")),
    ],
    "detect evaluate": [
        *(*_EVERYWHERE, "--labels {d}/cells/hasty-labels.csv", "--calibrate", "--split val", "--by site", "--mpp 0.4"),
        *("--ignore lymphocyte", "--regions {d}/labelled", "--map lymphocyte=mitosis", "--column x=y --column y=x"),
        *(("--format coco", REFUSED), _NO_SUCH_DEVICE, ("--region-class Tumor", REFUSED)),
        ("--drop-outside", ALLOWS, LINES["detect evaluate"].replace("cells/labels", "outside")),
        ("--offsets {d}/offsets.csv", ALLOWS, LINES["detect evaluate"].replace("cells/labels", "on-tiles")),
    ],
    "detect predict": [
        *(*_EVERYWHERE, "--to coco", "--mpp 0.25", "--split test", "--threshold 0.9", "--hot-spot-mm2 0.001"),
        *(*_OF_SLIDES, ("--region-class Tumor", CHANGES, LINES["detect predict"] + " --regions {d}/outlines")),
        *("--test-views 2", "--tile-px 32", _OTHER_COLUMN, "--engine onnx", _NO_SUCH_DEVICE),
    ],
    "detect study": [
        *(*_EVERYWHERE, *_MODEL, *_CELLS, "--folds 3", "--ray auto", "--devices cpu", ("--format coco", REFUSED)),
        *("--set min_score=0.01", "--allow-leakage"),
        ("--offsets {d}/offsets.csv", ALLOWS, LINES["detect study"].replace("cells/labels", "on-tiles")),
    ],
}


def _in_full(command, words, effect=CHANGES, line=None):
    return words, effect, line or LINES[command]


CASES = [
    _in_full(command, *([case] if isinstance(case, str) else case))
    for command, cases in FLAGS.items()
    for case in cases
]


def test_every_flag_has_a_case(every_flag):
    for command, cases in FLAGS.items():
        tried = {(case if isinstance(case, str) else case[0]).split()[0] for case in cases}
        assert tried == set(every_flag[command]), command


@pytest.fixture(scope="module", autouse=True)
def _without_pictures():
    """They take most of the time, and have their own tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("classify.results.write_run_report", "detect.results.write_detector_report"):
            patch.setattr(f"histobench.{name}", lambda _: None)
        patch.setattr("histobench.classify.slides.write_heatmap", lambda file, *_, **__: file.touch())
        patch.setattr("histobench.report.robustness.write_page", lambda *_, **__: None)
        patch.setattr("histobench.study.train.write_study_report", lambda _: None)
        yield


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, write_patches, write_outline, _without_pictures):
    d = tmp_path_factory.mktemp("flags")
    files = sorted(write_patches(d / "patches", {"train": 4, "val": 2, "test": 2}).rglob("*.png"))
    rows = [(file, file.parent.name, file.parts[-3], file.stem.partition("_")[0] + "x") for file in files]
    pd.DataFrame(rows, columns=["path", "label", "split", "owner"]).to_csv(d / "patches.csv", index=False)
    write_cell_images(d / "cells", n_cases=8, side_px=128, seed=1)
    labels = pd.read_csv(d / "cells/labels.csv").replace({"hard-negative": "lymphocyte"})
    labels.to_csv(d / "cells/labels.csv", index=False)
    labels.replace({"case-01.png": "tile.png"}).to_csv(d / "on-tiles.csv", index=False)
    images = pd.read_csv(d / "cells/images.csv").assign(file=lambda table: "cells/" + table["image"])
    images.assign(case=list("abcdeaab")).to_csv(d / "leaking.csv", index=False)
    images.assign(split=["train"] * 5 + ["val", "test", "test"], site=list("AB") * 4).to_csv(
        d / "sites.csv", index=False
    )
    labels.assign(x=labels["x"].where(labels.index > 0, 999)).to_csv(d / "outside.csv", index=False)
    (d / "labelled").mkdir()
    for image in (d / "cells").glob("*.png"):
        square = {"type": "Polygon", "coordinates": [[[0, 0], [128, 0], [128, 120], [0, 120], [0, 0]]]}
        (d / "labelled" / f"{image.stem}.geojson").write_text(json.dumps(square))
    (d / "offsets.csv").write_text("case,tile,x,y,image\ncase-01,tile.png,2,2,case-01.png\n")
    for name, source in (("a.png", "case-00.png"), ("b.png", "case-01.png")):
        slide = Image.new("RGB", (160, 64), "white")
        slide.paste(Image.open(d / "cells" / source).crop((0, 0, 64, 64)))
        slide.save(d / name)
    write_outline(d / "outlines/a.geojson", 0, 0, 32, 64)
    write_outline(d / "outlines/b.geojson", 0, 0, 32, 64, "Stroma")
    (d / "slides.csv").write_text("image,split,mpp,finer\na.png,val,0.5,0.25\nb.png,test,0.5,0.25\n")
    save_file(timm.create_model("resnet10t", **NETWORK).state_dict(), d / "w.safetensors")
    probe = {key: SMALL[key] for key in ("model", "model_args", "weights")} | {"recipe": "probe", "img_size": 32}
    datasets = [{"name": name, "data": "patches.csv"} for name in "ab"]
    recipes = {"classifier": SMALL, "probe": probe, "detector": DETECTOR, "wider": DETECTOR | {"head_channels": 16}}
    for name, values in (recipes | {"sweep": SMALL | {"datasets": datasets}}).items():
        (d / f"{name}.yaml").write_text(yaml.safe_dump(values))
    histobench.train(d / "patches.csv", d / "classifier", mpp=0.5, **SMALL)
    histobench.train(d / "patches.csv", d / "reseeded", mpp=0.5, seed=1, **SMALL)
    histobench.train_detector(d / "cells/images.csv", d / "cells/labels.csv", d / "detector", **DETECTOR)
    return d


def _content(file):
    if file.suffix == ".safetensors":
        state, facts = read_with_facts(file)
        return hashlib.sha256(
            repr([[tensor.tolist() for tensor in state.values()], facts.get("scale")]).encode()
        ).hexdigest()
    if file.name == "torchscript_model.pt":
        with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated what WSInfer needs
            return torch.jit.load(file)(torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)).tolist()
    is_answer = file.suffix in (".csv", ".onnx") or file.name in ("config.json", "detections.json", "metrics.json")
    timed = file.name == "history.csv" or file.name.startswith("leaderboard")
    return hashlib.sha256(file.read_bytes()).hexdigest() if is_answer and not timed else None


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.fixture
def answer_of(cli, inputs, known, monkeypatch):
    """Runs a line once. No cluster, other process or W&B is started: what they would be asked for is noted.

    So is what a sweep, a study or a detector is to train. test_settings.py shows that each setting then takes effect.
    """
    work = []

    def handed_to(where):
        def hand(jobs, *_):
            given = [vars(job).get("arguments", vars(job)) for job in jobs]
            work.append((where, [(each["settings"], each.get("data_fingerprint")) for each in given]))
            sys.exit(0)

        return hand

    def detector_asked_for(config, data, out):
        work.append((config, data.fingerprint, out))
        sys.exit(0)

    def watching(function, what):
        return lambda *arguments: work.append(what(*arguments)) or function(*arguments)

    wandb = MagicMock(__spec__=ModuleSpec("wandb", None))
    wandb.init.side_effect = lambda **options: work.append(options["project"]) or MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(cluster, "check_address", lambda _: None)
    monkeypatch.setattr(cluster, "on_cluster", handed_to("a cluster"))
    monkeypatch.setattr(processes, "on_devices", handed_to("devices"))
    for module in (predictor, detect_predict):
        monkeypatch.setattr(module, "converted", watching(module.converted, lambda _, engine, *__: engine))
    forward = watching(predictor.WholeClassifier.forward, lambda _, pixels: len(pixels))
    monkeypatch.setattr(predictor.WholeClassifier, "forward", forward)
    in_tile = watching(histobench.detect.inference.in_tile, lambda _, __, tile, *___: tile.pixels.shape)
    monkeypatch.setattr("histobench.detect.inference.in_tile", in_tile)
    monkeypatch.chdir(inputs)

    def run(line, anew=False):
        if line not in known or anew:
            os.chdir(inputs)
            shutil.rmtree(folder := inputs / "work", ignore_errors=True)
            folder.mkdir()
            os.chdir(folder)
            work.clear()
            with pytest.MonkeyPatch.context() as patch:
                if "--json" not in line:
                    patch.setattr("histobench.detect.train.run_detector", detector_asked_for)
                if not {"--json", "--ray", "--devices"} & set(line.split()):
                    patch.setattr(dispatch.Place, "_ended", lambda _, jobs, *__: handed_to("this process")(jobs))
                outcome = cli(*shlex.split(line.format(d=inputs)))
            files = {str(file): _content(file) for file in sorted(Path().rglob("[!.]*")) if file.is_file()}
            printed = outcome.out if line.startswith("evaluate") or "--dry-run" in line else None
            known[line] = outcome, (outcome.status, printed, files, repr(work))
        return known[line]

    return run


@pytest.mark.parametrize(("words", "effect", "line"), CASES, ids=[f"{c[2].split(' {')[0]} {c[0]}" for c in CASES])
def test_a_flag_changes_the_answer_or_says_why_not(answer_of, words, effect, line):
    (plain, before), (outcome, after) = answer_of(line), answer_of(f"{line} {words}")
    assert outcome.status == (2 if effect == REFUSED else 0), outcome.err
    assert bool(plain.status) == (effect == ALLOWS), plain.err
    if words == "--json":
        assert isinstance(outcome.json, dict) and not plain.out.startswith("{")
    elif effect == CHANGES:
        assert after != before
    elif effect == SAYS:
        name = words.removeprefix("--set ").removeprefix("--").replace("=", " ").split()[0]
        said = [[text for text in (o.out + o.err).splitlines() if "no effect" in text] for o in (plain, outcome)]
        assert not said[0] and any(name in text for text in said[1])


@pytest.mark.parametrize("command", LINES)
def test_the_same_line_gives_the_same_answer(answer_of, command):
    """Or the test above would pass for any flag."""
    assert answer_of(LINES[command])[1] == answer_of(LINES[command], anew=True)[1]
