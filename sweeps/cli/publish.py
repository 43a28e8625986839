"""`ecgclip report`, `ui` and `export`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ecgclip_core.errors import InputError
from sweeps.cli.flags import CardFlag, JsonFlag, PresetFilter, StoreFlag, StudyName

if TYPE_CHECKING:
    from orchestrator.engine.journal import Journal
    from orchestrator.engine.lease import Lease
    from orchestrator.engine.store import Store
    from orchestrator.records import StudyRecord


def report_folder(store: Store, study: StudyRecord) -> Path:
    return store.local / "reports" / f"{study.name}-{study.preset}"


def publish_run(
    lease: Lease,
    journal: Journal,
    study: StudyRecord,
    out: Path | None,
    card: Path | None,
    as_json: bool,
    say: Callable[[str], None],
) -> None:
    """Each plan has a folder of its own, and the study's folder shows the latest. It names the first if they may differ."""
    from orchestrator.engine.digests import digest
    from orchestrator.engine.journal import plan_names
    from orchestrator.studies.search.experiment import winner_file
    from reports.build import write_report

    store, latest = lease.store, report_folder(lease.store, study)
    is_alone = sum(name.rpartition("-")[0] == latest.name for name in plan_names(store)) == 1
    with lease.exclusively(f"report-{digest(str(out.resolve()) if out else latest.name)[:12]}"):
        own = write_report(study, out or latest.with_name(journal["name"]), card=card, also=None if out else latest)
    show_results(study, latest / own.name if is_alone and not out else own, as_json)
    if study.search and study.search.winner is not None:
        say(f"Best recipe, for --base: {winner_file(store, latest.name if is_alone else journal['key'])}")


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
    plan: Annotated[
        str | None, typer.Option(metavar="NAME", help="A plan from `status`. [default: the latest]")
    ] = None,
    store: StoreFlag = None,
    card: CardFlag = None,
) -> None:
    """Write a study's main models, their code and the card as a folder for the Hugging Face Hub."""
    from orchestrator.engine.journal import journals
    from orchestrator.engine.store import Store
    from orchestrator.tracking.load import load_study

    opened, asked = Store(store), {"study": study, "preset": preset, "name": plan}
    found = [one for one in journals(opened) if all(value in (None, one[key]) for key, value in asked.items())]
    if not found:
        names = " ".join(filter(None, ("study", *asked.values())))
        raise InputError(f"The store {opened.root} holds no {names}. `ecgclip status` lists what it has.")
    export_plan(opened, found[-1], load_study(opened, key=found[-1]["key"]), out, card)


def export_plan(store: Store, journal: Journal, record: StudyRecord, out: Path, card: Path | None) -> None:
    from orchestrator.experiment.export import export_models
    from reports.authorship import load_card
    from reports.build import write_report

    latest, say = report_folder(store, record), partial(print, file=sys.stderr)
    places = (folder / "card.toml" for folder in (out, latest.with_name(journal["name"]), latest))
    if own_text := card or next((file for file in places if file.exists()), None):
        load_card(own_text)
    names = export_models(store, journal, out, say)
    write_report(record, out, card=own_text)
    say(f"Exported {', '.join(names)}{' (trained on synthetic data)' * record.synthetic} to {out}")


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
