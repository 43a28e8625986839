"""From a study's record to its folder of card, page, tables and figures."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ecgclip_core.errors import InputError
from orchestrator.records import StudyRecord
from reports.authorship import Card, load_card
from reports.folder import ReportFolder, digest

if TYPE_CHECKING:
    from reports.document import Document


def write_report(study: StudyRecord, out: Path, *, card: Path | None = None, also: Path | None = None) -> Path:
    """Writes the report, unless it is there and up to date, and returns the card's path.

    `card` is the user's TOML file, by default card.toml in `out` or in `also`, which is a second folder to write.
    """
    places = [out, *([also] if also else [])]
    render = cache(partial(_render, study))
    for at, place in enumerate(places):
        own = card or next((one / "card.toml" for one in places[at:] if (one / "card.toml").is_file()), None)
        authorship = load_card(own) if own else Card()
        try:
            folder = ReportFolder(place)
            sources = _sources_digest(study, authorship)
            if not folder.is_built_from(_inputs(sources, folder)):
                files = _with_pages(study, authorship, *render(own), folder)
                folder.replace(files, _inputs(sources, folder))
        except OSError as error:
            raise InputError(
                f"The report cannot be written to {place}: {error}. Put that right, or name another folder with --out."
            ) from error
    return out / "README.md"


def _sources_digest(study: StudyRecord, card: Card) -> str:
    code = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".jinja", ".css"))
    return digest(b"\0".join([study.model_dump_json().encode(), repr(card).encode(), *map(Path.read_bytes, code)]))


def _inputs(sources: str, folder: ReportFolder) -> str:
    return " ".join([sources, *folder.kept_copies()])  # the card names the copies


def _render(study: StudyRecord, card: Path | None) -> tuple[Document, dict[str, bytes]]:
    # Imported here, so that a report that is up to date costs neither Matplotlib nor Jinja.
    from reports.document import compose
    from reports.figures.gallery import draw_all
    from reports.latex import latex_files
    from reports.rows import CELL_COLUMNS, cell_rows, csv_text, trial_rows

    pictures = draw_all(study)
    document = compose(study, load_card(card) if card else Card(), pictures)
    texts = latex_files(document, synthetic=study.synthetic) | {"cells.csv": csv_text(CELL_COLUMNS, cell_rows(study))}
    if trials := trial_rows(study):
        texts["trials.csv"] = csv_text(list(trials[0]), trials)
    for name, columns in study.card.sheets.items():
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        texts[f"{name}.csv"] = csv_text(list(columns), rows)
    files = {name: text.encode() for name, text in texts.items()}
    for name, picture in pictures.items():
        files |= {f"figures/{name}.svg": picture.svg, f"figures/{name}.pdf": picture.pdf}
    return document, files


def _with_pages(
    study: StudyRecord, card: Card, document: Document, others: dict[str, bytes], folder: ReportFolder
) -> dict[str, bytes]:
    from reports.card import render_card
    from reports.page import render_page

    def pages() -> dict[str, bytes]:
        noted = document
        if copies := folder.kept_copies():
            notice = (
                f"A rebuild replaced files that had been edited by hand. They are kept as: {', '.join(copies)}. "
                "Text in card.toml survives every rebuild. Delete the copies to clear this notice."
            )
            noted = replace(document, notices=[*document.notices, notice])
        return {
            "report.html": render_page(study, noted).encode(),
            "README.md": render_card(study, card, noted).encode(),
        }

    files = others | pages()
    if kept := folder.keep_edits(files):
        for name, copy in kept.items():
            logging.getLogger(__name__).warning("%s was edited by hand. It is kept as %s.", name, folder.path / copy)
        files |= pages()
    return files
