"""Any text as LaTeX that pdfLaTeX, XeLaTeX and LuaLaTeX all take. It is written in ASCII, and needs no package."""

import re
import unicodedata

_TEXT = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater",
    "|": "textbar", "`": "textasciigrave", "\N{EN DASH}": "textendash", "—": "textemdash", "…": "dots",
    "\N{LEFT SINGLE QUOTATION MARK}": "textquoteleft", "\N{RIGHT SINGLE QUOTATION MARK}": "textquoteright",
    "“": "textquotedblleft", "”": "textquotedblright", "§": "S", "¶": "P", "†": "dag", "‡": "ddag", "•": "textbullet",
    "©": "textcopyright", "®": "textregistered", "™": "texttrademark", "€": "texteuro", "£": "pounds",
    "‰": "textperthousand", "¿": "textquestiondown", "¡": "textexclamdown", "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe",
    "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "\N{LATIN SMALL LETTER DOTLESS I}": "i", "°": "textdegree",
}  # fmt: skip
_ONLY_IN_T1 = {
    '"': "textquotedbl", "„": "quotedblbase", "«": "guillemotleft", "»": "guillemotright", "ð": "dh", "Ð": "DH",
    "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ",
}  # fmt: skip
_MATH = {
    "≥": r"\geq", "⩾": r"\geq", "≤": r"\leq", "⩽": r"\leq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "·": r"\cdot",
    "\N{MULTIPLICATION SIGN}": r"\times", "÷": r"\div", "\N{MINUS SIGN}": "-", "\N{TILDE OPERATOR}": r"\sim",
    "∞": r"\infty", "→": r"\rightarrow", "←": r"\leftarrow", "↔": r"\leftrightarrow", "↑": r"\uparrow",
    "↓": r"\downarrow", "√": r"\surd", "∈": r"\in", "∩": r"\cap", "\N{UNION}": r"\cup", "∑": r"\Sigma",
    "∆": r"\Delta", "\N{PRIME}": r"{}^\prime", "\N{FRACTION SLASH}": "/", "ς": r"\varsigma",
}  # fmt: skip
_LOWER_GREEK = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi \rho \varsigma "
    r"\sigma \tau \upsilon \varphi \chi \psi \omega"
)
_UPPER_GREEK = r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma \Sigma T \Upsilon \Phi X \Psi \Omega"
_MATH |= {chr(0x3B1 + n): name for n, name in enumerate(_LOWER_GREEK.split())}
_MATH |= {chr(0x391 + n): rf"\mathrm{{{name}}}" for n, name in enumerate(_UPPER_GREEK.split())}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328",
        "`'^~=u.\"rHvdck",
        strict=True,
    )
)
_BELOW = "\u0323\u0327\u0328"


def _in_t1(command: str) -> str:
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}"


_KNOWN = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"{{{mark}}}" for mark in "[]*"}
_KNOWN |= {"\N{HYPHEN}": "-", "\N{NON-BREAKING HYPHEN}": "-"}
_KNOWN |= {character: f"\\{name}{{}}" for character, name in _TEXT.items()}
_KNOWN |= {character: _in_t1(f"\\{name}") for character, name in _ONLY_IN_T1.items()}
_KNOWN |= {character: rf"\ensuremath{{{command}}}" for character, command in _MATH.items()}


def _character(character: str) -> str:
    if character in _KNOWN or " " <= character <= "~":
        return _KNOWN.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if marks and letter.isascii() and letter.isalpha() and set(marks) <= set(_ACCENTS):
        for mark in marks:
            dotless = "\\" * (letter in ("i", "j") and mark not in _BELOW)
            letter = f"\\{_ACCENTS[mark]}{{{dotless}{letter}}}"
        return _in_t1(letter) if "\u0328" in marks else letter
    if (
        plain := unicodedata.normalize("NFKC", character)
    ) != character:  # as a superscript, a ligature or the micro sign
        kind = unicodedata.decomposition(character).partition(">")[0]
        script = {"<super": r"\textsuperscript", "<sub": r"\textsubscript"}.get(kind, "")
        return f"{script}{{{''.join(map(_character, plain))}}}"
    return "" if unicodedata.category(character) == "Cf" else f"{{[}}U+{ord(character):04X}{{]}}"


def as_latex(text: str) -> str:
    """Return LaTeX that prints the text. A character that the standard fonts lack is printed as its code, [U+4E2D]."""
    written = "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", written)  # or two hyphens would become a dash
