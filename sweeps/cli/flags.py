"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from ecgclip_core.errors import InputError

PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
StoreFlag = Annotated[
    str | None,
    typer.Option(
        "--store", envvar="ECGCLIP_STORE", metavar="DIR|URI", help="Where results are kept. [default: ~/ecgclip-runs]"
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CardFlag = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your authors, licence and text for the card, as TOML.")
]
PresetFilter = Annotated[str | None, typer.Option("--preset", help="Which preset's run. [default: the latest]")]
StudyName = Annotated[str | None, typer.Argument(metavar="[STUDY]", help="The study's name. [default: the latest]")]
RateFlag = Annotated[float | None, typer.Option(metavar="HZ", help="The rate of files that state none.")]
UnitsFlag = Annotated[str | None, typer.Option(metavar="mV|uV|V", help="The unit of files that state none.")]


def _usable(device: str) -> str:
    if device != "cpu":
        import torch

        if device != "cuda" or not torch.cuda.is_available():
            raise InputError(
                f'The device "{device}" cannot be used. Give --device cpu, or cuda where PyTorch sees a GPU.'
            )
    return device


DeviceFlag = Annotated[str, typer.Option(metavar="cpu|cuda", help="Where the models run.", callback=_usable)]
