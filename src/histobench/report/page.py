"""Write a page: one file that holds its own styles, scripts, charts and pictures, and asks the network for nothing."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup
from PIL import Image

from histobench._version import __version__
from histobench.errors import InputError
from histobench.files.atomic import write_text
from histobench.images.rgb import read_rgb
from histobench.labels.output import check_free
from histobench.report import charts
from histobench.report.answers import SYNTHETIC, Answer

# A page is to stay under 10 MB, so that it can be mailed. The rest is for its text, charts and scripts.
PICTURE_BYTES = 6_000_000
ATTACHED_BYTES = 1_000_000
TABLE_BYTES = 1_500_000
MAX_ROWS = 2000
_ROWS_ALWAYS_SHOWN = 20
MARKER = ".in-folder.svg"
"""An empty picture beside a page. Only a page that can load it makes links of the names of the files around it."""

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
_TEMPLATES.globals |= {"MARKER": MARKER, "SYNTHETIC": SYNTHETIC}


def page_beside(table: Path) -> Path:
    """Return the path of the page that goes with a table, as `counts.html` does with `counts.csv`."""
    return table.with_suffix(".html") if table.suffix.lower() != ".html" else table.with_name(f"{table.name}.html")


def check_page_beside(table: Path, sources: Sequence[Path], overwrite: bool) -> None:
    """Refuse to write a table's page over a file of the user's. One of our own pages may always be replaced."""
    page = page_beside(table)
    is_ours = page.is_file() and " · histobench</title>".encode() in page.read_bytes()
    check_free(page, sources, overwrite=overwrite or is_ours)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(image: Image.Image, quality: int = 90) -> str:
    content = io.BytesIO()
    image.save(content, format="JPEG", quality=quality)
    return data_uri("image/jpeg", content.getvalue())


def stored_picture(file: Path) -> str | None:
    """Return a stored JPEG file for a `Picture`, or None if it has moved or is damaged."""
    try:
        return picture_uri(read_rgb(file))
    except InputError:
        return None


@dataclass(frozen=True)
class Picture:
    """One picture of a gallery.

    Attributes:
        uri: From `picture_uri`, or None if the image could not be read. The gallery then says so.
        caption: Its lines are kept.
        tags: What the gallery can be filtered by, as in {"Patient": "P07"}.
        ticks: Draw ticks at the edges that point to the centre, and cover no cell.
    """

    uri: str | None
    caption: str
    tags: Mapping[str, object] = field(default_factory=dict)
    ticks: bool = False


class _Page:
    """What a template calls `page`. It keeps track of the charts, links and bytes that the template has used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.charts: list[charts.Chart] = []
        self.has_links = False
        self._picture_bytes, self._attached_bytes = PICTURE_BYTES, ATTACHED_BYTES
        self._table_bytes = TABLE_BYTES

    def svg(self, chart: charts.Chart) -> Markup:
        self.charts.append(chart)
        return Markup(chart.inline(f"chart{len(self.charts)}-"))

    def address(self, file: str | Path) -> str | None:
        """Return the address of a file, given from the page's folder, or None if there is no such file."""
        if not (self.folder / file).exists():
            return None
        self.has_links = True
        return f"./{quote(Path(file).as_posix())}"

    def attached(self, file: str | Path) -> str | None:
        """Return a file's content as an address, or None if it is absent or there is no room for it."""
        path = self.folder / file
        if not path.is_file() or path.stat().st_size > self._attached_bytes:
            return None
        self._attached_bytes -= path.stat().st_size
        return data_uri("application/octet-stream", path.read_bytes())

    def fitting_rows(self, rows: Sequence[Sequence[object]]) -> Sequence[Sequence[object]]:
        """Return a table's first rows, as many as there is still room for."""
        for count, row in enumerate(rows[:MAX_ROWS]):
            self._table_bytes -= sum(len(str(cell)) + len("<td></td>") for cell in row)
            if self._table_bytes < 0 and count >= _ROWS_ALWAYS_SHOWN:
                return rows[:count]
        return rows[:MAX_ROWS]

    def fitting(self, pictures: Sequence[Picture]) -> Sequence[Picture]:
        """Return the first pictures, as many as there is still room for."""
        for count, picture in enumerate(pictures):
            size = len(picture.uri or "") + 3 * len(picture.caption) + 200
            if size > self._picture_bytes:
                return pictures[:count]
            self._picture_bytes -= size
        return pictures


def source(name: str) -> str:
    """Return the text of one of this package's files, such as "static/page.css"."""
    return files("histobench.report").joinpath(name).read_text(encoding="utf-8")


def write_page(
    path: Path,
    template: str,
    *,
    title: str,
    kind: str = "",
    answer: Answer | None = None,
    facts: Mapping[str, object] | None = None,
    scripts: Sequence[str] = (),
    styles: Sequence[str] = (),
    figure_files: bool = False,
    **values: Any,
) -> None:
    """Fill a template that extends `base.html`. Every value is escaped.

    Args:
        path: The HTML file.
        template: Its name in `templates/`. It imports `parts.html` with context.
        title: The name that the user gave, such as the folder's.
        kind: What sort of page it is, as in "Leaderboard".
        answer: The opening sentences, and the notes.
        facts: What was read and every filter on it, each under a short heading. Empty ones are left out.
        scripts: The text of further scripts, which must hold nothing of the user's. No other script may run.
        styles: Further style sheets, likewise.
        figure_files: Also write the page's charts into `figures/`. Once a `report.html` has them, they are
            always renewed with it.
        values: For the template.
    """
    page, code = _Page(path.parent), map(Markup, (source("static/page.js"), *scripts))
    html = _TEMPLATES.get_template(template).render(
        version=__version__,
        page=page,
        title=title,
        kind=kind,
        answer=answer,
        facts={name: fact for name, fact in (facts or {}).items() if fact not in (None, "")},
        styles=map(Markup, (source("static/page.css"), *styles)),
        scripts={base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(): script for script in code},
        **values,
    )
    if page.has_links and not (path.parent / MARKER).exists():
        write_text(path.parent / MARKER, '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>\n')
    if figure_files or (path.name == "report.html" and charts.has_figure_files(path.parent)):
        charts.write_figure_files(path.parent, page.charts)
    write_text(path, html)
