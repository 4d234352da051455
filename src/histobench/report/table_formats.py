"""Tables of text as Markdown and LaTeX, in which every cell stays text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count

from histobench.notes import Alert, Remark
from histobench.report.latex import as_latex

_LABEL_LENGTH = 48
_ROWS_ON_A_PAGE = 30
_CHARACTERS_ACROSS = 110  # a table of so many shrinks to about 7 pt in a plain article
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


def _across(table: TextTable) -> list[list[int]]:
    """Divide the columns into groups that fit a page. Each begins with the columns that tell the rows apart."""
    n, widths = len(table.header), [max(map(len, cells)) + 2 for cells in zip(table.header, *table.rows, strict=True)]
    named = next((k for k in range(1, min(n, 4)) if len({tuple(row[:k]) for row in table.rows}) == len(table.rows)), 1)
    groups = [list(range(named))]
    for column in range(named, n):
        if len(groups[-1]) > named + 1 and sum(widths[at] for at in [*groups[-1], column]) > _CHARACTERS_ACROSS:
            groups.append(list(range(named)))
        groups[-1].append(column)
    return groups


def _in_parts(table: TextTable) -> list[TextTable]:
    """Cut a table into parts that fit a page. The last has the notes, but for minor ones and advice on options."""
    parts = [
        TextTable(
            table.title + " (continued)" * bool(start or number),
            [table.header[at] for at in columns],
            [[row[at] for at in columns] for row in table.rows[start : start + _ROWS_ON_A_PAGE]],
        )
        for number, columns in enumerate(_across(table))
        for start in range(0, max(1, len(table.rows)), _ROWS_ON_A_PAGE)
    ]
    notes = [note for note in table.notes if isinstance(note, Alert) or not (isinstance(note, Remark) or " --" in note)]
    return [*parts[:-1], replace(parts[-1], notes=notes)]


def latex_file(tables: Iterable[TextTable], about: str, preface: str = "") -> str:
    """Return a file to `\\input`, in which every table has a label of its own and `about` in its caption.

    A table that is too long or too wide for a page is continued in further ones. `preface` is a comment at the top.
    """
    parts = [
        "% Needs \\usepackage{booktabs,graphicx}. Best with \\usepackage[T1]{fontenc}.\n"
        + f"% {preface}\n" * bool(preface)
    ]
    labels: set[str] = set()
    for table in tables:
        stem = _label(table.title)
        for part in _in_parts(table):
            label = next(name for n in count(1) if (name := stem + f"-{n}" * (n > 1)) not in labels)
            labels.add(label)
            has_intervals = any(_INTERVAL.search(cell) for row in part.rows for cell in row)
            parts.append(to_latex(part, label, about * has_intervals))
            parts += ["\\clearpage\n"] * (len(labels) % _FLOATS_AT_ONCE == 0)
    return "\n".join(parts)
