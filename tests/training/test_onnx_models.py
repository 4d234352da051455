import pytest
import torch

from histobench import RunFailed
from histobench.training.devices import explaining_memory
from histobench.training.onnx_models import INPUT, OnnxNetwork, write_onnx


class Greedy(torch.nn.Module):
    def forward(self, pixels):
        n = pixels.shape[0]
        return (pixels.float().sum().expand(n, n, n, n),)


def test_onnx_runtime_running_out_of_memory_says_what_to_change(tmp_path):
    write_onnx(tmp_path / "m.onnx", Greedy(), torch.ones(2, dtype=torch.uint8), {INPUT: {0: "n"}, "out": {0: "n"}})
    network = OnnxNetwork(tmp_path / "m.onnx")
    assert network(torch.ones(3, dtype=torch.uint8))[0].shape == (3, 3, 3, 3)
    with pytest.raises(RunFailed, match=r"Out of memory\. Use less"), explaining_memory("Use less."):
        network(torch.ones(2**14, dtype=torch.uint8))  # more bytes than any processor can address
