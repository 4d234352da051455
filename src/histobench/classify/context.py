"""What a reader should know beside a run's scores: the paper's figure for it, and reasons for caution."""

from histobench.classify.champkit import PAPER_TAGS
from histobench.classify.config import ClassifierConfig, make_config
from histobench.datasets.patches import PatchSet
from histobench.datasets.tasks import get_task
from histobench.training.presets import find_preset
from histobench.training.sources import is_weights_file, timm_tag

_PAPER_RECIPES = ("champkit", "champkit-code")
_FREE = {
    "model",
    "weights",
    "seed",
    "paper_split",
    "group_pattern",
    "group_column",
    "columns",
    "channels_last",
    "fused",
}
_PAPER_PX = 224


def published_figures(config: ClassifierConfig, patches: PatchSet) -> dict[str, float] | None:
    """The paper's AUROC and F1, only if the task, its split, the model and the whole recipe are the paper's."""
    architecture = config.model.partition(".")[0]
    if not (patches.task and patches.as_in_paper and config.recipe in _PAPER_RECIPES and architecture in PAPER_TAGS):
        return None
    task = get_task(patches.task)
    ours = config.identity() | ({"img_size": _PAPER_PX} if config.img_size == "model" else {})
    theirs = make_config(config.recipe, {}).identity()
    if list(patches.classes) != task.classes or any(
        ours[key] != theirs[key] for key in set(ours) - _FREE - {"positive", "mpp"}
    ):
        return None
    weights = config.weights
    if not is_weights_file(weights):
        if timm_tag(config.model, weights) != PAPER_TAGS[architecture]:
            return None
        weights = "none" if weights == "none" else "imagenet"
    figures = task.published[architecture].get(weights)
    return {"auroc": figures[0], "f1": figures[1]} if figures else None


def cautions(config: ClassifierConfig, patches: PatchSet) -> list[str]:
    preset = find_preset(config.model)
    if preset is None or config.weights == "none":
        return []
    found = [] if preset.tested else [f"The preset for {config.model} has not been tested against the real weights."]
    if preset.pretrained_on_tcga and patches.rows["id"].str.contains("TCGA-", case=False).any():
        found.append(f"{config.model} was pretrained on TCGA, and may have seen these test slides without labels.")
    return found
