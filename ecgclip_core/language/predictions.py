"""Reads the answers that another model gave."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecgclip_core.data.tables import read_table
from ecgclip_core.errors import InputError
from ecgclip_core.language.questions import json_rows
from ecgclip_core.language.recipe import CONDITIONS

_ALIASES = {"question_id": "id", "prediction": "answer", "response": "answer", "text": "answer"}
Predictions = dict[tuple[str, str, str], str]  # set or "", condition, id -> answer


def read_predictions(path: Path) -> Predictions:
    """Rows of `id` and `answer`, and optionally `condition` and `set`."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    is_json = path.suffix.lower() in (".json", ".jsonl")
    rows: list[Any] = json_rows(path) if is_json else read_table(path, ["id", "answer"], _ALIASES).to_dicts()
    found: Predictions = {}
    for number, given in enumerate(rows, 1):
        row = (
            {_ALIASES[name]: value for name, value in given.items() if name in _ALIASES} | given
            if isinstance(given, dict)
            else {}
        )
        condition, answer = str(row.get("condition") or "real").lower(), row.get("answer")
        if row.get("id") in (None, "") or "answer" not in row or condition not in CONDITIONS:
            raise InputError(
                f"{path}, row {number}: it needs an id and an answer, and any condition is one of {', '.join(CONDITIONS)}."
            )
        key = str(row.get("set") or ""), condition, str(row["id"])
        if key in found:
            raise InputError(f"{path}, row {number}: the question {key[2]} is answered a second time. Keep one answer.")
        found[key] = ", ".join(map(str, answer)) if isinstance(answer, list) else "" if answer is None else str(answer)
    return found


def answers_to(ids: Sequence[str], name: str, predictions: Predictions, path: Path) -> dict[str, list[str]]:
    """For each condition that the file has for the set `name`: an answer to every question."""
    found = {}
    for condition in CONDITIONS:
        answers = [predictions.get((name, condition, key), predictions.get(("", condition, key))) for key in ids]
        missing = [key for key, answer in zip(ids, answers, strict=True) if answer is None]
        if 0 < len(missing) < len(ids):
            raise InputError(
                f'{path} lacks {len(missing):,} of the {len(ids):,} questions of "{name}" ({condition}), such as {missing[0]}. '
                "Give each a row, with an empty answer where the model gave none."
            )
        if not missing:
            found[condition] = [answer or "" for answer in answers]
    return found
