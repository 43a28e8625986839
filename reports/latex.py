"""Tables for a paper: a booktabs file for each, and a document that compiles them all."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence

from reports.blocks import Document, Entry, TextTable
from reports.escaping import latex

_MOST_LINES_IN_A_FLOAT = 36
_LONG_TEXT = 28  # characters; a column with a longer text wraps
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,booktabs,graphicx}
"""


def latex_files(document: Document, *, synthetic: bool) -> dict[str, str]:
    grids = [block for blocks in document.sections.values() for block in blocks if isinstance(block, TextTable)]
    tables = {f"tables/{_stem(grid.key)}.tex": _table(grid, synthetic) for grid in grids if grid.key and grid.rows}
    if not tables:
        return {}
    body = [rf"\section*{{{latex(document.title)}}}", *(rf"\noindent {latex(text)}\par" for text in document.notices)]
    for index, name in enumerate(tables, 1):
        if index % 16 == 0:  # LaTeX can keep only so many floats waiting
            body.append(r"\clearpage")
        body.append(rf"\input{{{name}}}")
    return tables | {"tables.tex": "\n".join([_PREAMBLE + r"\begin{document}", *body, r"\end{document}", ""])}


def _stem(key: str) -> str:
    """A name that both a file system and LaTeX take."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", key)
    return stem if stem == key else f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _table(grid: TextTable, synthetic: bool) -> str:
    """A long table is a float for each page: unlike a longtable, those shrink to any width and suit two columns."""
    # With many columns, an interval goes under its value.
    stacked = len(grid.headers) > 5 and any(entry.interval for row in grid.rows for entry in row)
    specification = "@{}" + "".join(_alignment(grid, index) for index in range(len(grid.headers))) + "@{}"
    wraps = stacked or "p{" in specification
    step = _MOST_LINES_IN_A_FLOAT // 2 if wraps else _MOST_LINES_IN_A_FLOAT
    title = latex(grid.title + " (synthetic data)" * synthetic)
    lines = [r"% Needs \usepackage[T1]{fontenc} and \usepackage{array,booktabs,graphicx}."]
    for start in range(0, len(grid.rows), step):
        is_last = start + step >= len(grid.rows)
        caption = rf"\caption{{{title}}}\label{{tab:{_stem(grid.key)}}}"
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\addtocounter{{table}}{{-1}}\caption[]{{{title}, continued}}" if start else caption,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{specification}}}",
            r"\toprule",
            _line([_header(header) for header in grid.headers]),
            r"\midrule",
            *_body(grid.rows[start : start + step], stacked),
            r"\bottomrule",
            r"\end{tabular}}",
            *([rf"\par\medskip\parbox{{\linewidth}}{{\footnotesize {latex(' '.join(grid.notes))}}}"] * is_last),
            r"\end{table}" if is_last else r"\end{table}\clearpage",
        ]
    return "\n".join([*lines, ""])


def _body(rows: Sequence[Sequence[Entry]], stacked: bool) -> Iterator[str]:
    for index, row in enumerate(rows):
        texts = [_entry(entry, stacked) for entry in row]
        if index and row[0] == rows[index - 1][0]:
            texts[0] = ""
        elif index and stacked:
            yield r"\addlinespace"
        yield _line(texts)


def _alignment(grid: TextTable, index: int) -> str:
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
