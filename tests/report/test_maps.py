import numpy as np
from PIL import Image

from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.report.maps import thumbnail_of


def test_a_small_image_is_shown_with_its_own_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(100, 150, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "small.png")
    with Slide(tmp_path / "small.png") as slide:
        tissue = find_tissue(slide)
        thumbnail = np.asarray(thumbnail_of(slide, tissue))
    assert thumbnail.shape[:2] == tuple(8 * side for side in tissue.mask.shape)
    assert (thumbnail[:100, :150] == pixels).all()
