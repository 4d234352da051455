"""Sentences on a model and on how it was trained. A setting that a run does not record is not mentioned.

Each function returns the same number of sentences for every model, some of them empty, so that a leaderboard can say
once what several models share.
"""

import re

from histobench.report.answers import quoted
from histobench.report.methods.citations import cite
from histobench.report.methods.records import Records, every, file_name, span
from histobench.stats.detection import DOUBT

_OPTIMISERS = {"adamw": f"AdamW{cite('adamw')}", "adam": "Adam", "sgd": "SGD"}
_POOLING = {"cls": "its class token", "mean": "its mean token", "cls+mean": "its class token and its mean token"}
_EPOCH_BY = {"loss": "lowest validation loss", "auroc": "highest validation AUROC", "f1": "highest validation F1"}
_EPOCH_BY |= {"accuracy": "highest validation accuracy", "map": "highest validation mAP"}


def _listed(opening: str, parts: dict[str, object]) -> str:
    """Make a sentence of the phrases whose condition holds."""
    found = [phrase for phrase, holds in parts.items() if holds]
    return f"{opening} {every(found)}." if found else ""


def network(run: Records) -> str:
    """Name the model, with its citation if it has one here, and the arguments that it was built with."""
    model = run["model"]
    family = "resnet" if re.match(r"resnet(18|34|50|101|152)(\.|$)", model) else "dinov2" * ("dinov2" in model.lower())
    name = file_name(model) if ".py:" in model or re.match(r"/|[A-Za-z]:[\\/]|local-dir:", model) else quoted(model)
    arguments = ", ".join(f"{key}={value}" for key, value in (run["model_args"] or {}).items())
    return name + cite(family) * (".py:" not in model) + f" (built with {arguments})" * bool(arguments)


def _weights(run: Records) -> str:
    weights, digests = run["weights"], run.records[0].get("inputs", {}).get("weights")
    if run["start_from"]:
        return f"the weights of the earlier run {file_name(run['start_from'])}"
    if weights == "none":
        return "the weights that its code gave it" if ".py:" in run["model"] else "random weights"
    if weights in ("imagenet", "pretrained"):  # either stands for the model's own, whatever they were trained on
        return "the pretrained weights that come with that name"
    if weights == "ssl-ciga":
        return f"self-supervised weights{cite('ciga')}"
    if digests:
        return f"the weights {file_name(weights)} (SHA-256 {digests[0][:12]})"
    return f"the {'' if '/' in weights else 'pretrained '}weights {file_name(weights)}"


def _recipe(run: Records) -> str:
    source = cite(run["recipe"].partition("-")[0]) if run["recipe"] != "lora" else ""
    return f"Settings started from histobench's recipe {quoted(run['recipe'])}{source}."


def _optimisation(run: Records) -> list[str]:
    schedule = (
        "a constant learning rate of"
        if run["sched"] == "none"
        else f"a {run['sched']} schedule with a peak learning rate of"
    )
    epochs = run.fact("epochs_run") or "up to " * bool(run["early_stopping_patience"]) + run.setting("epochs")
    training = {
        f"{epochs} epoch{'s' * (epochs != '1')}": True,
        f"batches of up to {run['batch_size']}": True,
        f"the optimiser {_OPTIMISERS.get(run['opt'], run['opt'])}": True,
        f"{schedule} {run.setting('lr')}": True,
        f"a warm-up of {run.setting('warmup_epochs')} epochs": run["warmup_epochs"] and run["sched"] != "none",
        f"a weight decay of {run.setting('weight_decay')}": run["weight_decay"],
    }
    last, patience = run["eval_metric"] == "last", run["early_stopping_patience"]
    kept = "the last epoch" if last else f"the epoch with the {_EPOCH_BY[run['eval_metric']]}"
    kept += f" (epoch {run.fact('kept_epoch')})" * bool(not last and run.fact("kept_epoch"))
    averaged = ", as a running average" * bool(run["keep_ema"])
    stopping = f", and early stopping had a patience of {patience} epochs" * bool(patience)
    return [_listed("Training used", training), f"The weights of {kept} were kept{averaged}{stopping}."]


def _further(run: Records, keys: str) -> str:
    """Name settings as they are spelt in `config.yaml`, where what they do depends on the network."""
    return _listed("Further settings were", {f"{key} {run.setting(key)}": True for key in keys.split() if run[key]})


def _warps(run: Records) -> dict[str, object]:
    zooms = run["zoom"] and list(run["zoom"]) != [1, 1]
    return {
        f"rotations of up to {run['rotation_degrees'] or 0:g} degrees": run["rotation_degrees"],
        f"zooms of {zooms and run.setting('zoom')}": zooms,
        f"stain jitter{cite('stains')}": run["stain_scale"] or run["stain_shift"],
    }


def _augmentation(run: Records) -> str:
    parts = {"flips": run["hflip"] or run["vflip"], "quarter turns": run["turns"]} | _warps(run)
    parts |= {
        f"shifts of up to {run['translate'] or 0:.0%} of a side": run["translate"],
        "random resized crops": run["scale"] or list(run["ratio"]) != [1, 1],
        f"timm's policy {run['aa']}": run["aa"],
        "colour jitter": run["color_jitter"] and (not run["aa"] or "3a" in run["aa"]),
        "random erasing": run["reprob"],
        "mixup": run["mixup"],
        "CutMix": run["cutmix"],
    }
    return (
        _listed("Training patches were augmented with", {} if run["no_aug"] else parts) or "There was no augmentation."
    )


def _views(run: Records, where: str = "", what: str = "Outputs") -> str:
    return f"{what} were averaged over {run['test_views']} orientations{where}." * (run["test_views"] > 1)


def classifier_input(run: Records) -> list[str]:
    crop = run["crop_pct"]
    centre = (
        f", and outside training it saw the central {crop:.1%} of a side"
        if isinstance(crop, float) and crop < 1
        else ""
    )
    return [f"The network's input was {run.setting('img_size')} px wide{centre}.", _views(run)]


def classifier(run: Records) -> list[str]:
    probe = bool(run["penalties"])
    if probe:
        how = "used as a frozen encoder with"
    elif run["lora_rank"]:
        how = f"adapted by LoRA{cite('lora')} of rank {run['lora_rank']} and alpha {run['lora_alpha']:g}, from"
    else:
        how = "trained in its last layer alone, with" if run["freeze_encoder"] else "trained from"
    balance = {"weights": "Classes were weighted to count alike.", "sampling": "Classes were sampled equally often."}
    share = f"Of each class's training patches, {run['label_fraction'] * 100:g}% were used, drawn by the seed."
    pooled = f", pooled by {_POOLING[run['pooling']]}" if run["pooling"] in _POOLING else ""
    return [
        f"The model was {network(run)}{pooled}, {how} {_weights(run)}.",
        _recipe(run),
        share * (run["label_fraction"] < 1),
        balance.get(run["balance"], ""),
        *(_heads(run) if probe else _finetuning(run)),
        *classifier_input(run),
    ]


def _heads(run: Records) -> list[str]:
    def value(key: str, grid: str, by: str) -> str:
        """Give the chosen value for one run. Several runs choose their own, so for them only the choices are given."""
        own = f"{run.fact(key)}, " * (len(run.parts) == 1 and bool(run.fact(key)))
        return span(run[grid]) if len(run[grid]) == 1 else f"{own}chosen from {span(run[grid])} by validation {by}"

    penalty = value("penalty", "penalties", "log loss")
    linear = f"A logistic regression was fitted to the standardised embeddings, and its L2 penalty was {penalty}."
    knn = f"The k of the nearest-neighbour figures was {value('neighbours', 'neighbours', 'Brier score')}."
    return [linear, knn * bool(run.fact("neighbours")), "", ""]


def _finetuning(run: Records) -> list[str]:
    frozen = run["freeze_encoder"] or run["lora_rank"]
    further = (
        "drop drop_path smoothing clip_grad"
        + " layer_decay" * (not run["freeze_encoder"])
        + " freeze_stride" * (not frozen)
    )
    return [*_optimisation(run), _augmentation(run), _further(run, further)]


def detector_network(run: Records) -> str:
    scale = "their own resolution" if run["model_mpp"] == "native" else f"{run.setting('model_mpp')} µm per pixel"
    backbone = f"one pyramid level on the backbone {network(run)}"
    return f"a RetinaNet{cite('retinanet')} with {backbone}, which saw the images at {scale}"


def detector_views(run: Records) -> str:
    if run["second_stage"]:
        above = f" that scored above {run['views_above']}" * bool(run["views_above"])
        where = f" where the first still left the score above {run['views_above']}" * bool(run["views_above"])
        return (
            f"A classifier on a copy of the backbone, trained alongside, saw each candidate{above} enlarged, "
            f"and the logits of the two stages were averaged. The logits of weaker candidates were lowered by {DOUBT}. "
            + _views(run, where, "The classifier's outputs")
        ).strip()
    return _views(run, f" where the first scored above {run['views_above']}" * bool(run["views_above"]))


def detector(run: Records) -> list[str]:
    augmentation = _warps(run) | {
        f"shrinking by up to {run['shrink'] or 0:.0%}": run["shrink"],
        f"stretching by up to {run['stretch'] or 0:.0%}": run["stretch"],
        "blur": run["blur_px"],
        "changes of colour as between scanners": run["scanner_jitter"],
    }
    mined = run["mine_tiles"] and (run["at_hard_negative"] or run["second_stage"]) and run["epochs"] > 1
    crops = f"An epoch was {run['crops_per_epoch']:,} crops of {run['crop_px']} px"
    return [
        f"The detector was {detector_network(run)}.",
        f"Training began with {_weights(run)}.",
        _recipe(run),
        crops + ", and false positives on the training images were mined as hard negatives" * bool(mined) + ".",
        *_optimisation(run),
        _listed("The augmentation included", augmentation | {"mosaics": run["mosaic"]}),
        _further(run, "clip_grad layer_decay freeze_stride"),
        detector_views(run),
    ]


def seeds(run: Records) -> str:
    if "seeds" in run.records[0]:
        return f"One network was trained with each of the random seeds {every(run.seeds)}, and their logits averaged."
    if len(run.seeds) == 1:
        return f"The random seed was {run.seeds[0]}."
    return f"Training was repeated with the random seeds {every(run.seeds)}."
