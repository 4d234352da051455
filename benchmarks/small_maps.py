"""What `models/small_maps.py` gains a training step of the default recipe: ResNet18, 32 patches, fused AdamW.

The variants take turns, and CPU time is counted, so that other work on the machine matters little.
"""

import argparse
import time

import numpy as np
import timm
import torch

from histobench.classify.config import make_config
from histobench.models.small_maps import speed_up_small_maps
from histobench.training import optimiser
from histobench.training.loop import training_dtype
from histobench.training.memory import owning_the_process, reusing_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--px", type=int, default=96)
parser.add_argument("--rounds", type=int, default=15)
options = parser.parse_args()
config = make_config("fast", {"lr": 1e-3})
dtype = training_dtype(config, torch.device("cpu"))
images = torch.rand(32, 3, options.px, options.px).contiguous(memory_format=torch.channels_last)


def stepper(small_maps):
    model = timm.create_model("resnet18", num_classes=2).to(memory_format=torch.channels_last)
    optimiser.freeze_early_stages(model, optimiser.FROZEN_STRIDE)
    if small_maps:
        speed_up_small_maps(model)
    adamw = optimiser.build_optimiser(model, config)

    def step():
        began = time.process_time()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = model(images).float().square().mean()
        loss.backward()
        adamw.step()
        adamw.zero_grad()
        return time.process_time() - began

    return step


steps = stepper(small_maps=True), stepper(small_maps=False)
with owning_the_process(), reusing_memory():
    seconds = np.array([[step() for step in steps] for _ in range(options.rounds + 2)])[2:]
low, middle, high = np.percentile(seconds[:, 1] / seconds[:, 0], [25, 50, 75])
print(f"Without it, a step takes {middle:.2f} times as long (quartiles {low:.2f} and {high:.2f}).")
