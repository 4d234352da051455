"""What every report shares: the page, its figures and its embedded pictures."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from histobench._version import __version__
from histobench.files.atomic import write_text

# Okabe and Ito's colour-blind safe palette.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C"]

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "histobench",
    "text.parse_math": False,  # a class may be called `$x$`
}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("histobench.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["number"] = lambda value, digits=3: (
    "undefined" if value is None or value != value else f"{value:,.{digits}f}"
)


def _data_uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


class Chart:
    """Draw on `figure` inside `with chart(...)`; afterwards `uri` is the picture for an `<img>`."""

    def __init__(self, width_in: float, height_in: float) -> None:
        self.figure = Figure(figsize=(width_in, height_in), layout="constrained")
        self.uri = ""


@contextmanager
def drawing() -> Iterator[None]:
    """Apply the reports' Matplotlib style."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextmanager
def chart(width_in: float = 4.4, height_in: float = 3.5) -> Iterator[Chart]:
    """Yield a `Chart` of this size in inches, and render it as SVG when the block ends."""
    with drawing():
        drawn = Chart(width_in, height_in)
        yield drawn
        content = io.BytesIO()
        drawn.figure.savefig(content, format="svg", metadata={"Date": None})
        drawn.uri = _data_uri("svg+xml", content)


def picture_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, format="JPEG", quality=90)
    return _data_uri("jpeg", content)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template that extends `base.html`. Every value is escaped."""
    write_text(path, _TEMPLATES.get_template(template).render(version=__version__, **values))
