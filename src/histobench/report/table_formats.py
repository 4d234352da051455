"""Tables of text as Markdown and LaTeX, in which every cell stays text."""

import re
from dataclasses import dataclass, field

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}
_MARKDOWN = re.compile(r"[\\`*|<>&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def to_markdown(table: TextTable) -> str:
    header, *rows = (f"| {' | '.join(map(_markdown, row))} |" for row in (table.header, *table.rows))
    rule = "|---|" + "--:|" * (len(table.header) - 1)
    notes = "".join(f"- {_markdown(note)}\n" for note in table.notes)
    return "\n".join([f"## {_markdown(table.title)}", "", header, rule, *rows, "", notes]).rstrip() + "\n"


def to_latex(table: TextTable) -> str:
    """Return the table as LaTeX, which needs the packages booktabs and adjustbox."""
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex(table.title)}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}",
        r"\end{adjustbox}",
        *([rf"\par\smallskip{{\footnotesize {_latex(' '.join(table.notes))}\par}}"] if table.notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
