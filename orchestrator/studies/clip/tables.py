"""The tables that every main model gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError
from ecgclip_core.evaluation.estimates import RARE_BELOW
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.evaluation.metrics import TALLIED
from ecgclip_core.model.supervision import Supervision
from orchestrator.experiment.context import file_stems
from orchestrator.experiment.spec import CellSpec, NoValueError, Place, TableSpec
from orchestrator.records import CellAddress, Role
from orchestrator.studies.clip.measurements import UNCALIBRATED, Evaluation, Measurement, Quantity, measurement
from orchestrator.studies.clip.models import ClipModels
from orchestrator.studies.clip.variants import Seeds, Variant, Variants

PROBE_SHARES = (0.1, 0.01)
COMMON = f"{RARE_BELOW} or more positives"
PROBE_NOTE = "All of the validation split's labels choose each probe's penalty, also where it is fitted on a share of the labels."
CALIBRATION_NOTE = (
    "The uncalibrated ECE is of the logistic function of the model's own scores. The other is after Platt scaling on the "
    "validation split's labels, as in every other table."
)
UNCHECKED = (
    "ecgclip cannot check which records {} saw before this study. If any of them are scored here, the results are "
    "optimistic."
)
Published = Mapping[tuple[str, str, str, str], float]  # by table, row, column and metric


class Tables:
    def __init__(
        self,
        models: ClipModels,
        variants: Variants,
        main: Mapping[str, Seeds],
        own: Sequence[Metric],
        published: Published,
    ) -> None:
        self.models, self.graph, self.variants, self.main = models, models.graph, variants, main
        self.own, self.published, self.planned = own, published, list[TableSpec]()
        for first, *_ in main.values():
            if first.origin == "trained":
                self.graph.spec(first)  # a bad model name is quicker to find than a cohort is to check
        # Without the main models' own data there is no study, so this error is not caught.
        self.tasks = self.graph.cohort(next(iter(main.values()))[0]).label_sets()
        self.pairs = {f"{b} - {a}": (main[b], main[a]) for a, b in combinations(main, 2)}
        brought = ", ".join(name for name, (one, *_) in main.items() if one.file or one.recipe.train.init_from)
        self.unchecked = [UNCHECKED.format(brought)] if brought else []
        self.is_zero_shot = any(self.graph.supervision(first).reads_labels is False for first, *_ in main.values())

    def add(
        self,
        key: str,
        title: str,
        role: Role,
        rows: Iterable[str],
        columns: Iterable[str],
        quantity: Callable[[str, str], Quantity],
        metrics: Sequence[str | Metric] = (),
        baselines: Callable[[str, str, str | Metric], Sequence[CellAddress]] = lambda *place: (),
        **more: Any,
    ) -> None:
        """By default it has AUROC and the user's own metrics."""
        cells: dict[Place, CellSpec | NoValueError] = {}
        for row, column in ((row, column) for row in rows for column in columns):
            found = None
            for metric in metrics or ("auroc", *self.own):
                try:
                    found = found or quantity(row, column)
                    cells[row, column, metric] = self._cell(found, metric, baselines(row, column, metric))
                except DataAbsentError as error:
                    cells[row, column, metric] = NoValueError("data absent", str(error))
                except NoValueError as error:
                    cells[row, column, metric] = error
        while key == "compute" or any(table.key == key for table in self.planned):
            key += "-2"
        published = {place[1:]: value for place, value in self.published.items() if place[0] == key}
        more = {"headline": role in ("difference", "gap"), "printed": role in ("zero_shot", "ablation")} | more
        self.planned.append(TableSpec(key, title, cells, role, published=published, **more))

    def _cell(self, quantity: Quantity, metric: str | Metric, baselines: Sequence[CellAddress]) -> CellSpec:
        sides = quantity.sides
        first, *others = dict.fromkeys(side.supervision() for side in sides)
        own = Supervision(f"{first.words} against {others[0].words}") if others else first
        return CellSpec(
            [step for side in sides for step in side.steps(metric)],
            partial(quantity.read, metric),
            [model for side in sides for model in self.models.measured(side)],
            quantity.first.scorings[0].cohort,
            quantity.supervision or own,
            [scoring.step for side in sides for scoring in side.scorings],
            baselines,
        )

    def measured(self, seeds: Seeds, asked: Evaluation) -> Measurement:
        return measurement(self.graph, seeds, asked)

    def paired(self, first: Seeds, second: Seeds, asked: Evaluation) -> Quantity:
        return Quantity(measurement(self.graph, first, asked, second), measurement(self.graph, second, asked, first))

    def add_headline(self) -> None:
        """The prompts' scores, their differences, the probes, calibration, the baselines and each class."""
        main, by_model = self.main, ("Task", "Model")
        every: list[str | Metric] = [*TALLIED, *self.own]
        tasks = {task.capitalize(): Evaluation(task) for task in self.tasks}
        common = {f"{name}, {COMMON}": tasks[name] for name in list(tasks)[1:]}
        probes = {row: replace(asked, probe_share=1.0) for row, asked in (tasks | common).items()}
        probes |= {
            f"{row}, {s:.0%} of labels": replace(tasks[row], probe_share=s) for row in tasks for s in PROBE_SHARES
        }
        towers = {
            name: self.variants.before_training(one) for name, (one, *_) in main.items() if one.origin == "trained"
        }
        always, by_age = (
            Variant("Always yes", "always yes", self.variants.base),
            Variant("Age and sex", "age and sex", self.variants.base),
        )
        baselines = {variant.name: variant for variant in (always, by_age, *towers.values())}

        def macro(rows: Mapping[str, Evaluation], row: str, column: str) -> Quantity:
            return with_common_classes(self.measured(main[column], rows[row]), row in common)

        def bar(
            above: Callable[[str], Mapping[str, Variant]], row: str, column: str, metric: str | Metric
        ) -> list[CellAddress]:
            found = above(column).get(metric) if row in tasks and isinstance(metric, str) else None
            return [("baselines", found.name, row)] if found else []

        def baseline(row: str, column: str) -> Quantity:
            share = None if baselines[row] is always else 1.0
            return Quantity(self.measured([baselines[row]], replace(tasks[column], probe_share=share)))

        title = "Zero-shot classification" if self.is_zero_shot else "Classification by prompts"
        bars = partial(bar, lambda column: {"auroc": by_age, "f1": always})
        self.add(
            "zero-shot",
            title,
            "zero_shot",
            tasks | common,
            main,
            partial(macro, tasks | common),
            every,
            bars,
            axes=by_model,
        )
        self.add(
            "difference", f"Paired differences, {'zero-shot' if self.is_zero_shot else 'by prompts'}", "difference", tasks,
            self.pairs, lambda row, column: self.paired(*self.pairs[column], tasks[row]), axes=("Comparison", "Model"),
        )  # fmt: skip
        bars = partial(bar, lambda column: {"auroc": towers[column]} if column in towers else {})
        self.add(
            "linear-probe",
            "Linear probe",
            "probe",
            probes,
            main,
            partial(macro, probes),
            every,
            bars,
            axes=by_model,
            notes=[PROBE_NOTE],
        )
        both = tasks | {f"{row}, linear probe": probes[row] for row in tasks}
        self.add(
            "calibration",
            "Calibration",
            "result",
            both,
            main,
            partial(macro, both),
            (UNCALIBRATED, "ece"),
            axes=by_model,
            notes=[CALIBRATION_NOTE],
        )
        self.add("baselines", "Baselines", "baseline", baselines, tasks, baseline, every, axes=("Baseline", "Task"))
        for task, classes in self.tasks.items():
            name = "class" if task == MAIN_TASK else task
            self.add(
                f"per-{name}", f"{'Zero-shot AUROC' if self.is_zero_shot else 'AUROC'} by {name}", "per_class", classes, main,
                partial(self.of_one_class, main, task), axes=("Class", "Model"), headline=task == MAIN_TASK,
            )  # fmt: skip

    def of_one_class(self, columns: Mapping[str, Seeds], task: str, row: str, column: str) -> Quantity:
        is_unseen = columns[column][0].origin == "trained" and row in columns[column][0].recipe.train.without
        is_unseen &= not columns[column][0].recipe.train.init_from  # its parent may have seen it
        found = self.measured(columns[column], Evaluation(task))
        return Quantity(found, classes=[row], part=row, supervision=Supervision("unseen", False) if is_unseen else None)

    def add_external(self, source: Source) -> None:
        classes, title, mapped = list(self.tasks[MAIN_TASK]), source.title, not source.private
        if not self.graph.context.options.validation_only:
            try:
                cohort = self.graph.cohort(next(iter(self.main.values()))[0], source)
                classes += [name for name in cohort.tasks.get(MAIN_TASK, ()) if name not in classes]
                title, mapped = cohort.title, "strict" in cohort.tasks
            except DataAbsentError:
                pass  # each cell says so

        def quantity(row: str, column: str) -> Quantity:
            found = self.measured(
                self.main[column], Evaluation(external=source, strict_norm=row == "Macro, strict NORM")
            )
            if row in classes and row not in found.truth.classes:
                raise NoValueError("not assessed", f"{title} never annotates {row}.")
            if row == "Macro without HYP":
                return Quantity(
                    found, classes=[name for name in found.truth.classes if name != "HYP"], part="without HYP"
                )
            return (
                Quantity(found, classes=[row], part=row)
                if row in classes
                else with_common_classes(found, COMMON in row)
            )

        macros = ["Macro", *(["Macro, strict NORM", "Macro without HYP"] if mapped else []), f"Macro, {COMMON}"]
        seen = [name for name, (one, *_) in self.main.items() if source.name in self.graph.cohorts_seen(one)]
        notes = (
            [f"{', '.join(seen)} was trained on a cohort of this name, so this may be no external test."]
            if seen
            else []
        )
        key = f"external-{file_stems([source.name])[source.name]}"
        more: dict[str, Any] = {"split": "external", "notes": [*notes, *self.unchecked]}
        self.add(
            key,
            f"External validation: {title}",
            "external",
            [*classes, *macros],
            self.main,
            quantity,
            axes=("Class", "Model"),
            **more,
        )
        self.add(
            f"{key}-difference", f"{title}: paired differences", "difference", [f"Macro on {title}"], self.pairs,
            lambda _, column: self.paired(*self.pairs[column], Evaluation(external=source)), axes=("Comparison", "Model"), **more,
        )  # fmt: skip


def with_common_classes(found: Measurement, only_those: bool) -> Quantity:
    common = [name for name, count in found.truth.positives().items() if count >= RARE_BELOW]
    return Quantity(found, classes=common, part="common classes") if only_those else Quantity(found)
