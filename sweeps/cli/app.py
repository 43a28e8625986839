"""The `ecgclip` command."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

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


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def run(context: typer.Context, study: Annotated[str, typer.Argument(metavar="STUDY|FILE.py")] = "--help") -> None:
    """Run a study: a built-in one, or your own file. `ecgclip run ablations --help` lists the options."""
    if study == "--help":
        study, context.args = STUDIES[0], ["--help"]
    file = Path(__file__).parents[1] / f"{study}.py" if study in STUDIES else Path(study).resolve()
    if file.suffix != ".py" or not file.is_file():
        raise InputError(f'There is no study "{study}". Name one of {", ".join(STUDIES)}, or a Python file.')
    if study not in STUDIES:
        sys.path.insert(0, str(file.parent))  # as `python FILE` does
    sys.argv = [str(file), *context.args]
    runpy.run_path(str(file), run_name="__main__")
    raise InputError(f"{study} ran no study. End it with: main(your_function)")


for command in (status, report, ui, export, predict, ask, explain, gc):
    app.command()(command)
for data_command in (fetch, check, generate):
    data.command()(data_command)
app.add_typer(data, name="data")


def main() -> None:
    reporting_errors(app)
