"""Is this histopathology model really better, and can the labels that say so be trusted?

The public names are imported on first use, so that scoring and label work never load PyTorch.
"""

import os
from importlib import import_module
from typing import Any

from histobench._version import __version__

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_PUBLIC = {
    "CheckFailed": "errors",
    "Estimate": "stats.intervals",
    "HistobenchError": "errors",
    "InputError": "errors",
    "RunFailed": "errors",
    "audit_data": "datasets.audit",
    "clear_cache": "files.cache_contents",
    "list_cache": "files.cache_contents",
    "compare": "runs.comparison",
    "detect_cells": "detect.predict",
    "run_study": "study.train",
    "train_detector": "detect.train",
    "evaluate": "classify.evaluate",
    "export_model": "export.convert",
    "predict": "classify.predict",
    "list_tasks": "datasets.tasks",
    "plan_sweep": "sweep.spec",
    "prepare_task": "datasets.prepare",
    "run_demo": "demo.examples",
    "run_sweep": "sweep.train",
    "score": "runs.scoring",
    "split_data": "datasets.split",
    "stitch_tiles": "images.stitching.stitch",
    "train": "classify.train",
    "write_report": "stored",
    "LabelSet": "labels.model",
    "compare_labels": "labels.comparison",
    "compare_label_sets": "labels.overlap",
    "count_cells": "labels.counting",
    "crop_cells": "labels.crops",
    "find_suspects": "classify.suspects",
    "find_consensus": "labels.consensus",
    "model_among_readers": "runs.among_readers",
    "write_consensus": "labels.consensus",
    "read_labels": "labels.reading",
    "reader_agreement": "labels.agreement",
    "score_detections": "labels.cross_table",
    "summarise_labels": "labels.summary",
    "write_label_report": "report.labels",
    "write_labels": "labels.writing",
    "add_reader": "review.people",
    "correct_cell": "review.reopening",
    "describe_review": "review.instructions",
    "drop_reader": "review.people",
    "reopen_review": "review.reopening",
    "export_review": "review.export",
    "init_review": "review.create",
    "propose_cells": "review.propose",
    "review_status": "review.status",
    "revoke_link": "review.access",
    "serve_review": "review.serve",
}

__all__ = ["__version__"]
__all__ += _PUBLIC


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'histobench' has no attribute {name!r}")
    return getattr(import_module(f"histobench.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
