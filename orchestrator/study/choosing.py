"""Which cells --only asks for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from ecgclip_core.errors import InputError
from ecgclip_core.settings import suggestion
from orchestrator.engine.plan import matches
from orchestrator.study.questions import NoAnswerError

Content = TypeVar("Content")


def cell_names(table: Any, row: str, column: str) -> tuple[str, ...]:
    """A row's name selects its cells but not their comparisons, which would also train the other side."""
    own = () if table.role == "difference" else (row, column, f"{row} / {column}")
    return table.key, table.title, *own


def chosen_cells(
    patterns: Sequence[str], cells: Sequence[tuple[Content | NoAnswerError, tuple[str, ...]]]
) -> list[Content]:
    """Of cells with their names, those that are asked for and can be computed."""
    for pattern in patterns:
        if not any(matches([pattern], *names) for _, names in cells):
            known = {name for _, names in cells for name in names if " / " not in name}
            raise InputError(f'--only "{pattern}" matches no table, row or column. {suggestion(pattern, known)}')
    chosen = [content for content, names in cells if not patterns or matches(patterns, *names)]
    computable = [content for content in chosen if not isinstance(content, NoAnswerError)]
    if not computable:
        first = next(content for content in chosen if isinstance(content, NoAnswerError))
        raise InputError(f"None of the chosen cells can be computed: {first.reason}. {first.detail}")
    return computable
