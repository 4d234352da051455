"""The baseline: timm's loader and a plain loop, with the settings of ChampKit's code. Nothing from histobench."""

import time
import warnings
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import timm
import torch
from sklearn.metrics import roc_auc_score
from timm.data import ImageDataset, create_loader, resolve_model_data_config
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import ModelEmaV3, random_seed
from torch import nn
from torch.utils.data import DataLoader

from comparisons.processes import Stopwatch

BATCH, WORKERS, SIZE = 84, 4, (3, 224, 224)
warnings.filterwarnings("ignore", "This DataLoader will create")  # four workers, however few the cores


def training_loader(data: Path, device: torch.device, *, workers: int = WORKERS, batch: int = BATCH) -> DataLoader:
    return create_loader(
        ImageDataset(str(data / "train")),
        SIZE,
        batch,
        is_training=True,
        auto_augment="rand-m9-mstd0.5",
        interpolation="random",
        re_prob=0.2,
        re_mode="pixel",
        num_workers=workers,
        persistent_workers=workers > 0,
        device=device,
    )


def build_model(device: torch.device, *, pretrained: bool) -> nn.Module:
    random_seed(42)
    return timm.create_model("resnet18", pretrained, num_classes=2, drop_rate=0.3, drop_path_rate=0.2).to(device)


def steps(model: nn.Module, loader: DataLoader, device: torch.device) -> Iterator[int]:
    """Train, and yield each batch's size. As in ChampKit, mixed precision is float16, and on CUDA only."""
    torch.backends.cudnn.benchmark = True
    on_gpu = device.type == "cuda"
    optimiser = create_optimizer_v2(model, "adamw", lr=1e-4, weight_decay=0.01, eps=1e-3)
    schedule, _ = create_scheduler_v2(optimiser, "cosine", 500, min_lr=1e-6, warmup_lr=1e-6, warmup_epochs=3)
    average, criterion = ModelEmaV3(model, decay=0.9999), LabelSmoothingCrossEntropy(0.1)
    scaler = torch.amp.GradScaler("cuda", enabled=on_gpu)
    for epoch in count():
        schedule.step(epoch)
        model.train()
        for images, labels in loader:
            with torch.autocast(device.type, torch.float16, enabled=on_gpu):
                loss = criterion(model(images), labels)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            average.update(model)
            yield len(labels)


def train(watch: Stopwatch, *, data: Path, device: str = "cpu", pretrained: bool = True, batch: int = BATCH) -> None:
    on = torch.device(device)
    for patches in steps(build_model(on, pretrained=pretrained), training_loader(data, on, batch=batch), on):
        watch.count(patches)


def load_on_one_core(watch: Stopwatch, *, data: Path) -> None:
    torch.set_num_threads(1)
    loader = training_loader(data, torch.device("cpu"), workers=0)
    while True:
        for _, labels in loader:
            watch.count(len(labels))


def validation_auroc(model: nn.Module, data: Path, device: torch.device) -> float:
    """Of the raw weights, which early in a run are far ahead of their average."""
    own = {key: value for key, value in resolve_model_data_config(model).items() if key != "input_size"}
    loader = create_loader(ImageDataset(str(data / "valid")), SIZE, BATCH, num_workers=WORKERS, device=device, **own)
    model.eval()
    with torch.no_grad():
        scores, labels = zip(*((model(images).softmax(1)[:, 1], labels) for images, labels in loader), strict=True)
    return float(roc_auc_score(torch.cat(labels).cpu(), torch.cat(scores).cpu()))


def train_until(data: Path, auroc: float, cap_s: float) -> tuple[float, float, float]:
    """Seconds, epochs and validation AUROC: after the first epoch that reaches `auroc`, or at the cap."""
    began, device = time.perf_counter(), torch.device("cpu")
    model, loader = build_model(device, pretrained=True), training_loader(data, device)
    for step, _ in enumerate(steps(model, loader, device), 1):
        if (seconds := time.perf_counter() - began) >= cap_s:
            return seconds, step / len(loader), validation_auroc(model, data, device)
        if step % len(loader) == 0 and (reached := validation_auroc(model, data, device)) >= auroc:
            return time.perf_counter() - began, step / len(loader), reached
