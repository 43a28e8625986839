"""The tables that a study declares: grids, single classes and subgroups."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.data.slices import Slice
from ecgclip_core.data.source import Source
from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.recipe import Recipe
from orchestrator.experiment.context import Changes
from orchestrator.experiment.spec import NoValueError
from orchestrator.studies.clip.measurements import Evaluation, Quantity
from orchestrator.studies.clip.tables import Published, Tables
from orchestrator.studies.clip.variants import Layer, Scores, Seeds, Weights, applies_to_weights


@dataclass(frozen=True)
class Only:
    """A row that applies to one column, which may be a new one."""

    column: str
    changes: Layer


@dataclass(frozen=True)
class Grid:
    title: str
    rows: Mapping[str, Layer | Only]
    columns: Mapping[str, Layer] | None  # None: the main models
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


@dataclass
class Declared:
    base: Recipe
    main: dict[str, Layer]
    releases: dict[str, str]
    subgroup_tables: list[Subgroups] = field(default_factory=list)
    externals: list[Source] = field(default_factory=list)
    own_metrics: list[Metric] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)
    class_tables: list[Classes] = field(default_factory=list)
    published: Published = field(default_factory=dict)


def _key(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-") or "table"


def _applies(row: Layer, column: Layer) -> bool:
    """A model that was brought is not trained again, so only its prompts can change."""
    if isinstance(row, Weights | Scores) or not isinstance(column, Weights | Scores):
        return True
    return applies_to_weights(row) if isinstance(column, Weights) else not row


class GridTables:
    def __init__(self, tables: Tables, main: Mapping[str, Layer]) -> None:
        self.tables, self.variants, self.main = tables, tables.variants, main

    def add_classes(self, table: Classes) -> None:
        if unknown := set(table.rows) - set(self.tables.tasks.get(table.task, ())):
            raise InputError(f'"{table.title}": the task {table.task} has no class "{min(unknown)}".')
        columns = {
            column: self.variants.of(f"{table.title} / {column}", column, {}, changes)
            for column, changes in table.columns.items()
        }
        quantity = partial(self.tables.of_one_class, columns, table.task)
        self.tables.add(
            _key(table.title), table.title, "per_class", table.rows, columns, quantity, axes=("Class", "Model")
        )

    def add_grid(self, grid: Grid) -> None:
        declared = self.main if grid.columns is None else grid.columns
        varied = [row for row in grid.rows.values() if row and isinstance(row, Mapping)]
        columns = {
            name: layer
            for name, layer in declared.items()
            if isinstance(layer, Mapping) or grid.columns or any(_applies(row, layer) for row in varied)
        } or declared
        layers: dict[str, list[Layer]] = {name: [layer] for name, layer in columns.items()}
        cells: dict[tuple[str, str], Seeds] = {}
        for row, changes in grid.rows.items():
            only = Only("Supplied", changes) if isinstance(changes, Weights | Scores) else changes
            for column in [only.column] if isinstance(only, Only) else columns:
                stack = [
                    *layers.get(column, [declared.get(column, {})]),
                    only.changes if isinstance(only, Only) else only,
                ]
                if all(_applies(layer, stack[0]) for layer in stack[1:]):
                    cells[row, column] = self.variants.of(f"{row} / {column}", column, *stack, table=grid.title)[
                        : grid.seeds
                    ]
                if grid.against == "previous" and column in columns:
                    layers[column] = stack
        for task in grid.tasks:
            self._add_task(grid, task, list(columns), cells)

    def _add_task(self, grid: Grid, task: str, columns: Sequence[str], cells: dict[tuple[str, str], Seeds]) -> None:
        tables, rows, asked = self.tables, list(grid.rows), Evaluation(task)
        added = [column for column in dict.fromkeys(column for _, column in cells) if column not in columns]

        def model(row: str, *candidates: str) -> Seeds:
            if found := next((cells[row, column] for column in candidates if (row, column) in cells), None):
                return found
            is_brought = isinstance(grid.rows[row], Mapping) and candidates[0] in columns
            raise NoValueError("not applicable", "A model that was brought is not trained again." if is_brought else "")

        def change(row: str, column: str) -> Quantity:
            """A row in a column of its own is compared with every column's reference."""
            above = [
                other for other in rows[: rows.index(row)] if (other, column) in cells and grid.against == "previous"
            ]
            return tables.paired(model(row, column, *added), model(above[-1] if above else rows[0], column), asked)

        title = grid.title if task == MAIN_TASK else f"{grid.title}, {task}"
        key, notes = (
            _key(title),
            [f"Macro averages of the prompts' scores over the {task}es."] if task.endswith("class") else [],
        )
        tables.add(
            key, title, "ablation", rows, [*columns, *added], lambda r, c: Quantity(tables.measured(model(r, c), asked)),
            axes=("Recipe", "Model"), notes=notes,
        )  # fmt: skip
        title += f": difference from {'the row above' if grid.against == 'previous' else rows[0]}"
        tables.add(f"{key}-difference", title, "difference", rows[1:], columns, change, axes=("Comparison", "Model"))

    def add_subgroups(self, table: Subgroups) -> None:
        tables, columns = self.tables, self.tables.main
        if table.changes:
            columns = {
                name: self.variants.of(f"{table.title} / {name}", name, layer, table.changes)
                for name, layer in self.main.items()
                if _applies(table.changes, layer)
            }

        def on_shared_classes(column: str, *rows: str) -> Quantity:
            asked = {row: Evaluation(slice=within, slice_name=row) for row, within in table.rows.items()}
            first, *second = (tables.measured(columns[column], asked[row]) for row in rows)
            if column not in usable:
                usable[column] = []
                for one in asked.values():
                    with contextlib.suppress(NoValueError):
                        usable[column].append(tables.measured(columns[column], one).truth.usable())
            classes = first.truth.classes
            shared = [name for name in classes if all(name in names for names in usable[column] if names)]
            left_out = tuple(name for name in classes if name not in shared)
            return Quantity(first, second[0] if second else None, shared, left_out=left_out)

        usable: dict[str, list[list[str]]] = {}
        key, gaps = _key(table.title), {f"{a} - {b}": (a, b) for a, b in table.gaps}
        tables.add(
            key, table.title, "subgroup", table.rows, columns, lambda row, column: on_shared_classes(column, row),
            axes=("Subgroup", "Model"), notes=["Macro averages of the prompts' scores, over the classes that all rows share."],
        )  # fmt: skip
        tables.add(
            f"{key}-gap", f"{table.title}: gaps", "gap", gaps, columns,
            lambda row, column: on_shared_classes(column, *gaps[row]), axes=("Gap", "Model"),
        )  # fmt: skip
