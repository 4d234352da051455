import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue, tissue_in

GROUNDS = {"black": (0, 0, 0), "grey": (200, 200, 200), "tinted": (225, 215, 212), "yellow": (240, 230, 190)}
# What the rule for white glass alone gives, in level-0 pixels.
REAL_AREAS = {"cmu-1-small-region.svs": 2_528_064, "tcga-cr-7395-01a-01-ts1.svs": 10_054_720}


def noisy(colour, side, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal((side, side, 3), np.float32) * sigma
    return (noise + colour).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("ground", [(255, 255, 255), (120, 120, 125), *GROUNDS.values()])
def test_a_square_of_tissue_has_its_area_on_any_ground(ground, write_pyramid, tmp_path):
    pixels = np.tile(noisy(ground, 512, 3), (6, 6, 1))
    pixels[1024:1536, 1024:1536] = noisy((190, 120, 170), 512, 20)
    with Slide(write_pyramid(tmp_path / "s.tif", pixels, 0.5)) as slide:
        assert find_tissue(slide).area_px * 0.5e-3**2 == pytest.approx(0.0655, rel=0.01)


@pytest.mark.parametrize("padding", [0, 255])
def test_grey_glass_within_what_was_never_scanned(padding):
    pixels = np.full((1603, 1603, 3), padding, np.uint8)
    pixels[203:1403, 203:1403] = noisy((190, 190, 196), 1200, 2)
    pixels[600:1000, 600:1000] = noisy((190, 120, 170), 400, 20)
    assert tissue_in(pixels).area_px == pytest.approx(400**2, rel=0.01)


def test_glass_that_darkens_towards_the_corners_is_glass():
    distance = np.hypot(*np.mgrid[-1:1:1200j, -1:1:1200j])
    pixels = np.repeat((225 - 30 * distance**2)[..., None], 3, axis=2).astype(np.uint8)
    pixels[400:800, 400:800] = noisy((190, 120, 170), 400, 20)
    assert tissue_in(pixels).area_px == pytest.approx(400**2, rel=0.01)


def test_pale_tissue_that_is_flat_only_from_afar_stays_tissue(write_pyramid, tmp_path, monkeypatch):
    """As a faint counterstain is in the thumbnail of a large slide."""
    monkeypatch.setattr("histobench.images.tissue._LONGEST_SIDE_PX", 32)
    pixels = np.full((2048, 2048, 3), (215, 215, 232), np.uint8)
    nuclei = np.arange(2048) % 32 < 10
    pixels[np.ix_(nuclei, nuclei)] = (150, 155, 195)
    with Slide(write_pyramid(tmp_path / "s.tif", pixels, 0.5)) as slide:
        assert find_tissue(slide).mask.all()


def test_frames_that_are_all_tissue_stay_so(real_data):
    for file in sorted((real_data / "mitos14/images").iterdir())[::8]:
        tissue = find_tissue(Slide(file))
        darkest, brightest = tissue.thumbnail.min(axis=2), tissue.thumbnail.max(axis=2)
        on_white = ndimage.binary_dilation((brightest - darkest > 10) | (darkest < 205), iterations=2)
        assert np.array_equal(tissue.mask, on_white), file.name


def test_the_pinkish_glass_of_a_real_frame_is_no_tissue(real_data):
    tissue = find_tissue(Slide(real_data / "mitos14/images/H11_00Bb.jpg"))
    assert not tissue.touches(20, 1000, 100, 300) and tissue.mask.mean() == pytest.approx(0.76, abs=0.02)


@pytest.fixture(scope="module", params=REAL_AREAS)
def real(request, real_data):
    with Slide(real_data / "slides" / request.param) as slide:
        assert find_tissue(slide).area_px == pytest.approx(REAL_AREAS[request.param], rel=0.001)
        image = Image.fromarray(slide.region(0, 0, slide.width, slide.height))
    red, green, blue = (np.asarray(band) for band in image.split())
    darkest, brightest = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    return image, Image.fromarray((darkest > 220) & (brightest - darkest <= 10)), REAL_AREAS[request.param]


@pytest.mark.parametrize("ground", GROUNDS)
def test_a_real_slide_keeps_its_area_when_its_glass_is_painted(real, ground):
    image, glass, area_px = real
    painted = Image.composite(Image.new("RGB", image.size, GROUNDS[ground]), image, glass)
    assert tissue_in(np.asarray(painted)).area_px == pytest.approx(area_px, rel=0.05)


@pytest.mark.parametrize("lamp", ["grey", "tinted", "yellow"])
def test_a_real_slide_keeps_its_area_under_another_lamp(real, lamp):
    image, _, area_px = real
    lit = image.point([value * top // 255 for top in GROUNDS[lamp] for value in range(256)])
    assert tissue_in(np.asarray(lit)).area_px == pytest.approx(area_px, rel=0.05)
