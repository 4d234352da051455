import copy

import pytest
import timm
import torch

from histobench.training.config import LoopConfig
from histobench.training.optimiser import build_optimiser


@pytest.mark.parametrize("opt", ["adamw", "adam", "sgd"])
def test_a_fused_step_on_channels_last_weights_is_the_plain_step(opt):
    torch.manual_seed(0)
    plain, images = timm.create_model("test_resnet").double(), torch.randn(4, 3, 32, 32).double()
    plain.conv1[0].requires_grad_(False)
    fused, states = copy.deepcopy(plain).to(memory_format=torch.channels_last), []
    strides = [parameter.stride() for parameter in fused.parameters()]
    for model in (plain, fused):
        config = LoopConfig(recipe="any", opt=opt, lr=0.01, opt_eps=1e-3, weight_decay=0.05, fused=model is fused)
        optimiser = build_optimiser(model, config)
        for _ in range(3):
            optimiser.zero_grad()
            model(images).square().mean().backward()
            optimiser.step()
        states.append((model.state_dict(), optimiser.state_dict()["state"]))
    torch.testing.assert_close(*states)
    assert [parameter.stride() for parameter in fused.parameters()] == strides
