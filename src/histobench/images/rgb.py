"""Decode any ordinary image file to 8-bit RGB, turned as a viewer shows it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from histobench.errors import InputError
from histobench.images.tiff import TIFF_SUFFIXES, Tiff
from histobench.progress import log

IMAGE_SUFFIXES = TIFF_SUFFIXES | {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".jp2", ".ppm"}
MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000", "PPM")
_DIM_16_BIT = 2**14  # a brightfield image whose brightest value is below this came from a camera of fewer bits
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_name(name: str) -> bool:
    """Whether a name has an image's extension. Hidden files, such as the `._a.png` that macOS leaves, do not count."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def why_not_read(path: Path) -> str | None:
    """Return advice for a slide in MRXS, DICOM, CZI or VSI that cannot be opened, and None for other formats.

    Several such files hold a preview, which must not be mistaken for the slide.
    """
    suffix = path.suffix.lower()
    if suffix == ".mrxs":
        return f"Its pixels are in the folder {path.with_suffix('')}, which must lie beside it, whole."
    if suffix == ".dcm":
        return "Of DICOM, only whole-slide images are read, with all the files of a slide in one folder."
    if suffix in (".czi", ".vsi"):
        which = "CZI files in JPEG XR, and those of fluorescence," if suffix == ".czi" else "VSI files"
        return (
            f"{which} are not read. Convert it to OME-TIFF, in QuPath with File, Export images, OME TIFF, or with "
            f"`bioformats2raw {path.name} scratch.zarr` and `raw2ometiff --rgb scratch.zarr {path.stem}.ome.tif`."
        )
    return None


@lru_cache(maxsize=1024)
def _warned(folder: Path, note: str) -> list[Path]:
    return []


def warn_once(path: Path, note: str) -> None:
    """Log a warning once for each folder, so that a million patches with the same fault give one line."""
    earlier = _warned(path.absolute().parent, note)
    if not earlier:
        earlier.append(path)
        log.warning(f"{path}: {note} Other files in its folder get no such warning.")


def brightest_possible(values: NDArray, stated: int | None) -> tuple[float, list[str]]:
    """Return the pixel value that means white, and notes. `stated` is the file's own, used if the values fit it."""
    if values.dtype == np.uint8 or values.dtype.kind == "f":
        return (255 if values.dtype == np.uint8 else 1), []
    brightest = int(values.max())
    if stated and brightest <= stated:
        return stated, []
    dim = (
        "It does not say how many of its 16 bits are used, and its values are low, as from a camera of 10 to 14 bits. "
        "They are scaled from 65535, so the image is dark. Save it with 8 bits, or with its bit depth."
    )
    return 65535, [dim] if 0 < brightest < _DIM_16_BIT else []


def from_values(values: NDArray, top: float) -> Image.Image:
    """Convert an array of shape (rows, columns, 1 to 4 channels), with values from 0 to `top`, to an RGB image."""
    if values.shape[2] > 4:
        raise ValueError(f"it has {values.shape[2]} channels, and only grey or red, green and blue are read")
    if values.dtype != np.uint8:
        limit = 1 if top == 1 else 65535
        if not ((values >= 0) & (values <= limit)).all():
            raise ValueError(f"its values are outside 0 to {limit}, so their scale is unknown")
        if top == 65535 and values.shape[2] > 1:
            values = values >> 8  # as Pillow reads them
        else:
            values = np.rint(np.minimum(values, top, dtype=np.float32) * np.float32(255 / top))
    values = values.astype(np.uint8, copy=False)
    return to_rgb(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values))


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to 8-bit RGB. Transparent pixels become white, and 16-bit values are scaled to 8 bits."""
    if image.mode.startswith("I") or image.mode == "F":
        return from_values(np.asarray(image)[..., None], 1 if image.mode == "F" else 65535)
    opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)
    if image.has_transparency_data and not opaque:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} px is over the limit of {MAX_PIXELS:,} pixels")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image | Tiff]:
    if advice := why_not_read(path):
        raise InputError(f"{path} is not an ordinary image. {advice}")
    try:
        if path.suffix.lower() in TIFF_SUFFIXES and (tiff := tiff_in(path)):
            for note in tiff.notes:
                warn_once(path, note)
            if not tiff.is_ordinary:
                _check_size(*tiff.size)
                yield tiff
                return
        with Image.open(path, formats=_FORMATS) as image:
            _check_size(*image.size)
            yield image
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: damaged, or not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels") from error
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, imagecodecs.PngError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def tiff_in(path: Path) -> Tiff | None:
    """Open a file as a TIFF if its first bytes say that it is one, whatever its name. Otherwise return None."""
    with path.open("rb") as file:
        return Tiff(path) if file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") else None


def _orientation(image: Image.Image | Tiff) -> int:
    """Return the EXIF orientation that is still to be applied. Pillow applies that of a TIFF by itself."""
    if isinstance(image, Tiff):
        return image.orientation
    if "exif" in image.info:
        with suppress(SyntaxError, struct.error):  # damaged EXIF data does not spoil the pixels
            exif = Image.Exif()
            exif.load(image.info["exif"])
            return exif.get(ExifTags.Base.Orientation, 1)
    return 1


def _png_top(path: Path) -> int | None:
    """Return the largest possible value of a PNG, if its sBIT chunk, which comes before the pixels, states one."""
    with path.open("rb") as file:
        start = file.read(1024**2).partition(b"IDAT")[0]
    bits = start.partition(b"sBIT")[2][:1]
    return 2 ** bits[0] - 1 if bits and 8 <= bits[0] < 16 else None


def size_of(path: Path) -> tuple[int, int]:
    """The width and height of what `read_rgb` gives. Only the header is read."""
    with _opened(path) as image:
        width, height = image.size
        turn = _orientation(image)
    if turn in _TURNS:
        warn_once(
            path,
            "It is turned by its EXIF orientation, as a browser shows it. Points from a program that ignores the "
            "orientation do not lie on their cells: for those, remove the tag from the file.",
        )
    return (height, width) if turn in (5, 6, 7, 8) else (width, height)


def is_on_its_side(path: Path) -> bool:
    """Whether an EXIF orientation swaps the width and the height."""
    with _opened(path) as image:
        return _orientation(image) in (5, 6, 7, 8)


def read_rgb(path: Path, *, turned: bool = True) -> Image.Image:
    """Decode the whole file, so that a truncated one is an error here and not later.

    Without `turned`, an EXIF orientation is ignored.
    """
    with _opened(path) as image:
        turn = _TURNS.get(_orientation(image)) if turned else None
        if isinstance(image, Tiff):
            rgb = _scaled(path, image.read(0, 0, 0, *image.size), image.stated_top)
        elif isinstance(image, PngImageFile) and ";16" in str(image.tile):  # Pillow keeps only colours' high bytes
            rgb = _scaled(path, np.atleast_3d(imagecodecs.png_decode(path.read_bytes())), _png_top(path))
        else:
            rgb = to_rgb(image)
    return rgb if turn is None else rgb.transpose(turn)


def _scaled(path: Path, values: NDArray, stated_top: int | None) -> Image.Image:
    top, notes = brightest_possible(values[..., : 3 if values.shape[2] > 2 else 1], stated_top)
    for note in notes:
        warn_once(path, note)
    return from_values(values, top)
