import numpy as np
import pytest
import tifffile
from PIL import Image

from histobench import InputError
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue

PIXELS = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)


@pytest.fixture(params=["png", "tiled", "mapped", "lzw"])
def file(request, tmp_path, monkeypatch):
    if request.param == "png":
        Image.fromarray(PIXELS).save(tmp_path / "a.png")
        return tmp_path / "a.png"
    monkeypatch.setattr("histobench.images.levels.MAX_PIXELS", 1000)
    options = {"tiled": {"tile": (128, 128)}, "mapped": {}, "lzw": {"compression": "lzw", "rowsperstrip": 7}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="rgb", **options[request.param])
    return tmp_path / "a.tif"


@pytest.mark.parametrize(("x", "y"), [(30, 41), (-20, -10), (370, 280), (-150, 0)])
def test_every_kind_of_file_gives_its_pixels_and_white_beyond(file, x, y):
    padded = np.pad(PIXELS, ((200, 200), (200, 200), (0, 0)), constant_values=255)
    with Slide(file) as slide:
        assert (slide.width, slide.height, slide.mpp) == (400, 300, None)
        assert np.array_equal(slide.region(x, y, 90, 60), padded[y + 200 : y + 260, x + 200 : x + 290])


@pytest.mark.parametrize("downsample", [0.6, 2, 2.2026])
def test_regions_read_in_parts_equal_one_resize(file, downsample, monkeypatch):
    monkeypatch.setattr("histobench.images.slide._MAX_READ_PIXELS", 900)
    box = (20, 30, 20 + 100 * downsample, 30 + 70 * downsample)
    expected = np.asarray(Image.fromarray(PIXELS).resize((100, 70), Image.Resampling.BICUBIC, box), dtype=int)
    assert np.abs(Slide(file).region(20, 30, 100, 70, downsample) - expected).max() <= 2


@pytest.mark.parametrize("mpp", [0.5, 1.2])
def test_a_pyramid_is_resampled_to_the_mpp_asked_for(tmp_path, mpp):
    level_0 = np.full((1024, 1024, 3), 255, np.uint8)
    level_0[600:680, 400:480] = 0
    with tifffile.TiffWriter(tmp_path / "s.tif") as writer:
        for step in (1, 4):
            per_cm = 1e4 / (0.228 * step)
            options = {"resolution": (per_cm, per_cm), "resolutionunit": "centimeter", "subfiletype": int(step > 1)}
            writer.write(level_0[::step, ::step], tile=(128, 128), photometric="rgb", **options)
    slide = Slide(tmp_path / "s.tif")
    downsample = slide.downsample_for(mpp)
    assert downsample == pytest.approx(mpp / 0.228, rel=1e-4)
    dark = np.argwhere(slide.region(301, 502, 100, 100, downsample)[..., 0] < 128)
    assert (dark.mean(axis=0) + 0.5) * downsample + (502, 301) == pytest.approx((640, 440), abs=downsample / 2)


def test_real_slides(real_data):
    with Slide(real_data / "slides/cmu-1-small-region.svs") as slide:
        tissue = find_tissue(slide)
        assert (slide.width, slide.height, slide.mpp) == (2220, 2967, 0.499)
        assert tissue.touches(1000, 1400, 100, 100) and not tissue.touches(1900, 100, 100, 100)
    untagged = next((real_data / "slides").glob("tcga*"))
    with pytest.raises(InputError, match="--mpp"):
        Slide(untagged).downsample_for(0.5)
    assert Slide(untagged, mpp=0.25).downsample_for(0.5) == 2


def test_a_damaged_slide_is_called_damaged(real_data, tmp_path):
    (tmp_path / "cut.svs").write_bytes((real_data / "slides/cmu-1-small-region.svs").read_bytes()[:500_000])
    with pytest.raises(InputError, match="damaged"):
        find_tissue(Slide(tmp_path / "cut.svs"))
