import numpy as np
import pytest
import tifffile

from histobench.images.rgb import read_rgb
from histobench.images.slide import Slide

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
GREY = PIXELS[..., :1].repeat(3, axis=2)


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize(
    ("stored", "photometric", "expected"),
    [
        (255 - GREY[..., 0], "miniswhite", GREY),
        (65535 - GREY[..., 0].astype(np.uint16) * 257, "miniswhite", GREY),
        (PIXELS.astype(np.float32) / 255, "rgb", PIXELS),
    ],
    ids=["8 bits with 0 as white", "16 bits with 0 as white", "floats"],
)
def test_it_reads_as_the_picture_that_was_saved(stored, photometric, expected, tile, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=photometric, tile=tile)
    assert (np.asarray(read_rgb(tmp_path / "a.tif")) == expected).all()
    with Slide(tmp_path / "a.tif") as slide:
        assert (slide.region(0, 0, 96, 64) == expected).all()
