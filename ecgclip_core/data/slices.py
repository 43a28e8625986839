"""Subgroups of a cohort, by any of its columns."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ecgclip_core.data.tables import to_numbers
from ecgclip_core.errors import InputError
from ecgclip_core.settings import Settings, suggestion

if TYPE_CHECKING:
    from polars import DataFrame


class Between(Settings):
    """Both ends count. Ages are taken in whole years."""

    low: float | None = None
    high: float | None = None


Condition = Between | str | float | tuple[str | float, ...]
Slice = dict[str, Condition]  # a record is in the slice if it meets every condition


def in_slice(records: DataFrame, conditions: Slice) -> np.ndarray:
    """[records] booleans. A record whose value is unknown is in no slice."""
    mask = np.ones(len(records), bool)
    for name, condition in conditions.items():
        column = "_".join(name.casefold().replace("-", " ").split())
        if column not in records.columns:
            raise InputError(
                f'The cohort has no column "{name}" to take a subgroup by. {suggestion(column, records.columns)}'
            )
        texts = records[column].cast(str).fill_null("").str.to_lowercase()
        wanted: Any = condition if isinstance(condition, tuple | list) else (condition,)
        if all(isinstance(value, str) for value in wanted):
            mask &= texts.is_in([value.lower() for value in wanted]).to_numpy()
            continue
        numbers = to_numbers(texts.to_list(), f'the column "{name}"')
        numbers = np.floor(numbers) if column == "age" else numbers
        if isinstance(condition, Between):
            mask &= numbers >= (-np.inf if condition.low is None else condition.low)
            mask &= numbers <= (np.inf if condition.high is None else condition.high)
        else:
            mask &= np.isin(numbers, wanted)
    return mask


def has_or_mentions(records: DataFrame, conditions: dict[str, str]) -> np.ndarray:
    """[records] booleans. `conditions` maps a class of any task to a regular expression for its mention in a report."""
    mask = np.zeros(len(records), bool)
    for name, pattern in conditions.items():
        labelled = [
            records[column].list.contains(name).to_numpy() for column in records.columns if column.startswith("labels:")
        ]
        try:
            mentions = re.compile(pattern, re.IGNORECASE)
        except re.error as error:
            raise InputError(f'train.without: "{pattern}" is not a regular expression: {error}.') from None
        mask |= np.any([*labelled, np.array([bool(mentions.search(report)) for report in records["report"]])], axis=0)
    return mask
