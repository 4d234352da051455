"""Tables of text as Markdown and LaTeX, in which every cell stays text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from histobench.report.latex import as_latex

_LABEL_LENGTH = 48
_ROWS_ON_A_PAGE = 30
_FLOATS_AT_ONCE = 40  # LaTeX stops when about 50 are waiting for a place
_INTERVAL = re.compile(r"\d \[-?[\d.]+, -?[\d.]+\]")
_MARKDOWN = re.compile(r"[\\`*|<>&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def to_markdown(table: TextTable) -> str:
    header, *rows = (f"| {' | '.join(map(as_markdown, row))} |" for row in (table.header, *table.rows))
    rule = "|---|" + "--:|" * (len(table.header) - 1)
    notes = "".join(f"- {as_markdown(note)}\n" for note in table.notes)
    return "\n".join([f"## {as_markdown(table.title)}", "", header, rule, *rows, "", notes]).rstrip() + "\n"


def _label(title: str) -> str:
    """Make a label of the title's words. Figures are left out, so that it stays the same when the data grows."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"[,:]? [\d,]+ patch.*", "", title).casefold())
    return "-".join(words)[:_LABEL_LENGTH].strip("-") or "table"


def to_latex(table: TextTable, label: str | None = None, about: str = "") -> str:
    """Return the table as LaTeX, which needs the packages booktabs and graphicx.

    Its label is `tab:` and then `label`, or else words from its title. `about` follows the title in the caption.
    """
    header, *rows = (" & ".join(map(as_latex, row)) + r" \\" for row in (table.header, *table.rows))
    title, notes = as_latex(table.title.rstrip(".")), as_latex(" ".join(table.notes))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption[{{{title}}}]{{{title}. {as_latex(about)}}}" if about else rf"\caption{{{title}}}",
        rf"\label{{tab:{label or _label(table.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}}",
        *([rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}"] if notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_file(tables: Iterable[TextTable], about: str, preface: str = "") -> str:
    """Return a file to `\\input`, in which every table has a label of its own and `about` in its caption.

    A table that is too long for a page is continued in further ones. `preface` is a comment at the top.
    """
    parts = [
        "% Needs \\usepackage{booktabs,graphicx}. Best with \\usepackage[T1]{fontenc}.\n"
        + f"% {preface}\n" * bool(preface)
    ]
    labels: set[str] = set()
    for table in tables:
        for start in range(0, max(1, len(table.rows)), _ROWS_ON_A_PAGE):
            stem, end = _label(table.title), start + _ROWS_ON_A_PAGE
            label = next(name for n in count(1) if (name := stem + f"-{n}" * (n > 1)) not in labels)
            labels.add(label)
            title = table.title + " (continued)" * bool(start)
            part = TextTable(title, table.header, table.rows[start:end], table.notes * (end >= len(table.rows)))
            has_intervals = any(_INTERVAL.search(cell) for row in part.rows for cell in row)
            parts.append(to_latex(part, label, about * has_intervals))
            parts += ["\\clearpage\n"] * (len(labels) % _FLOATS_AT_ONCE == 0)
    return "\n".join(parts)
