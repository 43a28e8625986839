"""A blinded judge of two reports on one ECG."""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from ecgclip_core.explain.chat import Request
from ecgclip_core.explain.report import Report, unfenced

TASK = (
    "Two reports were written on one ECG. Which agrees better with the reference, and supports its claims better? "
    'Neither order nor length matters, and there is no tie. Reply with {"winner": "A"} or {"winner": "B"}.'
)


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    winner: Literal["A", "B"]


def hidden_order(ecgs: int, rounds: int, seed: int) -> np.ndarray:
    """[ecgs, rounds]: whether the guided report comes first. In each round it does for a random half."""
    random = np.random.default_rng([seed, 8])
    return np.column_stack([random.permutation((np.arange(ecgs) + turn) % 2 == 0) for turn in range(rounds)])


def verdict_request(context: str, reference: str, first: Report, second: Report) -> Request:
    reports = {
        f"Report {letter}": "\n".join(f"{name}: {text}" for name, text in report.texts().items())
        for letter, report in (("A", first), ("B", second))
    }
    sections = {"Classifier output": context, "Reference": reference, **reports, "Task": TASK}
    return Request(purpose="verdict", sections=sections, schema=Verdict.model_json_schema(), max_tokens=64)


def first_won(reply: str) -> bool | None:
    """None for a reply that is no verdict."""
    try:
        return Verdict.model_validate_json(unfenced(reply)).winner == "A"
    except ValidationError:
        return None
