"""Text that stays text in Markdown, LaTeX and spreadsheets."""

from __future__ import annotations

import re
import unicodedata

# Control characters end a YAML block, break XML or drive a terminal; direction overrides reorder their neighbours.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")

_MARKDOWN = re.compile(
    r"""
    (?P<interval>\[[-+\u2212]?[\d.]+,\ [-+\u2212]?[\d.]+\](?![(\[:]))  # harmless, and easier to read unescaped
    | [\\`*\[\]|~$\#]
    | <(?![ ]) | &(?![ ])
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word it is no emphasis
    | ^> | ^[-+](?=[- ]|$)
    """,
    re.VERBOSE,
)

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, the line break before them would take these three as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{LEFT SINGLE QUOTATION MARK}": r"\textquoteleft{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": r"\textquoteright{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "„": r"\quotedblbase{}",
    "…": r"\dots{}",
    "†": r"\textsuperscript{\dag}",
    "‡": r"\textsuperscript{\ddag}",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
}
_GREEK = re.compile(r"GREEK (?:SMALL LETTER (?!OMICRON)(\w+)|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|SIGMA|PHI|OMEGA))")
_NOT_IN_T1 = "ĦħĸĿŀŉŦŧſ"


def one_line(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub(" ", text).split())


def markdown(text: str) -> str:
    """Safe in a paragraph, a heading, a list item and a table cell."""
    escaped = _MARKDOWN.sub(lambda found: found["interval"] or "\\" + found[0], one_line(text))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def latex(text: str) -> str:
    """Compiles with pdfLaTeX and the T1 font encoding. A character that those fonts lack appears as its code point."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # doubled, these are ligatures


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character < "\u0180" and character not in _NOT_IN_T1:
        return character
    if "\u0391" <= character <= "\u03c9" and (greek := _GREEK.fullmatch(unicodedata.name(character, ""))):
        name = greek[1].lower() if greek[1] else greek[2].title()
        return f"$\\{name.replace('amda', 'ambda')}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return "'" + text if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text
