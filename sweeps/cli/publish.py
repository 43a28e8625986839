"""`ecgclip report`, `ui` and `export`."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ecgclip_core.errors import InputError
from sweeps.cli.flags import CardFlag, JsonFlag, PresetFilter, StoreFlag, StudyName

if TYPE_CHECKING:
    from orchestrator.engine.store import Store
    from orchestrator.records import StudyRecord


def report_folder(store: Store, study: StudyRecord) -> Path:
    return store.local / "reports" / f"{study.name}-{study.preset}"


def show_results(study: StudyRecord, card: Path, as_json: bool) -> None:
    from rich.console import Console

    from reports.rows import cell_rows
    from reports.terminal import print_tables

    if as_json:
        search = {"search": study.search.model_dump(mode="json")} if study.search else {}
        about = {"study": study.name, "preset": study.preset, "synthetic": study.synthetic, "complete": study.complete}
        print(
            json.dumps(about | {"run_id": study.run, "card": str(card), "cells": cell_rows(study)} | search, indent=1)
        )
        return
    print_tables(study, Console(width=None if sys.stdout.isatty() else 140))
    print(f"\nCard{' (synthetic data)' * study.synthetic}: {card}\nPage: {card.with_name('report.html')}")


def report(
    study: StudyName = None,
    preset: PresetFilter = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="The id of a study's run in MLflow.")] = None,
    store: StoreFlag = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: STORE/reports/STUDY-PRESET]")] = None,
    card: CardFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a study's card, page, tables and figures again, from MLflow alone."""
    from orchestrator.engine.store import Store
    from orchestrator.tracking.load import load_study
    from reports.build import write_report

    opened = Store(store)
    record = load_study(opened, study, preset, run_id=run)
    show_results(record, write_report(record, out or report_folder(opened, record), card=card), as_json)


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    study: StudyName = None,
    preset: PresetFilter = None,
    store: StoreFlag = None,
    card: CardFlag = None,
) -> None:
    """Write a study's main models, their code and the card as a folder for the Hugging Face Hub."""
    from orchestrator.engine.store import Store

    export_study(Store(store), study, preset, out, card)


def export_study(store: Store, study: str | None, preset: str | None, out: Path, card: Path | None) -> None:
    from orchestrator.engine.journal import journals
    from orchestrator.study.export import export_models
    from orchestrator.tracking.load import load_study
    from reports.authorship import load_card
    from reports.build import write_report

    found = [
        entry for entry in journals(store) if study in (None, entry["study"]) and preset in (None, entry["preset"])
    ]
    if not found:
        asked = " ".join(filter(None, ("study", study, preset)))
        raise InputError(f"The store {store.root} holds no {asked}. `ecgclip status` lists what it has.")
    record = load_study(store, key=found[-1]["key"])
    own_text = [
        file
        for file in (card, out / "card.toml", report_folder(store, record) / "card.toml")
        if file and (file == card or file.exists())
    ]
    if own_text:
        load_card(own_text[0])
    names = export_models(store, found[-1], out)
    write_report(record, out, card=own_text[0] if own_text else None)
    print(f"Exported {', '.join(names)}{' (trained on synthetic data)' * record.synthetic} to {out}", file=sys.stderr)


def ui(store: StoreFlag = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on this machine only."""
    from orchestrator.engine.store import Store
    from orchestrator.tracking.server import ui_command, ui_url

    opened = Store(store)
    command = ui_command(opened, port)
    if command is None:
        print(f"This store's runs are on the server at {ui_url(opened)}")
        return
    print(f"MLflow: http://127.0.0.1:{port}  (Ctrl-C stops it)", flush=True)
    os.execv(command[0], command)
