"""The `ecgclip` command."""

from __future__ import annotations

import argparse
import inspect
import re
import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from ecgclip_core.data.fetch import PHYSIONET
from ecgclip_core.errors import InputError
from sweeps.cli.ask import ask
from sweeps.cli.check import check, generate
from sweeps.cli.explain import explain
from sweeps.cli.failure import reporting_errors
from sweeps.cli.fetch import fetch
from sweeps.cli.flags import PLAIN
from sweeps.cli.predict import predict
from sweeps.cli.publish import export, report, ui
from sweeps.cli.upkeep import gc, status

STUDIES = ("ablations", "recipe", "search", "language", "explain")

app = typer.Typer(
    help="Ablations and sweeps for ECG-language models. For research only.", no_args_is_help=True, **PLAIN
)
data = typer.Typer(help="Download, check or generate cohorts.", no_args_is_help=True)


class _Verbatim(TyperCommand):
    """Its arguments are the study's, and reach it as they were typed, "--" included."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return []


_study_command = partial(app.command, cls=_Verbatim, add_help_option=False)


def _run_file(arguments: list[str], about: str | None = None) -> None:
    """`about` is the help of a command other than `run`. The study may be left out, and is then the first."""
    if about and "--help" in arguments:
        print(f"{inspect.cleandoc(about)}\n\n`ecgclip run STUDY --help` lists a study's options.")
        return
    study, *options = arguments if arguments and not arguments[0].startswith("-") else [STUDIES[0], *arguments]
    file = Path(__file__).parents[1] / f"{study}.py" if study in STUDIES else Path(study).resolve()
    if file.suffix != ".py" or not file.is_file():
        raise InputError(f'There is no study "{study}". Name one of {", ".join(STUDIES)}, or a Python file.')
    if study not in STUDIES:
        sys.path.insert(0, str(file.parent))  # as `python FILE` does
    sys.argv = [str(file), *options]
    runpy.run_path(str(file), run_name="__main__")
    raise InputError(f"{study} ran no study. End it with: main(your_function)")


@_study_command()
def run(context: typer.Context) -> None:
    """Run a study: a built-in one, or your own file. `ecgclip run ablations --help` lists the options."""
    _run_file(context.args if context.args and not context.args[0].startswith("-") else ["--help"])


@_study_command()
def doctor(context: typer.Context) -> None:
    """Check that each node can run a study, and forecast its memory and hours.

    Usage: ecgclip doctor [STUDY] [STUDY'S OPTIONS] [--json]
    """
    from sweeps.cli import invocation, preparation

    invocation.ACTION.set(invocation.Action("doctor", preparation.doctor))
    _run_file(context.args, doctor.__doc__)


@_study_command()
def download(context: typer.Context) -> None:
    """Download the public cohorts and pretrained models that a study needs.

    Usage: ecgclip download [STUDY] --data DIR [STUDY'S OPTIONS] [--url BASE]

    --url names another mirror of PhysioNet.
    """
    from sweeps.cli import invocation, preparation

    own = argparse.ArgumentParser("ecgclip download", add_help=False, allow_abbrev=False)
    own.add_argument("--url", default=PHYSIONET)
    options, arguments = own.parse_known_args(context.args)
    invocation.ACTION.set(invocation.Action("download", partial(preparation.download, options.url), creates_data=True))
    _run_file(arguments, download.__doc__)


@_study_command()
def slurm(context: typer.Context) -> None:
    """Submit a study as a SLURM job that queues itself again until the card is written.

    Usage: ecgclip slurm [STUDY] [STUDY'S OPTIONS] [-- SBATCH'S OPTIONS]

    As in: ecgclip slurm ablations --data DIR -- --partition=gpu --time=12:00:00 --nodes=2
    With --dry-run it prints the batch script and submits nothing.
    """
    from sweeps.cli import invocation
    from sweeps.cli.slurm import submit

    end = [*context.args, "--"].index("--")
    for word in context.args[:end]:
        if re.match(r"--(time|partition|nodes|account|gres|gpus|cpus|mem|qos)|-[tpNAGc]", word):
            raise InputError(f'Options of sbatch come after "--", as in: ecgclip slurm STUDY --data DIR -- {word}')
    invocation.ACTION.set(invocation.Action("slurm", partial(submit, context.args[end + 1 :])))
    _run_file(context.args[:end], slurm.__doc__)


for command in (status, report, ui, export, predict, ask, explain, gc):
    app.command()(command)
for data_command in (fetch, check, generate):
    data.command()(data_command)
app.add_typer(data, name="data")


def main() -> None:
    reporting_errors(app)
