import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from histobench.models.preprocessing import Preprocessing
from histobench.models.small_maps import speed_up_small_maps
from histobench.training.augment import VIEWS, draw_views, jitter_stains, orient, orient_each, warp

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(256, size=(16, 5, 5, 3), dtype=np.uint8))


def test_the_first_four_views_are_the_quarter_turns_and_all_eight_differ():
    views = [orient(IMAGES, view).numpy().tobytes() for view in VIEWS]
    assert set(views[:4]) == {np.rot90(IMAGES.numpy(), turns, (1, 2)).tobytes() for turns in range(4)}
    assert len(set(views)) == 8


@given(st.lists(st.integers(0, 7), min_size=16, max_size=16))
def test_each_sample_gets_its_own_view(views):
    expected = torch.cat([orient(IMAGES[i : i + 1], view) for i, view in enumerate(views)])
    assert torch.equal(orient_each(IMAGES, np.array(views)), expected)


def test_flips_and_turns_reach_every_view_equally():
    counts = np.bincount(draw_views(np.random.default_rng(0), 8000, hflip=0.5, vflip=0.5, turns=True))
    assert counts == pytest.approx([1000] * 8, rel=0.1)


def test_warping_moves_a_spot_within_the_angle_the_zoom_and_the_distance_that_are_asked_for():
    y, x = np.mgrid[:64, :64] - 31.5
    spot = torch.tensor(np.exp(-((x - 12) ** 2 + y**2) / 8), dtype=torch.float32)[None, :, :, None].repeat(200, 1, 1, 3)

    def places(**amounts):
        moved = warp(spot, np.random.default_rng(0), **amounts)[..., 0].numpy()
        return (moved * (x + 1j * y)).sum(axis=(1, 2)) / moved.sum(axis=(1, 2))

    def span(values):
        return values.min(), values.max()

    assert torch.allclose(warp(spot, np.random.default_rng(0)), spot, atol=1e-5)
    assert span(np.angle(places(degrees=30), deg=True)) == pytest.approx((-30, 30), abs=1)
    assert span(abs(places(degrees=30))) == pytest.approx((12, 12), abs=0.05)
    assert span(places(zoom=(1, 1.5)).real) == pytest.approx((12, 18), abs=0.2)
    assert span(places(translate=0.1).imag) == pytest.approx((-6.4, 6.4), abs=0.3)


def test_stain_jitter_is_per_sample_and_nothing_at_zero():
    rng = np.random.default_rng(0)
    assert torch.allclose(jitter_stains(IMAGES, rng, scale=0, shift=0), IMAGES / 255, atol=1e-5)
    assert len(jitter_stains(IMAGES[[0] * 6], rng, scale=0.2, shift=0.05).unique(dim=0)) == 6


def test_stain_jitter_is_unmixing_scaling_shifting_and_mixing():
    images, rng = IMAGES[:, :3], np.random.default_rng(0)
    scales, shifts = np.exp(rng.uniform(-0.3, 0.3, (16, 1, 1, 3))), rng.uniform(-0.1, 0.1, (16, 1, 1, 3))
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    amounts = -np.log((images.numpy() + 1.0) / 256) @ np.linalg.inv(stains)
    expected = ((256 * np.exp(-(amounts * scales + shifts) @ stains) - 1) / 255).clip(0, 1)
    jittered = jitter_stains(images, np.random.default_rng(0), scale=0.3, shift=0.1)
    np.testing.assert_allclose(jittered, expected, atol=1e-5)


def test_scaling_stains_leaves_glass_white():
    white = torch.full((4, 2, 2, 3), 255, dtype=torch.uint8)
    assert jitter_stains(white, np.random.default_rng(0), scale=0.5, shift=0).min() > 0.999


@pytest.mark.parametrize("view", [0, 5])
def test_normalising_is_the_plain_formula_and_leaves_its_input_alone(view):
    mean, std, images = (0.7, 0.5, 0.6), (0.2, 0.3, 0.1), orient(IMAGES[:, :3], view)
    normalise, floats = Preprocessing(5, 1, "squash", "bicubic", mean, std).normalise, images / 255
    expected = ((floats - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
    assert torch.equal(normalise(images), expected) and torch.equal(normalise(floats), expected)
    assert torch.equal(floats, images / 255)


@pytest.mark.parametrize("side", [32, 75, 96])
def test_small_map_convolutions_give_the_same_outputs_and_gradients(side):
    torch.manual_seed(0)
    model, images, results = timm.create_model("test_resnet").double(), torch.randn(3, 3, side, side).double(), []
    for _ in range(2):
        output = model(images)
        results.append([output, *torch.autograd.grad(output.square().sum(), list(model.parameters()))])
        speed_up_small_maps(model.to(memory_format=torch.channels_last))
    torch.testing.assert_close(*results)
