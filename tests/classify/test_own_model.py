"""A user's own model is known by what it computes, whichever of its files is edited."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from histobench import InputError, evaluate, export_model, predict, run_sweep, train
from histobench.classify import probe as embeddings
from histobench.classify.config import make_config
from histobench.classify.model import build_classifier, describe_own_model
from histobench.leaderboard.entries import find_entries
from histobench.models.weights import read_with_facts, save_with_facts
from histobench.runs.likeness import TOLERANCE, model_difference

MINE = """
from torch import nn
import blocks

def build(num_classes):
    return nn.Sequential(blocks.Body(), nn.Linear(16, num_classes))
"""
BLOCKS = """
import torch
from torch import nn

class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act, self.norm = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.BatchNorm2d(16)
        self.gain = nn.Parameter(torch.full((16,), 0.5))

    def forward(self, images):
        features = self.norm(self.act(self.conv(images))).mean((2, 3)) * self.gain
        return nn.functional.dropout(features, 0.1, self.training)
"""
CHANGED = "does not compute what it did"


class Code:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.model = folder, f"{folder / 'mine.py'}:build"
        self.restore()

    def restore(self):
        (self.folder / "mine.py").write_text(MINE)
        (self.folder / "blocks.py").write_text(BLOCKS)

    def edit(self, old="ReLU", new="Tanh", file="blocks.py"):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))


@pytest.fixture
def code(tmp_path):
    return Code(tmp_path / "code")


@pytest.fixture
def settings(tiny, code):
    return tiny | {"model": code.model, "epochs": 1, "mpp": 0.5}


def as_released(run):
    """Take out what the first release did not store."""
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({k: v for k, v in record.items() if k not in ("revision", "own_model")}))
    state, facts = read_with_facts(run / "model.safetensors")
    save_with_facts(run / "model.safetensors", state, {k: v for k, v in facts.items() if k != "trial_output"})


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("recipe", ["fast", "probe"])
def test_old_weights_never_run_through_other_code(code, settings, patches, tmp_path, recipe, released):
    epochs = {"epochs": None} if recipe == "probe" else {}
    run = train(patches, tmp_path / "run", recipe=recipe, **settings | epochs).path
    if released:
        as_released(run)
    uses = [
        lambda: evaluate(run, model=code.model),
        lambda: evaluate(run, data=patches, model=code.model),
        lambda: predict(run, patches / "val", tmp_path / "out", model=code.model, engine="torch"),
        lambda: export_model(run, tmp_path / "export", to="wsinfer", model=code.model),
    ]
    code.edit("import torch", "import torch  # a comment")
    code.edit("import blocks", "import blocks  # a comment", "mine.py")
    assert not [note for use in uses for note in use().notes if "cannot be checked" in note]
    shutil.rmtree(tmp_path / "export")
    code.edit()
    for use in uses:
        with pytest.raises(InputError, match=CHANGED):
            use()


def test_a_released_run_without_its_patches_says_what_cannot_be_checked(code, settings, patches, tmp_path, caplog):
    data = shutil.copytree(patches, tmp_path / "data")
    as_released(run := train(data, tmp_path / "run", **settings).path)
    train(data, run, **settings)
    assert "has no record of what" in caplog.text
    shutil.rmtree(data)
    before = evaluate(run, data=patches, model=code.model)
    assert "cannot be checked" in " ".join(before.notes) and "has changed" not in " ".join(before.notes)
    assert "cannot be checked" in predict(run, patches / "val", tmp_path / "out", model=code.model).notes[0]
    (stored,) = run.glob("evaluations/*/predictions/test.csv")
    first = stored.read_text()
    code.edit("import blocks", "import blocks  # a comment", "mine.py")
    code.edit()
    assert "Its file has changed" in " ".join(evaluate(run, data=patches, model=code.model).notes)
    assert stored.read_text() != first
    with pytest.raises(InputError, match="computes something else"):
        predict(run, patches / "val", tmp_path / "out", model=code.model)


def test_train_sees_an_edit_in_an_imported_file_finished_or_not(code, settings, patches, tmp_path):
    run = train(patches, tmp_path / "run", **settings).path
    code.edit("import torch", "import torch  # a comment")
    train(patches, run, **settings)
    code.edit()
    for state in ("finished", "running"):
        record = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(json.dumps(record | {"state": state}))
        with pytest.raises(InputError, match=r"holds a different run: .*computes something else"):
            train(patches, run, **settings)


def described(code):
    return describe_own_model(make_config("fast", {"model": code.model, "img_size": 32}), 2, 32)


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("nn.ReLU()", "nn.LeakyReLU()", "computes something else"),
        ("(3, 16, 4, 4)", "(3, 16, 4, 2)", "computes something else"),
        ("(3, 16, 4, 4)", "(3, 16, 2, 4)", "has other layers"),
        ("features, 0.1", "features, 0.2", "has other dropout"),
        ("(16,), 0.5", "(16,), 0.6", "starts from other weights"),
        ("0.5))", "0.5)); nn.init.kaiming_normal_(self.conv.weight)", "starts from other weights"),
        ("0.5))", "0.5), requires_grad=False)", "freezes other layers"),
        ("self.act(self.conv(images))", "self.conv(images).clamp(min=0)", None),
        ("super().__init__()", "super().__init__(); torch.rand(7)", None),  # as another random generator would
    ],
)
def test_what_counts_as_another_model(code, old, new, difference):
    before = described(code)
    code.edit(old, new)
    assert model_difference(before, described(code)) == difference


def test_a_model_that_is_random_in_evaluation_is_not_refused(code, settings, patches, tmp_path):
    code.edit("0.1, self.training", "0.5")
    run = train(patches, tmp_path / "run", **settings).path
    train(patches, run, **settings)
    assert "draws random numbers" in " ".join(evaluate(run, data=patches, model=code.model).notes)


@pytest.mark.parametrize("model", ["resnet18", "test_vit", "test_convnext"])
def test_other_arithmetic_stays_far_inside_the_tolerance(model):
    built = build_classifier(make_config("fast", {"model": model, "weights": "none", "img_size": 64}), ("a", "b"))
    outputs = [built.trial_output()]
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        outputs.append(built.trial_output())
    built.move_to(torch.device("cpu"))
    outputs.append(built.trial_output())
    assert np.ptp(outputs, axis=0).max() < TOLERANCE / 20 * np.abs(outputs).max()


def test_namesakes_beside_two_models_are_kept_apart(code, tmp_path):
    other = Code(tmp_path / "other")
    other.edit()
    built = [build_classifier(make_config("fast", {"model": each.model}), ("a", "b"), 32) for each in (code, other)]
    assert [type(each.module[0].act) for each in built] == [torch.nn.ReLU, torch.nn.Tanh]


def test_embeddings_of_other_code_are_not_reused(code, settings, patches, tmp_path, monkeypatch):
    sizes, compute = [], embeddings._compute
    monkeypatch.setattr(embeddings, "_compute", lambda *a: sizes.append(len(a[2])) or compute(*a))

    def probed(name):
        sizes.clear()
        run = train(patches, tmp_path / name, recipe="probe", **settings | {"epochs": None})
        return pd.read_csv(run.path / "predictions/test.csv")["prob_tumour"], 68 in sizes

    (first, _), (again, embedded) = probed("first"), probed("again")
    assert first.equals(again) and not embedded
    code.edit()
    edited, embedded = probed("edited")
    assert embedded and not np.allclose(first, edited)


def test_a_sweep_trains_an_edited_model_again_and_finds_an_edit_undone(code, settings, patches, tmp_path, caplog):
    spec = settings | {"datasets": [{"name": name, "data": str(patches)} for name in "ab"]}

    def swept(**options):
        result = run_sweep(spec, tmp_path / "out", **options)
        return [(run["folder"], run["skipped"]) for run in result.runs], result.report.leaderboard.runs

    (a, _), (b, _) = swept()[0]
    code.edit()
    runs, shown = swept(only=["a"])
    assert runs == [(f"{a}-2", False)] and [run["state"] for run in shown] == ["finished", "missing"]
    assert swept(only=["a"])[0] == [(f"{a}-2", True)]
    code.restore()
    assert swept()[0] == [(a, True), (b, True)]
    as_released(tmp_path / a)
    assert swept()[0] == [(a, True), (b, True)] and "has no record of what" in caplog.text


def test_a_folder_of_runs_does_not_take_an_edited_model_for_another_seed(code, settings, patches, tmp_path):
    for seed in range(3):
        if seed == 2:
            code.edit()
        train(patches, tmp_path / "runs" / str(seed), seed=seed, **settings)
    models = [entry.arm for entry in find_entries(tmp_path / "runs")]
    assert models[0] == models[1] != models[2]
