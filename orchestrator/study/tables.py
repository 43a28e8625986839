"""The tables that a declaration asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError
from orchestrator.records import Metric, Role
from orchestrator.study.arms import Arms
from orchestrator.study.cells import PlannedTable, Quantity
from orchestrator.study.cohorts import MAIN_TASK, tasks_of
from orchestrator.study.declaration import Changes, Classes, Grid, Only, Scores, Subgroups, Weights, key_of
from orchestrator.study.questions import Answer, Arm, NoAnswerError, Question, answer
from orchestrator.study.wiring import Wiring

ALL_METRICS: tuple[Metric, ...] = ("auroc", "auprc", "f1", "ece")
PROBE_SHARES = (0.1, 0.01)
COMMON = 20  # positives


class Tables:
    def __init__(self, arms: Arms, wiring: Wiring) -> None:
        self.arms, self.wiring, self.main = arms, wiring, arms.main
        self.planned: list[PlannedTable] = []
        for arm in self.main.values():
            if arm[0].origin == "trained":
                wiring.spec(arm[0])  # a bad model name is quicker to find than a cohort is to check
        # Without the main models' own data there is no study, so this error is not caught.
        self.tasks = tasks_of(wiring.cohort(next(iter(self.main.values()))[0]))
        self._headline()
        for grid in arms.study.grids:
            self._grid(grid)
        for classes in arms.study.class_tables:
            self._classes(classes)
        for subgroups in arms.study.subgroup_tables:
            self._subgroups(subgroups)
        for source in arms.study.externals:
            self._external(source)

    def _add(
        self,
        key: str,
        title: str,
        role: Role,
        rows: Iterable[str],
        columns: Iterable[str],
        quantity: Callable[[str, str], Quantity],
        metrics: tuple[Metric, ...] = ("auroc",),
        notes: tuple[str, ...] = (),
    ) -> None:
        def attempt(row: str, column: str) -> Quantity | NoAnswerError:
            try:
                return quantity(row, column)
            except DataAbsentError as error:
                return NoAnswerError("data absent", str(error))
            except NoAnswerError as error:
                return error

        rows, columns = tuple(rows), tuple(columns)
        while key == "compute" or any(table.key == key for table in self.planned):
            key += "-2"
        if rows and columns:
            quantities = {(row, column): attempt(row, column) for row in rows for column in columns}
            self.planned.append(PlannedTable(key, title, role, rows, columns, metrics, quantities, notes))

    def _ask(self, arm: Arm, question: Question) -> Answer:
        return answer(self.wiring, arm, question)

    def _main_pairs(self) -> dict[str, tuple[Arm, Arm]]:
        return {f"{b} - {a}": (self.main[b], self.main[a]) for a, b in combinations(self.main, 2)}

    def _paired(self, first: Arm, second: Arm, question: Question) -> Quantity:
        return Quantity(answer(self.wiring, first, question, second), answer(self.wiring, second, question, first))

    def _headline(self) -> None:
        """Zero-shot, its differences, the probes, the baselines and each class."""
        tasks = {task.capitalize(): Question(task) for task in self.tasks}
        common = {f"{name}, {COMMON} or more positives": tasks[name] for name in list(tasks)[1:]}

        def macro(rows: dict[str, Question]) -> Callable[[str, str], Quantity]:
            def quantity(row: str, column: str) -> Quantity:
                asked = self._ask(self.main[column], rows[row])
                return Quantity(
                    asked, classes=[c for c, n in asked.positives().items() if n >= COMMON] if row in common else None
                )

            return quantity

        self._add(
            "zero-shot",
            "Zero-shot classification",
            "zero_shot",
            tasks | common,
            self.main,
            macro(tasks | common),
            ALL_METRICS,
        )
        pairs = self._main_pairs()
        self._add(
            "difference", "Paired differences, zero-shot", "difference", tasks, pairs,
            lambda row, column: self._paired(*pairs[column], tasks[row]),
        )  # fmt: skip
        probes = {row: replace(question, probe_share=1.0) for row, question in (tasks | common).items()}
        probes |= {
            f"{row}, {share:.0%} of labels": replace(tasks[row], probe_share=share)
            for row in tasks
            for share in PROBE_SHARES
        }
        self._add("linear-probe", "Linear probe", "probe", probes, self.main, macro(probes), ALL_METRICS)

        baselines = self.arms.baselines()

        def baseline(row: str, column: str) -> Quantity:
            share = None if baselines[row][0].origin == "always yes" else 1.0
            return Quantity(self._ask(baselines[row], replace(tasks[column], probe_share=share)))

        self._add("baselines", "Baselines", "baseline", baselines, tasks, baseline, ALL_METRICS)
        for task in self.tasks:
            self._per_class(task)

    def _per_class(self, task: str) -> None:
        name = "class" if task == MAIN_TASK else task
        self._add(
            f"per-{name}", f"Zero-shot AUROC by {name}", "per_class", self.tasks[task], self.main,
            lambda row, column: Quantity(self._ask(self.main[column], Question(task)), classes=[row]),
        )  # fmt: skip

    def _classes(self, table: Classes) -> None:
        if unknown := set(table.rows) - set(self.tasks.get(table.task, ())):
            raise InputError(f'"{table.title}": the task {table.task} has no class "{min(unknown)}".')
        arms = {
            column: self.arms.arm(f"{table.title} / {column}", column, {}, changes)
            for column, changes in table.columns.items()
        }

        def quantity(row: str, column: str) -> Quantity:
            unseen = row in arms[column][0].recipe.train.without
            return Quantity(self._ask(arms[column], Question(table.task)), classes=[row], supervision="unseen" * unseen)

        self._add(key_of(table.title), table.title, "per_class", table.rows, arms, quantity)

    def _grid(self, grid: Grid) -> None:
        declared = self.arms.study.main if grid.columns is None else grid.columns
        columns = {
            name: changes for name, changes in declared.items() if not isinstance(changes, Weights | Scores)
        } or {"Model": {}}
        layers: dict[str, list[Changes | Weights | Scores]] = {name: [changes] for name, changes in columns.items()}
        cells: dict[tuple[str, str], Arm] = {}
        for row, changes in grid.rows.items():
            if isinstance(changes, Weights | Scores):
                changes = Only("Supplied", changes)
            for column in [changes.column] if isinstance(changes, Only) else columns:
                stack = [*layers.get(column, [{}]), changes.changes if isinstance(changes, Only) else changes]
                cells[row, column] = self.arms.arm(f"{row} / {column}", column, *stack)[: grid.seeds]
                if grid.against == "previous" and column in columns:
                    layers[column] = stack
        for task in grid.tasks:
            self._grid_tables(grid, task, list(columns), cells)

    def _grid_tables(self, grid: Grid, task: str, columns: Sequence[str], cells: dict[tuple[str, str], Arm]) -> None:
        rows, question = list(grid.rows), Question(task)
        added = [column for column in dict.fromkeys(column for _, column in cells) if column not in columns]

        def arm(row: str, *candidates: str) -> Arm:
            if found := next((cells[row, column] for column in candidates if (row, column) in cells), None):
                return found
            raise NoAnswerError("not applicable")

        def change(row: str, column: str) -> Quantity:
            """A row in a column of its own is compared with every column's reference."""
            above = (
                [other for other in rows[: rows.index(row)] if (other, column) in cells]
                if grid.against == "previous"
                else []
            )
            return self._paired(arm(row, column, *added), arm(above[-1] if above else rows[0], column), question)

        title = grid.title if task == MAIN_TASK else f"{grid.title}, {task}"
        key, notes = key_of(title), (f"Zero-shot macro AUROC over the {task}es." if task.endswith("class") else "",)
        self._add(
            key,
            title,
            "ablation",
            rows,
            [*columns, *added],
            lambda r, c: Quantity(self._ask(arm(r, c), question)),
            notes=notes,
        )
        against = "the row above" if grid.against == "previous" else rows[0]
        self._add(f"{key}-difference", f"{title}: difference from {against}", "difference", rows[1:], columns, change)

    def _subgroups(self, table: Subgroups) -> None:
        main = self.arms.study.main
        columns = {
            column: self.arms.arm(f"{table.title} / {column}", column, main[column], table.changes)
            if table.changes
            else arm
            for column, arm in self.main.items()
            if arm[0].origin == "trained" or not table.changes
        }

        def asked(row: str, column: str) -> Answer:
            return self._ask(columns[column], Question(slice=table.rows[row], slice_name=row))

        def on_shared_classes(column: str, *rows: str) -> Quantity:
            answers, usable = [asked(row, column) for row in rows], []
            for row in table.rows:
                try:
                    usable.append(asked(row, column).usable())
                except NoAnswerError:
                    continue
            classes = answers[0].truth.classes
            shared = [name for name in classes if all(name in names for names in usable if names)]
            second = answers[1] if len(answers) > 1 else None
            return Quantity(answers[0], second, shared, tuple(name for name in classes if name not in shared))

        key, gaps = key_of(table.title), {f"{a} - {b}": (a, b) for a, b in table.gaps}
        notes = ("Zero-shot macro AUROC, over the superclasses that all rows share.",)
        self._add(
            key,
            table.title,
            "subgroup",
            table.rows,
            columns,
            lambda row, column: on_shared_classes(column, row),
            notes=notes,
        )
        self._add(
            f"{key}-gap",
            f"{table.title}: gaps",
            "gap",
            gaps,
            columns,
            lambda row, column: on_shared_classes(column, *gaps[row]),
        )

    def _external(self, source: Source) -> None:
        classes, title, mapped = list(self.tasks[MAIN_TASK]), source.title, not source.private
        if not self.arms.options.validation_only:
            try:
                cohort = self.wiring.cohort(next(iter(self.main.values()))[0], source)
                classes += [name for name in cohort.tasks.get(MAIN_TASK, ()) if name not in classes]
                title, mapped = cohort.title, "strict" in cohort.tasks
            except DataAbsentError:
                pass  # each cell says so

        def quantity(row: str, column: str) -> Quantity:
            asked = self._ask(self.main[column], Question(external=source, strict_norm=row == "Macro, strict NORM"))
            positives = asked.positives()
            if row in classes and row not in positives:
                raise NoAnswerError("not assessed", f"{title} never annotates {row}.")
            chosen = {
                "Macro without HYP": [name for name in positives if name != "HYP"],
                f"Macro, {COMMON} or more positives": [name for name, count in positives.items() if count >= COMMON],
            }
            return Quantity(asked, classes=[row] if row in classes else chosen.get(row))

        macros = [
            "Macro",
            *(["Macro, strict NORM", "Macro without HYP"] if mapped else []),
            f"Macro, {COMMON} or more positives",
        ]
        key = f"external-{key_of(source.name)}"
        self._add(key, f"External validation: {title}", "external", [*classes, *macros], self.main, quantity)
        pairs = self._main_pairs()
        self._add(
            f"{key}-difference", f"{title}: paired differences", "difference", [f"Macro on {title}"], pairs,
            lambda _, column: self._paired(*pairs[column], Question(external=source)),
        )  # fmt: skip
