"""A classifier as one safetensors file, whose metadata holds its classes, preprocessing and architecture."""

from dataclasses import asdict
from pathlib import Path

from histobench.classify.config import config_class
from histobench.classify.model import Classifier, build_classifier
from histobench.classify.scale import PatchScale
from histobench.errors import InputError
from histobench.training.seeding import Use, seed_globals
from histobench.training.sources import model_source
from histobench.training.weights import digest_weights, load_exactly, read_with_facts, save_with_facts


def save_classifier(
    path: Path, classifier: Classifier, scale: PatchScale, *, encoder_digest: str | None = None
) -> None:
    """With `encoder_digest`, only the head is stored: a frozen encoder is large, and is had from its source."""
    state = classifier.module.state_dict()
    tensors = {name: tensor for name, tensor in state.items() if encoder_digest is None or name.startswith("head.")}
    facts = {
        "classes": classifier.classes,
        "preprocessing": asdict(classifier.preprocessing),
        "scale": asdict(scale),
        "config": classifier.config.identity(),
        "encoder_digest": encoder_digest,
    }
    save_with_facts(path, tensors, facts)


def load_classifier(path: Path, *, model: str | None = None, weights: str | None = None) -> Classifier:
    """`model` and a probe's `weights` say where those files are now. Code runs only if it is named here."""
    state, facts = read_with_facts(path)
    values, encoder_digest = facts["config"], facts["encoder_digest"]
    if model is None and model_source(values["model"]).kind == "custom":
        raise InputError(f"This model is built by code. If you trust it, pass --model {values['model']}.")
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
    classifier.scale = PatchScale(**facts.get("scale", {}))
    return classifier
