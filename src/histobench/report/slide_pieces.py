"""The pixels that a slide's page holds. A slide has gigabytes and a page a few megabytes, so they go where they count.

From coarse to sharp there are the overview, all the tissue, the hot spot, and close-ups of single cells or patches.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from PIL import Image

from histobench.images.ahead import read_ahead
from histobench.images.slide import Slide
from histobench.images.tissue import Tissue
from histobench.report.page import picture_uri

Box = tuple[float, float, float, float]
"""The left, top, width and height of a part of a slide, in level-0 pixels."""

_PIECE_PX = 512
_MOST_PIXELS = 9_500_000  # of the tissue, and of the hot spot: enough for 2.37 mm2 at 20x
_QUALITY, _LOWEST_QUALITY = 75, 55
_WORTH_IT = 1.3  # how much sharper than what lies below it a layer has to be
_MARKUP_BYTES = 300
_OVERVIEW_SHARE, _CLOSE_UP_SHARE = 0.15, 0.2
_HOT_SPOT_SHARE = 0.8  # of what those leave


@dataclass(frozen=True)
class Piece:
    """A picture of a part of the slide. `width` is in the picture's own pixels."""

    box: Box
    width: int
    uri: str

    @property
    def downsample(self) -> float:
        return self.box[2] / self.width


@dataclass(frozen=True)
class Pieces:
    """`close_ups` are of the first of the boxes that were asked for, as many as there was room for."""

    overview: Piece
    sharper: list[Piece]
    close_ups: list[Piece]


def pieces_of(
    slide: Slide, tissue: Tissue, *, hot_spot: Box | None, close_ups: Sequence[Box], close_up_px: int, room: int
) -> Pieces:
    """Read and compress what a page shows of a slide, in at most `room` bytes."""
    rows, columns = tissue.mask.shape
    whole = (0, 0, columns * tissue.downsample, rows * tissue.downsample)
    (overview,) = _fitted([(whole, Image.fromarray(tissue.thumbnail))], room * _OVERVIEW_SHARE)
    near = _close_ups(slide, close_ups, close_up_px, room * _CLOSE_UP_SHARE)
    room -= _size([overview, *near])
    downsample, squares = _all_tissue(slide, tissue, overview.downsample)
    sharper: list[Piece] = []
    if hot_spot:
        left, top = max(hot_spot[0], 0), max(hot_spot[1], 0)
        right, bottom = min(hot_spot[0] + hot_spot[2], slide.width), min(hot_spot[1] + hot_spot[3], slide.height)
        sharpest = math.ceil(math.sqrt((right - left) * (bottom - top) / _MOST_PIXELS) * 4) / 4
        if (sharpest := max(1, sharpest)) * _WORTH_IT <= downsample:
            inside = _squares(tissue, (math.floor(left), math.floor(top), right, bottom), sharpest)
            sharper = _fitted(_read(slide, inside, sharpest), room * _HOT_SPOT_SHARE)
    rest = _fitted(_read(slide, squares, downsample), room - _size(sharper))
    return Pieces(overview, [piece for piece in rest + sharper if piece.downsample < overview.downsample], near)


def _all_tissue(slide: Slide, tissue: Tissue, of_overview: float) -> tuple[float, list[Box]]:
    """The sharpest downsample at which all the tissue can be held, and its squares. It is one that is quick to read."""
    for downsample in sorted({level * times for level in slide.downsamples for times in (1, 2)}):
        if downsample * _WORTH_IT <= of_overview and tissue.area_px <= _MOST_PIXELS * downsample**2:
            squares = _squares(tissue, (0, 0, slide.width, slide.height), downsample)
            if sum(width * height for _, _, width, height in squares) <= 2 * _MOST_PIXELS * downsample**2:
                return downsample, squares
    return of_overview, []


def _squares(tissue: Tissue, edges: tuple[float, float, float, float], downsample: float) -> list[Box]:
    """Cut an area, given by its four edges, into squares, and return those with tissue."""
    across, down = (
        [
            (start + at * downsample, min(_PIECE_PX, length - at) * downsample)
            for length in [math.ceil((end - start) / downsample)]
            for at in range(0, length, _PIECE_PX)
        ]
        for start, end in (edges[::2], edges[1::2])
    )
    return [(x, y, width, height) for y, height in down for x, width in across if tissue.touches(x, y, width, height)]


def _picture(slide: Slide, box: Box, downsample: float) -> Image.Image:
    width, height = (max(1, round(side / downsample)) for side in box[2:])
    return Image.fromarray(slide.region(box[0], box[1], width, height, downsample))


def _read(slide: Slide, boxes: Sequence[Box], downsample: float) -> list[tuple[Box, Image.Image]]:
    return list(read_ahead(lambda box: (box, _picture(slide, box, downsample)), boxes, share=1))


def _fitted(pictures: Sequence[tuple[Box, Image.Image]], room: float) -> list[Piece]:
    """Compress the pictures. If they do not fit, compress them harder, and then shrink them all alike."""
    scale, quality = 1.0, _QUALITY
    while True:
        pieces = []
        for box, picture in pictures:
            size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
            pieces.append(Piece(box, size[0], picture_uri(picture.resize(size, Image.Resampling.BICUBIC), quality)))
        if _size(pieces) <= room or scale < 0.01:
            return pieces
        if quality == _LOWEST_QUALITY or _size(pieces) > 1.4 * room:
            scale *= 0.97 * (room / _size(pieces)) ** 0.35  # fine detail goes first, and it costs most
        quality = _LOWEST_QUALITY


def _close_ups(slide: Slide, boxes: Sequence[Box], most_px: int, room: float) -> list[Piece]:
    pieces = []
    for box in boxes:
        picture = _picture(slide, box, max(1, box[2] / most_px))
        piece = Piece(box, picture.width, picture_uri(picture, 85))
        if (room := room - _size([piece])) < 0:
            break
        pieces.append(piece)
    return pieces


def _size(pieces: Iterable[Piece]) -> int:
    return sum(len(piece.uri) + _MARKUP_BYTES for piece in pieces)
