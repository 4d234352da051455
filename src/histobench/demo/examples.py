"""The demo: a small sweep that needs no dataset and no download."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histobench.classify.train import train
from histobench.cohort.splits import UNSPLIT
from histobench.datasets.load import load_patches
from histobench.datasets.split import split_data
from histobench.demo import synthetic
from histobench.demo.review import make_review_demo
from histobench.demo.synthetic_cells import write_cell_images
from histobench.errors import InputError
from histobench.files.documents import write_yaml
from histobench.leaderboard.entries import refuse_other_files
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.study.result import StudyResult
from histobench.study.train import run_study
from histobench.sweep.train import SweepResult, run_sweep

_SMALL_MODEL: dict[str, Any] = {"model": "resnet10t", "model_args": {"channels": [24, 32, 48, 64]}}
SMALL_DETECTOR: dict[str, Any] = _SMALL_MODEL | {"weights": "none", "model_mpp": "native", "deepest_stride": 8}
SMALL_DETECTOR |= {"head_channels": 24, "box_px": 24, "anchors_px": [24], "crop_px": 32, "jitter_px": 8}
SMALL_DETECTOR |= {"epochs": 2, "crops_per_epoch": 960, "lr": 5e-3, "test_views": 1}
SMALL_DETECTOR |= {"scanner_jitter": 0, "shrink": 0, "stretch": 0}  # a run so short cannot learn to ignore them
SMALL_DETECTOR |= {"second_stage": False, "views_above": 0}  # on images so small and plain, neither gains anything
_OWN_TRAINING_PATCHES = 600
_TASK = "synthetic-tumour"
_SEEDS = [0, 1, 2, 3]  # two say so little of how seeds differ that even a poor model cannot be told from the best


@dataclass(frozen=True)
class DemoResult(SweepResult, keys="**report runs study project"):
    """The sweep's result, and without the user's own data also a detection study and a labelling project."""

    study: StudyResult | None = None
    project: Path | None = None


def run_demo(
    out: str | Path = "histobench-demo", *, data: str | Path | None = None, group_pattern: str | None = None
) -> DemoResult:
    """Pretrain a small ResNet on synthetic patches, then compare it with one from random weights.

    Args:
        out: The folder for the data, the runs and the reports.
        data: Your own patches to compare on, which are split first if need be. By default, synthetic ones.
        group_pattern: A regular expression that finds the patient in a patch's path.

    Example:
        >>> run_demo("demo").report.page.name  # doctest: +SKIP
        'report.html'
    """
    root = Path(out).absolute()
    refuse_other_files(root)
    if data is None:
        if group_pattern:
            raise InputError("--group-pattern goes with --data.")
        log.info("Drawing synthetic patches. The training is real, but the scores say nothing about real tissue.")
        for seed, (name, task) in enumerate(synthetic.TASKS.items(), 1):  # the others are there to try commands on
            synthetic.write_task(task, root / "data" / name, seed)
        about = {
            "datasets": [f"data/{_TASK}"],
            "group_pattern": synthetic.GROUP_PATTERN,
            "seeds": _SEEDS,
            "epochs": 4,
        }
    else:
        about = _own_data(data, group_pattern, root)
    pretrained = _pretrain(root)
    probed = ("random weights, probed", "none") if data is None else ("pretrained, probed", pretrained)
    spec = about | {"img_size": synthetic.PATCH_PX, "test_views": 1}
    spec["model_args"] = _SMALL_MODEL["model_args"]
    spec["models"] = [
        {"name": name, "model": _SMALL_MODEL["model"], "weights": weights, "recipe": recipe}
        for name, weights, recipe in (
            ("from scratch", "none", "fast"),
            ("pretrained, fine-tuned", pretrained, "fast"),
            (*probed, "probe"),
        )
    ]
    write_yaml(root / "demo.yaml", spec)
    log.info(f"The sweep is {root / 'demo.yaml'}, which you can copy and change.")
    sweep = run_sweep(root / "demo.yaml", out)
    if data is not None:
        return DemoResult(sweep.runs, sweep.report)
    return DemoResult(sweep.runs, sweep.report, _study(Path(out)), make_review_demo(Path(out) / "review"))


def _study(root: Path) -> StudyResult:
    log.info("A detection study on synthetic images: whole labels against hasty ones.")
    cells = root / "data" / "synthetic-cells"
    write_cell_images(cells)
    labels = [cells / "labels.csv", cells / "hasty-labels.csv"]
    return run_study(cells / "images.csv", labels, root / "study", folds=2, **SMALL_DETECTOR)


def _pretrain(root: Path) -> str:
    log.info("Pretraining a small ResNet on synthetic patches, in place of a download.")
    data, run = root / "data" / "synthetic-pretraining", RunFolder(root / "pretraining")
    synthetic.write_task(synthetic.PRETRAINING, data, seed=0)
    settings: dict[str, Any] = {"epochs": 4, "lr": 4e-3, "test_views": 1, "group_pattern": synthetic.GROUP_PATTERN}
    train(data, run.path, weights="none", **_SMALL_MODEL, **settings)
    return run.weights_file.relative_to(root).as_posix()


def _own_data(data: str | Path, group_pattern: str | None, root: Path) -> dict[str, Any]:
    patches = load_patches(data, group_pattern=group_pattern)
    name, source = patches.task or patches.source.stem, patches.task or str(patches.source)
    if patches.splits == [UNSPLIT]:
        table = root / "data" / f"{name}-split.csv"
        table.unlink(missing_ok=True)  # the seeded split comes out the same unless the data changed
        split_data(data, table, group_pattern=group_pattern)
        log.info(f"{data} is not split, so a split was written to {table}.")
        patches, source, group_pattern = load_patches(table), str(table), None
    share = min(1.0, _OWN_TRAINING_PATCHES / max(1, len(patches.indices("train"))))
    log.info(
        f"To be quick, the demo trains on {share:.0%} of the training patches, at {synthetic.PATCH_PX} px. "
        f"For a real result: histobench train {source} --out RUN"
    )
    return {
        "datasets": [{"name": name, "data": source}],
        "group_pattern": group_pattern,
        "label_fraction": share,
        "seeds": _SEEDS[:2],
        "epochs": 6,
    }
