"""The parts of a document, in no format yet. All text in them is plain, and each renderer escapes it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ecgclip_core.explain.worked_example import WorkedExample

Style = Literal["label", "text", "code", "value", "number", "published", "absent"]


@dataclass(frozen=True)
class Entry:
    text: str
    style: Style = "text"
    interval: str = ""
    strong: bool = False
    runs: tuple[str, ...] = ()
    hint: str = ""  # shown on hover


@dataclass(frozen=True)
class TextTable:
    headers: tuple[Entry, ...]  # a header's style is its column's
    rows: tuple[tuple[Entry, ...], ...]
    title: str = ""
    key: str = ""  # a table of results has one, and becomes a LaTeX file
    notes: tuple[str, ...] = ()
    folded: bool = False  # shown on request, under its title


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class FactList:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Plot:
    name: str  # figures/NAME.svg and .pdf
    caption: str
    svg: bytes
    pdf: bytes


@dataclass(frozen=True)
class Samples:
    """Shown in the page only."""

    title: str
    images: Sequence[str]  # base64 PNG


@dataclass(frozen=True)
class Authored:
    """The one exception to plain text: Markdown that the card's author wrote."""

    markdown: str


Block = TextTable | Heading | Paragraph | Bullets | FactList | Code | Plot | Samples | Authored | WorkedExample

SECTIONS = {
    "summary": "Summary",
    "model_details": "Model details",
    "variants": "Variants",
    "intended_use": "Intended use",
    "out_of_scope": "Out of scope",
    "how_to_use": "How to use",
    "training_data": "Training data",
    "preprocessing": "Preprocessing",
    "configuration": "Configuration",
    "results": "Results",
    "gallery": "Gallery",
    "curves": "Curves",
    "search": "Search",
    "compute": "Compute",
    "limitations": "Limitations",
    "reproduction": "Reproduction",
    "citations": "Citations",
}


@dataclass(frozen=True)
class Document:
    title: str
    notices: Sequence[str]  # what a reader must know before any number
    sections: dict[str, list[Block]]  # keyed as SECTIONS, without the empty ones


def plain_table(
    columns: Sequence[tuple[str, Style]],
    rows: Iterable[Sequence[str]],
    *,
    title: str = "",
    notes: Sequence[str] = (),
    folded: bool = False,
) -> TextTable:
    return TextTable(
        headers=tuple(Entry(*column) for column in columns),
        rows=tuple(tuple(Entry(text, style) for text, (_, style) in zip(row, columns, strict=True)) for row in rows),
        title=title,
        notes=tuple(notes),
        folded=folded,
    )
