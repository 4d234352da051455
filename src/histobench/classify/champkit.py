"""Translate ChampKit's options and run folders into histobench's settings. Imports no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from histobench.classify.config import FinetuneConfig, make_config
from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.training.recipes import by_setting_name

SSL_MODEL = "resnet18_ciga_ssl"
PAPER_TAGS = {"resnet18": "tv_in1k", "resnet50": "a1_in1k", "vit_small_r26_s32_224": "augreg_in21k_ft_in1k"}
CHECKPOINT = "model_best.pth.tar"

# Where the training script's own defaults differ from the recipe `champkit-code`.
_SCRIPT_DEFAULTS = {
    "model": "resnet50",
    "img_size": "model",
    "epochs": 300,
    "batch_size": 128,
    "opt": "sgd",
    "opt_eps": None,
    "lr": 0.05,
    "weight_decay": 2e-5,
    "warmup_lr": 1e-4,
    "model_ema": False,
    "model_ema_decay": 0.9998,
    "drop": 0,
    "drop_path": 0,
    "aa": None,
    "reprob": 0,
    "amp": False,
}
_BOOKKEEPING = {"num_classes", "experiment", "output", "log_wandb"}
_SPLITS = {"train_split": ("train",), "val_split": ("val", "valid", "validation")}
_AUTOMATIC = {"crop_pct": "auto", "mean": "auto", "std": "auto", "interpolation": "auto", "img_size": "model"}
_WHEN_UNSET = _AUTOMATIC | {"sched": "none", "drop_path": 0}


def translate(options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return our settings for one set of ChampKit's options.

    The result is None for the combination that ChampKit skips: its self-supervised model without pretraining.
    """
    given = {key: value for key, value in by_setting_name(options).items() if key not in _BOOKKEEPING}
    for key, usual in _SPLITS.items():
        if given.pop(key, usual[0]) not in usual:
            raise InputError(f"The option {key.replace('_', '-')} is supported only as {usual[0]}.")
    pretrained, checkpoint = given.pop("pretrained", False), given.pop("initial_checkpoint", "")
    if not isinstance(pretrained, bool):
        raise InputError(f"The option pretrained is true or false, not {pretrained!r}.")
    if ours := [key for key in ("weights", "recipe", "data") if key in given]:
        raise InputError(f"{listing(ours)} is no option of ChampKit. Use pretrained, initial-checkpoint and data-dir.")
    if "data_dir" in given:
        given["data"] = given.pop("data_dir")
    if unsupported := [key.replace("_", "-") for key in given if key not in FinetuneConfig.model_fields]:
        raise InputError(f"ChampKit options that histobench does not support: {listing(unsupported, 20)}.")
    unset = {key: value for key, value in _WHEN_UNSET.items() if given.get(key, ...) in (None, "")}
    settings = {"recipe": "champkit-code"} | _SCRIPT_DEFAULTS | given | unset
    if settings.get("eval_metric") == "top1":
        settings["eval_metric"] = "accuracy"
    model = settings["model"]
    if model == SSL_MODEL:
        if not pretrained:
            return None
        return settings | {"model": "resnet18", "weights": checkpoint or "ssl-ciga"}
    tagged = f"{model}.{PAPER_TAGS[model]}" if model in PAPER_TAGS else model
    return settings | {"model": tagged, "weights": checkpoint or ("imagenet" if pretrained else "none")}


def is_champkit_run(folder: Path) -> bool:
    return (folder / "args.yaml").is_file() and not (folder / "run.json").exists()


def read_champkit_run(folder: Path) -> FinetuneConfig:
    """The architecture, preprocessing and data of a ChampKit run. Its other options only concern training."""
    options = by_setting_name(read_yaml(folder / "args.yaml"))
    if "model" not in options or not (folder / CHECKPOINT).is_file():
        raise InputError(f"A ChampKit run needs a model in args.yaml and a {CHECKPOINT}, which {folder} lacks.")
    if size := options.get("input_size"):
        if size[-1] != size[-2]:
            raise InputError(f"{folder} has the input size {size}, and only square inputs are supported.")
        options["img_size"] = size[-1]
    kept = {key: options[key] for key in ("model", "data_dir", *_AUTOMATIC) if key in options}
    settings = (translate(kept | {"pretrained": True}) or {}) | {"weights": "none", "batch_size": 84}
    if options["model"] == SSL_MODEL:
        own = {"crop_pct": 0.875, "interpolation": "bilinear", "mean": 0.5, "std": 0.5}
        settings |= {key: value for key, value in own.items() if settings.get(key, "auto") == "auto"}
    if options.get("gp"):
        settings["model_args"] = {"global_pool": options["gp"]}
    return FinetuneConfig.checked(make_config("champkit-code", settings).model_dump())
