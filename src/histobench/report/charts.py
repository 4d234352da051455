"""Charts. One description of a chart gives the page's picture, and the SVG, PDF and CSV files for a paper.

Every chart is one journal column wide. That is also about the width of a phone, so its text is legible on both.
"""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from histobench.errors import InputError
from histobench.files.atomic import write_text, writing
from histobench.files.tables import first_rows, read_own_table, write_table
from histobench.stats.intervals import Estimate

# Okabe and Ito's colour-blind safe palette. On a dark page, black and white change places.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C"]
BLUE, RED, GREY = COLOURS[0], COLOURS[1], COLOURS[7]
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
"""The style of a line to compare with, such as chance."""

WIDTH_IN = 3.5  # 89 mm
FONT_PT = 8
LINE_IN = 1.3 * FONT_PT / 72
MAX_POINTS = 1000
MAX_ROWS_CHARTED = 40
FOLDER = "figures"
_CAPTIONS = "captions.csv"
_KINDS = ("svg", "pdf", "csv")
_PAGE_COLOURS = {"#000000": "currentColor", "#ffffff": "var(--paper)", BLUE.lower(): "var(--blue)"}
_MARKERS = "osD^v<>P"
_DASHES = ["-", "--", "-.", ":"]
_MAX_MARKED_POINTS = 30
_MAX_BINS = 120

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # a class may be called `$x$`
}
_COLUMN_STYLE: dict[Any, Any] = {
    "font.size": FONT_PT,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # TrueType, which journals ask for
    "savefig.transparent": True,
    "savefig.dpi": 300,
    "svg.fonttype": "none",
    "svg.hashsalt": "histobench",
}

Legend = Mapping[str, Any]
"""Each name in a legend, with the line or patch that it stands for."""


@contextmanager
def drawing(style: Mapping[Any, Any] | None = None) -> Iterator[None]:
    """Apply the reports' Matplotlib style, whatever the caller's own is."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | dict(style or {}))
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@cache
def _width_in(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":  # the reader's own font draws these
        return FONT_PT / 72
    font = FontProperties(family=["DejaVu Sans"], size=FONT_PT)
    with warnings.catch_warnings(action="ignore"):
        widths = [text_to_path.get_text_width_height_descent(text, font, False)[0] for text in (f"|{character}|", "||")]
    return (widths[0] - widths[1]) / 72


def wrapped(name: object, width_in: float = WIDTH_IN - 0.45) -> str:
    """Break a name into lines that fit this width, after a space, _ . / or - where it can. Nothing is cut off."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    lines = [""]
    for word in re.findall(r"[^ _./-]*[ _./-]?", text):
        for piece in [word] if sum(map(_width_in, word)) <= width_in else word:
            if lines[-1] and sum(map(_width_in, (lines[-1] + piece).rstrip())) > width_in:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def line_count(text: str) -> int:
    return text.count("\n") + 1


@dataclass(frozen=True, eq=False)
class Chart:
    """The description of a chart. Nothing is drawn until a page shows it.

    Attributes:
        name: The stem of its files in `figures/`. It may hold a user's words.
        caption: What it shows, for someone who sees nothing else.
        data: The numbers that are drawn, for its CSV file.
        draw: Draws on the axes, and may return a legend, which is put below them.
        height_in: Its height without the legend.
    """

    name: str
    caption: str
    data: pd.DataFrame
    draw: Callable[[Axes], Legend | None]
    height_in: float = 2.7

    @cached_property
    def _figure(self) -> Figure:
        figure = Figure(figsize=(WIDTH_IN, self.height_in), layout="constrained")
        axes = figure.subplots()
        legend = self.draw(axes) or {}
        axes.set_xlabel(wrapped(axes.get_xlabel(), WIDTH_IN - 1))
        axes.set_ylabel(wrapped(axes.get_ylabel(), self.height_in - 0.6))
        height = self.height_in + LINE_IN * (line_count(axes.get_xlabel()) - 1)
        if legend:
            names = [wrapped(name, WIDTH_IN - 0.6) for name in legend]
            widest = max(sum(map(_width_in, name)) for name in names)
            columns = int(np.clip(WIDTH_IN // (widest + 0.5), 1, len(names)))
            rows = sum(line_count(name) + 0.3 for name in names) if columns == 1 else 1.3 * -(-len(names) // columns)
            height += LINE_IN * rows + 0.1
            key = figure.legend(legend.values(), ["."] * len(names), loc="outside lower center", ncols=columns)
            for text, name in zip(key.get_texts(), names, strict=True):  # Matplotlib drops a name that begins with _
                text.set_text(name)
        figure.set_figheight(height)
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # laid out once, for every format
        return figure

    def _saved(self, kind: str, metadata: dict[str, None]) -> bytes:
        content = io.BytesIO()
        with drawing(_COLUMN_STYLE):
            self._figure.savefig(content, format=kind, metadata=metadata)
        return content.getvalue()

    @cached_property
    def svg(self) -> str:
        return self._saved("svg", dict.fromkeys(["Date", "Creator", "Format", "Type"])).decode()

    def inline(self, prefix: str) -> str:
        """Return the SVG for use inside a page, in the page's own ink. `prefix` sets its ids apart from others'."""

        def for_page(tag: re.Match[str]) -> str:
            text = re.sub(r'(id="|href="#|url\(#)', rf"\g<1>{prefix}", re.sub(r'^<g id="[^"]*"', "<g", tag[0]))
            return re.sub(r"#[0-9a-f]{6}\b", lambda colour: _PAGE_COLOURS.get(colour[0], colour[0]), text)

        svg = re.sub(r"<style.*?</style>", "", self.svg[self.svg.index("<svg") :], flags=re.DOTALL)
        return re.sub(r"<[^>]+>", for_page, svg)  # a name has no bare `<`, so only tags are changed

    def write(self, stem: Path) -> None:
        write_text(stem.with_suffix(".svg"), self.svg)
        with writing(stem.with_suffix(".pdf")) as file:
            file.write(self._saved("pdf", {"CreationDate": None}))
        write_table(stem.with_suffix(".csv"), self.data)


def has_figure_files(root: Path) -> bool:
    captions = root / FOLDER / _CAPTIONS
    return captions.is_file() and ["figure", "caption"] in first_rows(captions)


def write_figure_files(root: Path, charts: Sequence[Chart]) -> None:
    """Write each chart into `root/figures`, and list them in `captions.csv`.

    Those that were listed before are replaced or removed. Any other file there is the user's, and keeps its name.
    """
    folder, listed = root / FOLDER, has_figure_files(root)
    if not charts and not listed:
        return
    if (folder / _CAPTIONS).exists() and not listed:
        raise InputError(f"{folder / _CAPTIONS} was not written by histobench. Move it, and try again.")
    earlier = set(read_own_table(folder / _CAPTIONS, ["figure"])["figure"]) if listed else set()
    present = [file for kind in _KINDS for file in folder.glob(f"*.{kind}")]
    taken = {file.stem.lower() for file in present if file.stem not in earlier}
    named: dict[str, Chart] = {}
    for chart in charts:
        base = re.sub(r"[\W_]+", "-", chart.name.lower()).encode()[:100].decode(errors="ignore").strip("-")
        stem = next(name for n in count(1) if (name := base + f"-{n}" * (n > 1)) not in {*taken, *named})
        named[stem] = chart
    for file in present:
        if file.stem in earlier and file.stem not in named:
            file.unlink()
    write_table(folder / _CAPTIONS, pd.DataFrame({"figure": list(named), "caption": [c.caption for c in charts]}))
    for stem, chart in named.items():
        chart.write(folder / stem)


def plain_log_axis(axes: Axes) -> None:
    """Make the x axis logarithmic, with ordinary numbers on it."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def line_chart(
    name: str,
    caption: str,
    lines: Mapping[str, tuple[Any, Any]],
    x: str,
    y: str,
    *,
    finish: Callable[[Axes], object] | None = None,
    height_in: float = 2.7,
) -> Chart:
    """Describe a chart of lines, which differ in dashes or marks as well as in colour.

    Args:
        name: As for `Chart`.
        caption: As for `Chart`.
        lines: Each line's name, with its x and y values. A single line gets no legend.
        x: The title of the x axis, and of that column of the CSV file.
        y: The same for y.
        finish: Sets limits or adds guides, once the lines are drawn.
        height_in: As for `Chart`.
    """
    parts = [pd.DataFrame({"line": of, x: np.asarray(xs), y: np.asarray(ys)}) for of, (xs, ys) in lines.items()]

    def draw(axes: Axes) -> Legend | None:
        drawn = {}
        for order, (of, part) in enumerate(zip(lines, parts, strict=True)):
            shown = part.iloc[np.linspace(0, len(part) - 1, min(len(part), MAX_POINTS), dtype=int)]
            (drawn[of],) = axes.plot(
                shown[x],
                shown[y],
                color=COLOURS[order % len(COLOURS)],
                linestyle=_DASHES[(order + order // len(COLOURS)) % len(_DASHES)],
                marker=_MARKERS[order % len(_MARKERS)] if len(part) <= _MAX_MARKED_POINTS else "",
                markersize=3,
            )
        axes.set(xlabel=x, ylabel=y)
        if finish:
            finish(axes)
        return drawn if len(drawn) > 1 else None

    return Chart(name, caption, pd.concat(parts), draw, height_in)


class Rows:
    """The layout of a chart with a row for each name. The name is written in full, above `lines` of room for marks.

    The y axis runs downwards, in lines of text. `ends` is where each row ends.
    """

    def __init__(self, names: Sequence[str], lines: float = 1.5) -> None:
        self._titles, self._lines = [wrapped(name) for name in names], lines
        self.ends = np.cumsum([line_count(title) + lines for title in self._titles])
        self.height_in = 0.5 + LINE_IN * float(self.ends[-1])

    def draw(self, axes: Axes) -> None:
        for title, end in zip(self._titles, self.ends, strict=True):
            label = axes.text(0.005, end - self._lines + 0.2, title, va="bottom", transform=axes.get_yaxis_transform())
            label.set(in_layout=False, bbox={"facecolor": "white", "edgecolor": "none", "pad": 0})
        for end in self.ends[:-1]:
            axes.axhline(end - 0.1, color=GREY, alpha=0.3, linewidth=0.5, linestyle="-")
        axes.set(yticks=[], ylim=(self.ends[-1], -0.2))
        axes.locator_params(axis="x", nbins=6)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.spines["left"].set_visible(False)


def interval_chart(
    name: str,
    caption: str,
    rows: Mapping[str, Estimate],
    axis: str,
    *,
    guide: float | None = None,
    muted: Sequence[str] = (),
    ticks: Mapping[str, Sequence[float]] | None = None,
) -> Chart:
    """Describe a chart with a row for each estimate: its name in full, and below that its value and interval.

    Args:
        name: As for `Chart`.
        caption: As for `Chart`.
        rows: Each row's name and estimate.
        axis: The title of the axis.
        guide: A value to draw a line at, such as chance or no difference.
        muted: The rows to draw hollow and grey.
        ticks: Further values to mark in a row, such as each seed's.
    """
    data = pd.DataFrame([{"name": of, **estimate.to_dict()} for of, estimate in rows.items()])
    if ticks:
        data["marks"] = [" ".join(map(str, ticks.get(of, ()))) for of in rows]
    layout = Rows([of if row.value is not None else f"{of}: undefined" for of, row in rows.items()])

    def draw(axes: Axes) -> None:
        for (of, row), at in zip(rows.items(), layout.ends - 0.8, strict=True):
            low, value, high = np.array([row.low, row.value, row.high], dtype=float)
            colour, marks = GREY if of in muted else BLUE, (ticks or {}).get(of, ())
            axes.plot([low, high], [at, at], "-", color=colour, linewidth=1.8)
            axes.plot(marks, [at] * len(marks), "|", color="black", markersize=7, markeredgewidth=0.7)
            axes.plot(value, at, "o", color=colour, markersize=5.5, mfc="white" if of in muted else colour)
        if guide is not None:
            axes.axvline(guide, **GUIDE, zorder=0)
        layout.draw(axes)
        axes.set_xlabel(axis)

    return Chart(name, caption, data, draw, layout.height_in)


def histogram_chart(
    name: str, caption: str, values: ArrayLike, x: str, y: str, *, guides: Sequence[float] = ()
) -> Chart:
    """Describe a histogram. Whole numbers get bins of whole numbers. `guides` are values of x to draw a line at."""
    values = np.asarray(values)
    if values.dtype.kind in "iu":
        step = int(values.max()) // _MAX_BINS + 1
        edges = np.arange(0, values.max() + step + 1, step) - 0.5
    else:
        edges = np.histogram_bin_edges(values, 25)
    counts = np.histogram(values, edges)[0]

    def draw(axes: Axes) -> None:
        axes.stairs(counts, edges, fill=True, color=BLUE, linewidth=0)
        for guide in guides:
            axes.axvline(guide, color="black", linewidth=0.8, linestyle=":")
        axes.set(xlabel=x, ylabel=y)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))

    return Chart(name, caption, pd.DataFrame({"from": edges[:-1], "to": edges[1:], y: counts}), draw, 2.3)
