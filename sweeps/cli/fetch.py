"""`ecgclip data fetch`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ecgclip_core.data.fetch import PHYSIONET, fetch_cohort
from ecgclip_core.errors import InputError


def fetch(
    cohort: Annotated[str, typer.Argument(metavar="ptb-xl|chapman", help="The cohort to download.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar="ECGCLIP_DATA", help="The folder that holds your cohorts.")
    ] = None,
    rate: Annotated[
        int | None, typer.Option(metavar="100|500", help="In Hz. PTB-XL's default is 100; Chapman has only 500.")
    ] = None,
    url: Annotated[str, typer.Option(metavar="BASE", help="A mirror with PhysioNet's layout.")] = PHYSIONET,
) -> None:
    """Download a public cohort from PhysioNet and check it. Run it again to resume."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    if data is None:
        raise InputError("there is no folder to download into. Give --data DIR or set ECGCLIP_DATA")
    console = Console(stderr=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as progress:
        task = progress.add_task("Fetching files", total=None)

        def show(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)
            if not console.is_terminal and done and done % 2000 == 0:  # a log shows no bar
                typer.echo(f"{done:,} of {total:,} files", err=True)

        fetched = fetch_cohort(cohort, data.expanduser(), rate, url, show)
    typer.echo(
        f"{fetched.folder} is complete at {fetched.rate_hz} Hz: {fetched.downloaded:,} files downloaded, "
        f"{fetched.present:,} already there, all matching their checksums."
    )
    if fetched.replaced:
        typer.echo(f"Files that were there with other contents are kept as NAME.replaced: {fetched.replaced:,}.")
