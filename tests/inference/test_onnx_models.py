import os
import sys
from pathlib import Path

import pytest
import torch

from histobench import RunFailed
from histobench.inference.onnx_models import INPUT, OnnxNetwork, write_onnx
from histobench.models.devices import explaining_memory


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_of_a_large_input_is_handed_back(tmp_path):
    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    small = torch.ones(2, dtype=torch.uint8)
    write_onnx(tmp_path / "m.onnx", Greedy(), small, {INPUT: {0: "n"}, "out": {0: "n"}})
    network = OnnxNetwork(tmp_path / "m.onnx")
    network(torch.ones(80, dtype=torch.uint8))  # 164 MB
    before = resident_mb()
    network.release_memory(small)
    assert before - resident_mb() > 100
    assert network(small)[0].unique().tolist() == [2]
