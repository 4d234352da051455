import onnx
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from histobench.inference import engine, winograd
from histobench.inference.engine import trial_images
from histobench.inference.onnx_models import INPUT


@given(side=st.integers(1, 17), other=st.integers(1, 2), n=st.integers(1, 3), bias=st.booleans())
def test_it_gives_pytorchs_convolution(side, other, n, bias):
    torch.manual_seed(side)
    layer, maps = nn.Conv2d(96, 128, 3, padding=1, bias=bias), torch.randn(n, 96, side * other, side)
    with torch.no_grad():
        expected = layer(maps)
        with winograd.fewer_multiplications(layer):
            found = layer(maps)
        assert torch.equal(layer(maps), expected)
    assert found.is_contiguous() and torch.allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"padding": 0}]
)
def test_other_convolutions_are_left_alone(options):
    layer, maps = nn.Conv2d(128, 128, 3, **{"padding": 1} | options), torch.randn(2, 128, 6, 6)
    with torch.no_grad():
        expected = layer(maps)
        with winograd.fewer_multiplications(layer):
            assert torch.equal(layer(maps), expected)


class Pretrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = timm.create_model("resnet18.a1_in1k", pretrained=True)

    def forward(self, pixels):
        return (self.network(pixels.permute(0, 3, 1, 2) / 58 - 2).softmax(dim=1),)


def test_a_trained_network_keeps_its_probabilities(monkeypatch):
    operators, opened = [], engine.OnnxNetwork

    def noting(path, callers):
        operators.extend(node.op_type for node in onnx.load(path).graph.node)
        return opened(path, callers)

    monkeypatch.setattr(engine, "OnnxNetwork", noting)
    network, patches = Pretrained().eval(), trial_images(7, 96, 96)
    quick = engine.converted(network, "onnx", (patches[:2], patches[:3]), {INPUT: {0: "n"}, "out": {0: "n"}})
    assert operators.count("Conv") == 20 - 9
    with torch.no_grad():
        assert torch.allclose(quick(patches)[0], network(patches)[0], rtol=0, atol=1e-5)
