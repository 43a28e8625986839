"""`ecgclip data check` and `ecgclip data generate`."""

from __future__ import annotations

import json
import shlex
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_SHOWN = 100  # of missing records and of leaks: half a download would otherwise fill the screen with ids


def check(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="A data folder or a manifest. Several are also checked for what they share.",
        ),
    ],
    rate_hz: Annotated[float, typer.Option("--rate", min=1, help="The rate that the model reads, in Hz.")] = 100,
    window_s: Annotated[float, typer.Option("--window", min=0.1, help="The seconds that the model reads.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with an object for each cohort.")] = False,
) -> None:
    """Read every record of a cohort: counts by split and class, unusable records and why, and leaks."""
    from rich.console import Console
    from rich.progress import Progress

    from ecgclip_core.data.inspection import inspect_cohorts
    from ecgclip_core.data.source import sources_at

    sources = [source for path in paths for source in sources_at(path)]
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Reading records", total=None)
        accounts = inspect_cohorts(
            sources, rate_hz, window_s, lambda done, total: bar.update(task, completed=done, total=total)
        )
    if as_json:
        print(json.dumps(accounts, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for account in accounts:
        _show(console, account)


def generate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets the folders ptb-xl and ecg-arrhythmia.")],
    records: Annotated[int, typer.Option(help="Records in PTB-XL's layout.")] = 600,
    external_records: Annotated[int, typer.Option(help="Records in Chapman-Shaoxing's layout.")] = 150,
    seed: int = 0,
) -> None:
    """Write small synthetic cohorts, to try a study without real data."""
    from ecgclip_core.data import synthetic

    synthetic.generate(folder, records=records, external_records=external_records, seed=seed)
    print(f"Wrote {records:,} + {external_records:,} synthetic ECGs. Use them with: --data {shlex.quote(str(folder))}")


def _show(console: Console, account: dict[str, Any]) -> None:
    console.print(_printable(f"{account['title']}: {account['path']}"), style="bold", soft_wrap=True)
    whole = f", of {account['expected']:,} in the whole cohort" if account["expected"] > account["total"] else ""
    console.print(f"{account['kept']:,} kept + {account['excluded']:,} excluded = {account['total']:,} total{whole}")
    if account["kept"]:
        console.print(_table(account["groups"]))
    for line in [*_facts(account), *_faults(account), ""]:
        console.print(_printable(line), soft_wrap=True)


def _table(groups: dict[str, Any]) -> Table:
    from rich import box
    from rich.table import Column, Table

    rows = {
        group: {name: counts[name] for name in ("records", "patients", "scored")}
        | {f" {name}": count for name, count in counts["classes"].get("superclass", {}).items()}
        for group, counts in groups.items()
    }
    if len(rows) <= len(rows["all"]):  # the longer side runs down the page
        rows = {name: {group: row[name] for group, row in rows.items()} for name in rows["all"]}
    headings = (Column(_printable(name.strip()), justify="right") for name in next(iter(rows.values())))
    table = Table("", *headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, row in rows.items():
        table.add_row(_printable(name.strip()), *(f"{count:,}" for count in row.values()))
    return table


def _facts(account: dict[str, Any]) -> list[str]:
    if not account["kept"]:
        return []
    lengths = account["lengths_s"]
    listed = {
        **{
            f"Task {task}": [f"{name} {count:,}" for name, count in classes.items()]
            for task, classes in account["groups"]["all"]["classes"].items()
            if task != "superclass"
        },
        "Not assessed, since no record has them": account["not_assessed"],
        "Rates": [f"{rate} Hz ({count:,})" for rate, count in account["rates_hz"].items()],
        "Lengths": [f"{name} {seconds:.4g} s" for name, seconds in lengths.items()],
        "Unmapped codes": [f"{code} ({count:,})" for code, count in account["unmapped_codes"].items()],
    }
    return [f"{name}: {', '.join(items)}" for name, items in listed.items() if items] + account["notes"]


def _faults(account: dict[str, Any]) -> list[str]:
    from ecgclip_core.data.survey import MISSING

    by_reason = defaultdict(list)
    for unusable in account["unusable"]:
        by_reason[unusable["reason"]].append(unusable["record"])
    lines = []
    for reason, records in by_reason.items():
        shown = records[:_SHOWN] if reason == MISSING else records
        more = f" and {len(records) - len(shown):,} more, which --json lists" if shown != records else ""
        lines += [f"Excluded ({len(records):,}), because {reason}:", f"  {', '.join(shown)}{more}"]
    for leak in account["leaks"][:_SHOWN]:
        where = "" if leak["trained_on"] == account["path"] else f" in {leak['trained_on']}"
        lines.append(
            f"Leak: {leak['test_record']} has the {leak['shared']} of training record {leak['training_record']}{where}"
        )
    if len(account["leaks"]) > _SHOWN:
        lines.append(f"{len(account['leaks']) - _SHOWN:,} more leaks, which --json lists")
    return [*lines, account["shortfall"]] if account["shortfall"] else lines


def _printable(text: str) -> str:
    """Names from a manifest must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
