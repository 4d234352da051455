"""Decode any ordinary image file to 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from histobench.errors import InputError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".jp2", ".ppm"})
MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000", "PPM")


def is_image_name(name: str) -> bool:
    """Hidden files, such as the `._a.png` that macOS leaves, are not images."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparent pixels become white, and 16-bit values are scaled to 8 bits."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float64)
        top = 1 if image.mode == "F" else 65535
        if not ((values >= 0) & (values <= top)).all():
            raise ValueError(f"its values are outside 0 to {top}, so their scale is unknown")
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)
    if image.has_transparency_data and not opaque:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} px is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: damaged, or not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def size_of(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size


def read_rgb(path: Path) -> Image.Image:
    """Decode the whole file, so that a truncated one is an error here and not later."""
    with _opened(path) as image:
        return to_rgb(image)
