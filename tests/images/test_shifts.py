import numpy as np
import pytest

from histobench.images.shifts import SHIFTS, STAINS, blur, restain, zoom

NOISE = np.random.default_rng(0).integers(60, 200, (33, 48, 3), dtype=np.uint8)


@pytest.mark.parametrize("kind", SHIFTS)
def test_a_shift_keeps_the_size_and_grows_with_its_grade(kind):
    shift = SHIFTS[kind]
    found = [shift.apply(NOISE, amount) for amount in shift.amounts]
    assert all(one.shape == NOISE.shape and one.dtype == np.uint8 for one in found)
    gaps = [np.abs(one - NOISE.astype(int)).mean() for one in found]
    if len(gaps) == 4:
        assert gaps[0] > gaps[1] > 0 < gaps[2] < gaps[3]
        assert np.array_equal(shift.apply(NOISE, 1), NOISE)
    else:
        assert 0 < gaps[0] < gaps[1] < gaps[2]


def test_stain_scales_each_dye_alone():
    def stained(haematoxylin, eosin):
        return (256 * np.exp(-np.array([[[haematoxylin, eosin, 0]]]) @ STAINS) - 1).round().astype(np.uint8)

    assert np.abs(restain(stained(0.5, 0.7), 1.4).astype(int) - stained(0.7, 0.5)).max() <= 1


@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_zoom_magnifies_about_the_centre(factor):
    y, x = np.mgrid[:60, :80]
    disc = np.repeat(255 * (np.hypot(y - 29.5, x - 39.5) < 16)[..., None], 3, axis=2).astype(np.uint8)
    found = zoom(disc, factor)[..., 0] > 127
    assert found.sum() / (disc[..., 0] > 0).sum() == pytest.approx(factor**2, rel=0.03)
    assert (y[found].mean(), x[found].mean()) == pytest.approx((29.5, 39.5), abs=0.05)


def test_blur_does_not_mix_the_colours():
    flat = np.full((9, 9, 3), (200, 0, 90), dtype=np.uint8)
    assert np.array_equal(blur(flat, 2), flat)
