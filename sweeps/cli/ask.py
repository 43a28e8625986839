"""`ecgclip ask`: put a question about an ECG to a trained language model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from ecgclip_core.errors import InputError, require_extra
from reports.escaping import one_line
from sweeps.cli.flags import DeviceFlag, JsonFlag, RateFlag, UnitsFlag
from sweeps.cli.prediction_output import notice


def ask(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .safetensors file from `ecgclip export language`.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A WFDB, CSV, Excel, .npy or DICOM file.")],
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    second: Annotated[Path | None, typer.Option(metavar="FILE", help="The second ECG of a question about two.")] = None,
    rate: RateFlag = None,
    units: UnitsFlag = None,
    device: DeviceFlag = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Answer a question about an ECG. For research only."""
    from ecgclip_core.data.files.read import read_ecg
    from ecgclip_core.model.header import weights_header

    weights_header(model, "answerer")
    if not question.strip():
        raise InputError('The question needs some text, as in "Does this ECG show hypertrophy?"')
    require_extra("peft", "language")
    ecgs = [read_ecg(path, rate, units) for path in (file, second) if path]

    from ecgclip_core.language.release import ReleasedAnswerer

    answerer = ReleasedAnswerer(model, device)
    answer = answerer.answer(ecgs, question.strip())
    typer.echo(notice(answerer.synthetic, calibrated=True), err=True)
    typer.echo(json.dumps({"question": question, "answer": answer}) if as_json else one_line(answer))
