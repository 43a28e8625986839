"""Tables for a paper: a booktabs file for each, and a document that compiles them all."""

from __future__ import annotations

import hashlib
import re

from reports.blocks import Document, Entry, Grid
from reports.escaping import latex

_MOST_LINES_IN_A_FLOAT = 36
_LONG_TEXT = 28  # characters; a column with a longer text wraps
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,booktabs,graphicx,longtable}
"""


def latex_files(document: Document) -> dict[str, str]:
    grids = [block for blocks in document.sections.values() for block in blocks if isinstance(block, Grid)]
    tables = {f"tables/{_stem(grid.key)}.tex": _table(grid) for grid in grids if grid.key and grid.rows}
    if not tables:
        return {}
    body = [rf"\section*{{{latex(document.title)}}}", *(rf"\noindent {latex(text)}\par" for text in document.notices)]
    for index, (name, text) in enumerate(tables.items(), 1):
        # A longtable does not wait for the floats before it, and LaTeX holds only so many of those.
        if r"\begin{longtable}" in text or index % 16 == 0:
            body.append(r"\clearpage")
        body.append(rf"\input{{{name}}}")
    return tables | {"tables.tex": "\n".join([_PREAMBLE + r"\begin{document}", *body, r"\end{document}", ""])}


def _stem(key: str) -> str:
    """A name that both a file system and LaTeX take."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", key)
    return stem if stem == key else f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _table(grid: Grid) -> str:
    # With many columns, an interval goes under its value.
    stacked = len(grid.headers) > 5 and any(entry.interval for row in grid.rows for entry in row)
    specification = "@{}" + "".join(_alignment(grid, index) for index in range(len(grid.headers))) + "@{}"
    head = [r"\toprule", _line([_header(header) for header in grid.headers]), r"\midrule"]
    body = []
    for index, row in enumerate(grid.rows):
        texts = [_entry(entry, stacked) for entry in row]
        if index and row[0] == grid.rows[index - 1][0]:
            texts[0] = ""
        elif index and stacked:
            body.append(r"\addlinespace")
        body.append(_line(texts))
    caption = rf"\caption{{{latex(grid.title)}}}\label{{tab:{_stem(grid.key)}}}"
    notes = rf"\parbox{{\linewidth}}{{\footnotesize {latex(' '.join(grid.notes))}}}"
    comment = r"% Needs \usepackage[T1]{fontenc} and \usepackage{array,booktabs,graphicx,longtable}."
    if len(grid.rows) * (1 + stacked) > _MOST_LINES_IN_A_FLOAT:
        size = r"\scriptsize" if len(grid.headers) > 6 else r"\small"
        lines = [
            rf"\begingroup{size}\setlength{{\tabcolsep}}{{4pt}}",
            rf"\begin{{longtable}}{{{specification}}}",
            *(caption + r"\\", *head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"),
            *body,
            r"\end{longtable}",
            rf"\noindent\footnotesize {latex(' '.join(grid.notes))}\par\endgroup",
        ]
    else:
        lines = [
            r"\begin{table}[!htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            caption + r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{specification}}}",
            *head,
            *body,
            r"\bottomrule",
            r"\end{tabular}}\par\medskip",
            notes,
            r"\end{table}",
        ]
    return "\n".join([comment, *lines, ""])


def _alignment(grid: Grid, index: int) -> str:
    if grid.headers[index].style not in ("label", "text"):
        return "r"
    if max(len(row[index].text) for row in grid.rows) > _LONG_TEXT:
        return rf">{{\raggedright\arraybackslash}}p{{{0.25 if len(grid.headers) > 5 else 0.4}\linewidth}}"
    return "l"


def _line(texts: list[str]) -> str:
    return " & ".join(texts) + r" \\"


def _stack(anchor: str, top: str, bottom: str) -> str:
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}r@{{}}}}{top}\\{bottom}\end{{tabular}}"


def _header(header: Entry) -> str:
    if header.style == "published":
        return _stack("b", *(rf"\scriptsize {latex(part)}" for part in header.text.split(" ", 1)))
    return latex(header.text)


def _entry(entry: Entry, stacked: bool) -> str:
    text = latex(entry.text)
    if entry.strong:
        text = rf"\textbf{{{text}}}"
    elif text and entry.style in ("absent", "published"):
        text = rf"\textit{{{text}}}"
    if not entry.interval:
        return text
    interval = rf"{{\scriptsize {latex(entry.interval)}}}"
    return _stack("t", text, "[-2pt]" + interval) if stacked else f"{text} {interval}"
