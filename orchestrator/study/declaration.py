"""A study as its author writes it: a base recipe and grids of variations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ecgclip_core.data.slices import Slice
from ecgclip_core.data.source import Source
from ecgclip_core.errors import InputError
from ecgclip_core.recipe import Recipe
from orchestrator.engine.digests import digest

Changes = Mapping[str, Any]  # dotted setting -> value


@dataclass(frozen=True)
class Weights:
    """A model that the user already has, from `ecgclip export`."""

    file: str | Path


@dataclass(frozen=True)
class Scores:
    """Another model's scores: a table with a `record` column and one column for each class."""

    file: str | Path
    supervision: str = "as supplied"


@dataclass(frozen=True)
class Only:
    """A row that applies to one column, which may be a new one."""

    column: str
    changes: Changes | Weights | Scores


Row = Changes | Weights | Scores | Only


@dataclass(frozen=True)
class Grid:
    title: str
    rows: Mapping[str, Row]
    columns: Mapping[str, Changes] | None  # None: the main models
    against: str  # "main", or "previous" for a ladder
    tasks: Sequence[str]
    seeds: int | None  # at most so many


@dataclass(frozen=True)
class Classes:
    title: str
    task: str
    rows: Sequence[str]
    columns: Mapping[str, Changes]


@dataclass(frozen=True)
class Subgroups:
    title: str
    rows: Mapping[str, Slice]
    gaps: Sequence[tuple[str, str]]
    changes: Changes


@dataclass(frozen=True)
class Reference:
    """A published recipe, against which the card marks each setting as published, assumed or changed."""

    recipe: Recipe
    stated: Sequence[str]  # the settings that the publication gives
    values: Mapping[tuple[str, str, str, str], float] = field(default_factory=dict)  # table, row, column, metric


def key_of(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-") or "table"


def file_stems(names: Iterable[str], joiner: str = "-") -> dict[str, str]:
    """For each name, a stem that no other has. It keeps letters of any script."""
    words = {name: re.sub(r"[\W_]+", joiner, name.lower()).strip(joiner)[:60] for name in names}
    taken = Counter(words.values())
    return {
        name: stem if stem and taken[stem] == 1 else joiner.join(filter(None, (stem, digest(name)[:6])))
        for name, stem in words.items()
    }


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name):
        raise InputError(f'A study\'s name becomes a folder\'s: use letters, digits, "-" and "_", not "{name}".')
    return name


class Study:
    def __init__(self, name: str, base: Recipe, *, reference: Reference | None = None) -> None:
        self.name, self.base, self.reference = checked_name(name), base, reference
        self.main: dict[str, Changes | Weights | Scores] = {"Model": {}}
        self.releases: dict[str, str] = {"Model": "main"}
        self.grids: list[Grid] = []
        self.subgroup_tables: list[Subgroups] = []
        self.class_tables: list[Classes] = []
        self.externals: list[Source] = []

    def models(
        self, columns: Mapping[str, Changes | Weights | Scores], *, release: Mapping[str, str] | None = None
    ) -> None:
        """The main models: each gets every table. `release` names their files in an export."""
        if not columns:
            raise InputError("A study needs at least one main model.")
        self.main = dict(columns)
        self.releases = file_stems(columns, "_") | dict(release or {})
        stems = list(self.releases.values())
        if len({stem.lower() for stem in stems}) < len(stems) or not all(
            re.fullmatch(r"\w[\w.-]*", stem) for stem in stems
        ):
            raise InputError(
                f"The models' files need distinct, plain names, not {stems}. Give them with release={{...}}."
            )

    def grid(
        self,
        title: str,
        *,
        rows: Mapping[str, Row],
        columns: Mapping[str, Changes] | None = None,
        against: str = "main",
        tasks: Sequence[str] = ("superclass",),
        seeds: int | None = None,
    ) -> None:
        """Zero-shot AUROC for each row's changes to each column, and each row's paired difference from the first.

        With `against="previous"` the grid is a ladder: each row keeps the changes above it, and is compared with
        the row before.
        """
        if against not in ("main", "previous") or not rows:
            raise InputError(f'The grid "{title}" needs rows, and against="main" or "previous".')
        self.grids.append(Grid(title, dict(rows), columns, against, tuple(tasks), seeds))

    def classes(self, title: str, *, task: str, rows: Sequence[str], columns: Mapping[str, Changes]) -> None:
        """Zero-shot AUROC of single classes, under each column's changes to the base recipe."""
        self.class_tables.append(Classes(title, task, tuple(rows), dict(columns)))

    def subgroups(
        self,
        title: str,
        *,
        rows: Mapping[str, Slice],
        gaps: Sequence[tuple[str, str]] = (),
        changes: Changes | None = None,
    ) -> None:
        """The main models on slices of the test set. `changes` trains them anew, as with {"train.on": {"sex": "male"}}."""
        if unknown := [name for gap in gaps for name in gap if name not in rows]:
            raise InputError(f'A gap of "{title}" names "{unknown[0]}", which is not one of its rows.')
        self.subgroup_tables.append(Subgroups(title, dict(rows), tuple(gaps), changes or {}))

    def keep_only_base(self) -> None:
        """Drops the columns and grids, which vary what weights to be fine-tuned have already settled."""
        self.models({"Fine-tuned": {}}, release={"Fine-tuned": "main"})
        self.grids, self.class_tables, self.reference = [], [], None

    def external(self, source: Source) -> None:
        """The main models on all of another cohort, with the thresholds and calibration of their own."""
        if any(other.name == source.name for other in self.externals):
            raise InputError(f'Two external cohorts are named "{source.name}". Give each a name of its own.')
        self.externals.append(source)
