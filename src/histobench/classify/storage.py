"""A classifier as one safetensors file, whose metadata holds its classes, preprocessing and architecture."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from histobench.classify.config import ProbeConfig, config_class
from histobench.classify.data import PatchScale
from histobench.classify.inference import outputs
from histobench.classify.model import NEVER, Average, Classifier, build_classifier
from histobench.datasets.load import load_patches
from histobench.datasets.pixels import scan
from histobench.errors import InputError
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.models.devices import World
from histobench.models.seeding import Use, seed_globals
from histobench.models.sources import model_source
from histobench.models.weights import digest_weights, load_exactly, read_with_facts, save_with_facts
from histobench.notes import Remark
from histobench.runs.folder import RunFolder
from histobench.runs.likeness import same_output
from histobench.stats.classification import softmax
from histobench.training.identity import input_digests

_PATCHES_CHECKED = 16
_PROBABILITY_TOLERANCE = 2e-3


def save_classifier(
    path: Path, classifier: Classifier, scale: PatchScale, *, encoder_digest: str | None = None
) -> None:
    """Write the classifier to a safetensors file.

    With `encoder_digest`, only the head is stored: a frozen encoder is large, and can be loaded from its source.
    """
    state = classifier.module.state_dict()
    tensors = {name: tensor for name, tensor in state.items() if encoder_digest is None or name.startswith("head.")}
    facts = {
        "classes": classifier.classes,
        "preprocessing": asdict(classifier.preprocessing),
        "scale": asdict(scale),
        "config": classifier.config.identity(),
        "encoder_digest": encoder_digest,
        "trial_output": classifier.trial_output(),
    }
    save_with_facts(path, tensors, facts)


def save_average(path: Path, members: Sequence[Path]) -> None:
    """Write a classifier that is the average of the saved classifiers `members`, which lie under the same folder."""
    save_with_facts(path, {}, {"members": [member.relative_to(path.parent).as_posix() for member in members]})


def load_classifier(path: Path, *, model: str | None = None, weights: str | None = None) -> Classifier:
    """Load a saved classifier.

    `model` and a probe's `weights` say where those files are now. The user's code runs only if it is named here.

    A model that does not compute what it did in training is refused.
    """
    state, facts = read_with_facts(path)
    if "members" in facts:
        return _load_average(path, [path.parent / member for member in facts["members"]], model, weights)
    values, encoder_digest = facts["config"], facts["encoder_digest"]
    if model is None and model_source(values["model"]).kind == "custom":
        raise InputError(f"This model is built by code. If you trust it, pass --model {values['model']}.")
    notes = []
    if weights and not encoder_digest:
        reason = f"{path.parent} holds all of its own weights, and --weights is for a probe's encoder."
        if Path(weights).name != Path(values["weights"]).name:
            raise InputError(reason)
        notes.append(f"--weights has no effect: {reason}")
    changes = {"model": model or values["model"]} | {
        "weights": (weights or values["weights"]) if encoder_digest else "none"
    }
    seed_globals(0, Use.INITIAL_WEIGHTS)  # as a probe's encoder was built
    classifier = build_classifier(config_class(values).checked(values | changes), tuple(facts["classes"]))
    if encoder_digest:
        if digest_weights(classifier.module.encoder) != encoder_digest:
            raise InputError(f"The weights of {changes['model']} are no longer those that {path} was fitted on.")
        state = classifier.module.state_dict() | state
    load_exactly(classifier.module, state, path)
    classifier.scale, classifier.notes = PatchScale(**facts.get("scale", {})), notes
    source = model_source(changes["model"])
    if changes["model"] != values["model"] or source.kind == "custom" or source.local:
        _check_unchanged(classifier, facts, RunFolder(path.parent))
    elif model:
        notes.append(f"--model has no effect: {model} is the run's own, and needs no file of yours.")
    return classifier


def _load_average(path: Path, files: list[Path], model: str | None, weights: str | None) -> Classifier:
    """Load classifiers as one. Probes share their encoder, so the mean of their heads is all that it takes."""
    if any(".." in file.parts[len(path.parent.parts) :] or path.parent not in file.parents[1:] for file in files):
        raise InputError(f"{path} names a model outside its own folder.")
    first = load_classifier(files[0], model=model, weights=weights)
    if isinstance(first.config, ProbeConfig):
        heads, facts = zip(*map(read_with_facts, files), strict=True)
        alike = all(one[key] == facts[0][key] for one in facts for key in ("preprocessing", "encoder_digest"))
        if alike:
            first.module.head.load_state_dict(_mean_head(heads))
    else:
        others = [load_classifier(file, model=model, weights=weights) for file in files[1:]]
        alike = all(other.preprocessing == first.preprocessing for other in others)
        first.module, first.head = Average((member.module for member in (first, *others)), first.head), ()
    if not alike:
        raise InputError(
            f"The models in {path.parent} differ in their input size or their encoder, so they cannot be averaged. "
            f"Use one of them, such as {files[0].parent}, or train them with one img_size."
        )
    first.notes.append(Remark(f"The model is the average of the {len(files)} in {files[0].parents[1]}."))
    return first


def _mean_head(heads: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Average linear heads. A class's logit is the mean over the heads that were trained on it."""
    rows = torch.stack([torch.column_stack([head["head.weight"], head["head.bias"]]) for head in heads])
    known = rows[..., -1:] != NEVER
    centred = rows - (rows * known).sum(dim=1, keepdim=True) / known.sum(dim=1, keepdim=True)
    mean = torch.where(known.any(dim=0), (centred * known).sum(dim=0) / known.sum(dim=0), rows[0])
    return {"weight": mean[:, :-1], "bias": mean[:, -1]}


def _check_unchanged(classifier: Classifier, facts: dict[str, Any], run: RunFolder) -> None:
    name = classifier.config.model
    classifier.output = classifier.trial_output()
    if "trial_output" in facts:
        same: bool | None = same_output(facts["trial_output"], classifier.output)
    else:
        same = _gives_its_stored_predictions(classifier, run) if classifier.output else None
    if same is False:
        raise InputError(
            f"{name} does not compute what it did when {run.path} was trained: with the same weights, its outputs "
            "differ. Its file or one that it imports has changed, or it is another model. Restore it, or train again."
        )
    if classifier.output is None:
        classifier.notes.append(
            f"{name} draws random numbers even in evaluation, so its predictions vary, and it cannot be checked "
            "against the model that was trained."
        )
    elif same is None:
        stored = run.record()["inputs"].get("model") if run.exists() else None
        changed = " Its file has changed since then." * (stored != input_digests(classifier.config).get("model"))
        classifier.notes.append(
            f"It cannot be checked that {name} computes what it did in training: the run has no record of that, "
            f"and its patches are not where they were.{changed}"
        )


def _gives_its_stored_predictions(classifier: Classifier, run: RunFolder) -> bool | None:
    """Whether the model reproduces some of the run's validation predictions.

    This is the check for a run that stored no `trial_output`. The result is None if the patches are gone or changed.
    """
    try:
        trained, stored = read_yaml(run.config_file), run.predictions("val")
        rows = np.unique(np.linspace(0, len(stored) - 1, _PATCHES_CHECKED).astype(int))
        patches = load_patches(trained["data"], paper_split=trained["paper_split"]).rows
        paths = dict(zip(patches["id"], patches["path"], strict=True))
        table = read_own_table(run.patches_file, ["id", "digest"])
        digests = dict(zip(table["id"], table["digest"], strict=True))
        pixels = scan([paths[name] for name in stored.ids[rows]], keep_pixels=False)
        if pixels.digests.tolist() != [digests[name] for name in stored.ids[rows]]:
            return None
    except (InputError, KeyError, OSError):
        return None
    found = softmax(outputs(classifier, pixels, np.arange(len(rows)), World(torch.device("cpu")), what="Checking"))
    expected = stored.probabilities[rows][:, [stored.classes.index(name) for name in classifier.classes]]
    return bool(np.abs(found - expected).max() <= _PROBABILITY_TOLERANCE)


def trained_classifier(
    run: Path,
    *,
    model: str | None,
    weights: str | None,
    test_views: int | None,
    patch_px: int | None,
    model_mpp: float | None,
    operating_point: str | None = None,
) -> tuple[Classifier, list[str]]:
    """Load a finished run's model, apply the user's options, and return it with notes for the user."""
    if test_views not in (None, 1, 2, 4, 8):
        raise InputError(f"--test-views is 1, 2, 4 or 8, not {test_views}.")
    folder = RunFolder(run)
    folder.finished_record("classifier")
    point = folder.operating_point(operating_point)
    classifier = load_classifier(folder.weights_file, model=model, weights=weights)
    classifier.operating_point = point
    classifier.preprocessing = replace(classifier.preprocessing, views=test_views or classifier.preprocessing.views)
    classifier.scale, notes = classifier.scale.replaced(patch_px, model_mpp)
    return classifier, classifier.notes + notes
