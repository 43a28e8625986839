"""Prompts and captions that are made from the names of classes and findings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ecgclip_core.errors import InputError
from ecgclip_core.model.supervision import ON_LABELS, Supervision
from ecgclip_core.text.captions import TERM_SEPARATOR, Captions
from ecgclip_core.text.findings import MEMBERS
from ecgclip_core.text.prompts import CLASS_NAMES, Prompts

if TYPE_CHECKING:
    from polars import DataFrame


def member_prompts() -> Prompts:
    """Each class by the findings that make it up."""
    superclasses = {
        name: tuple(text for texts in members.values() for text in texts) for name, members in MEMBERS.items()
    }
    subclasses = {name: texts for members in MEMBERS.values() for name, texts in members.items()}
    return Prompts(templates=("{}",), phrases={"superclass": superclasses, "subclass": subclasses})


class LabelCaptions(Captions):
    """Each record's classes, by name. A model trained on these is label-supervised."""

    def sources(self, records: DataFrame) -> list[str]:
        tasks = [task for task in CLASS_NAMES if f"labels:{task}" in records.columns]
        if not tasks:
            raise InputError("LabelCaptions needs a cohort with labels.")
        return [
            TERM_SEPARATOR.join(
                dict.fromkeys(
                    CLASS_NAMES[task].get(name, name) for task, names in zip(tasks, row, strict=True) for name in names
                )
            )
            for row in records.select(f"labels:{task}" for task in tasks).iter_rows()
        ]

    def supervision(self) -> Supervision:
        return ON_LABELS

    def texts(self, train: Sequence[str], validation: Sequence[str]) -> tuple[list[str], list[str]]:
        return [text.lower() for text in train], [text.lower() for text in validation]

    def describe(self) -> str:
        return "the names of each record's classes"
