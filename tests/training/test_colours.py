import numpy as np
import torch

from histobench.training.colours import jitter_scanner

PINK = torch.from_numpy(np.random.default_rng(0).integers((150, 40, 120), (240, 140, 220), (1, 16, 16, 3), np.uint8))


def test_a_strength_of_zero_changes_nothing():
    assert torch.allclose(jitter_scanner(PINK, np.random.default_rng(0), 0), PINK / 255, atol=1e-5)


def test_each_image_gets_colours_of_its_own_and_more_so_with_strength():
    weak, strong = (jitter_scanner(PINK.expand(64, -1, -1, -1), np.random.default_rng(0), s) for s in (0.2, 1))
    assert 0 < 3 * weak.mean(dim=(1, 2)).std(dim=0).max() < strong.mean(dim=(1, 2)).std(dim=0).max()
    assert strong.min() >= 0 and strong.max() <= 1


def test_glass_stays_bright():
    assert jitter_scanner(torch.ones(64, 8, 8, 3), np.random.default_rng(0)).mean(dim=(1, 2)).min() > 0.97
