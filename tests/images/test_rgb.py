import numpy as np
import pytest
from PIL import Image

from histobench import InputError
from histobench.images.patch import read_patch


def palette(**info):
    image = Image.new("P", (4, 4))
    image.putpalette([10, 20, 30])
    image.info |= info
    return image


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (4, 4), 77), "a.png", (77, 77, 77)),
        (palette(), "a.png", (10, 20, 30)),
        (palette(transparency=0), "a.png", (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (9, 8, 7, 255)), "a.tif", (9, 8, 7)),
        (Image.new("LA", (4, 4), (0, 128)), "a.png", (127, 127, 127)),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), "a.png", (100, 100, 100)),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), "a.tif", (100, 100, 100)),
    ],
)
def test_every_mode_gives_the_right_rgb(tmp_path, image, name, expected):
    image.save(tmp_path / name)
    assert np.array_equal(read_patch(str(tmp_path / name)), np.full((4, 4, 3), expected))


def test_a_row_of_a_stack(tmp_path):
    stack = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    np.save(tmp_path / "s.npy", stack)
    assert np.array_equal(read_patch(f"{tmp_path}/s.npy#2"), stack[2])
    with pytest.raises(InputError, match=r"s\.npy#3"):
        read_patch(f"{tmp_path}/s.npy#3")
