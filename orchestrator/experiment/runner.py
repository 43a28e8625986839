"""Takes an experiment from any study: selects its steps, fills its tables, and gives its record as it stands."""

from __future__ import annotations

import contextlib
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.estimates import holm
from ecgclip_core.evaluation.metric import metric_named
from ecgclip_core.redaction import redacted
from ecgclip_core.settings import suggestion
from orchestrator.engine.digests import digest
from orchestrator.engine.plan import Node, matches
from orchestrator.engine.step import Step
from orchestrator.experiment.compute import compute_table
from orchestrator.experiment.context import Context, checked_name
from orchestrator.experiment.release import release_entry
from orchestrator.experiment.runs import model_record, run_key, run_of, status_of
from orchestrator.experiment.spec import CellSpec, Experiment, ModelRun, NoValueError, Study, TableSpec, Value
from orchestrator.experiment.versions import with_versions
from orchestrator.records import CardText, Cell, Failure, StudyRecord, Table
from orchestrator.tracking.run import STUDY, Snapshot

_NOTHING: Mapping[str, Any] = {}
Found = TypeVar("Found")
Metrics = defaultdict[str, dict[str, float]]  # by the key of a run


def _axes(table: TableSpec) -> list[tuple[str, ...]]:
    """Its rows, columns and metrics."""
    places = ((row, column, metric_named(metric).name) for row, column, metric in table.cells)
    return [tuple(dict.fromkeys(names)) for names in zip(*places, strict=True)]


def _cells(experiment: Experiment) -> Iterator[CellSpec]:
    return (cell for table in experiment.tables for cell in table.cells.values() if isinstance(cell, CellSpec))


def _chosen(tables: Sequence[TableSpec], patterns: Sequence[str]) -> list[CellSpec]:
    """Those that --only asks for. A row's name does not select its comparisons, which would also train the other side."""
    named = [
        (cell, (table.key, table.title, *(() if table.role == "difference" else (row, column, f"{row} / {column}"))))
        for table in tables
        for (row, column, _), cell in table.cells.items()
    ]
    for pattern in patterns:
        if not any(matches([pattern], *names) for _, names in named):
            known = {name for _, names in named for name in names if " / " not in name}
            hint = suggestion(pattern, known) if known else "The study has no tables."
            raise InputError(f'--only "{pattern}" matches no table, row or column. {hint}')
    chosen = [cell for cell, names in named if not patterns or matches(patterns, *names)]
    if chosen and isinstance(first := chosen[0], NoValueError) and not any(isinstance(c, CellSpec) for c in chosen):
        raise InputError(f"None of the chosen cells can be computed: {first.reason}. {first.detail}")
    return [cell for cell in chosen if isinstance(cell, CellSpec)]


class Runner:
    def __init__(self, study: Study, context: Context) -> None:
        self.name, self.plan, self.context = checked_name(study.name), context.plan, context
        plan, options = context.plan, context.options
        self.experiment = experiment = study.build(self.context)
        self.context.refuse_unused(study.name)
        self.tables = [table for table in experiment.tables if table.cells]
        if len(keys := {"compute", *(table.key for table in self.tables)}) <= len(self.tables):
            raise InputError(f'Each table needs a key of its own, other than "compute". There are: {", ".join(keys)}.')
        self.controller, self.options, self.cohorts = experiment.controller, self.context.options, self.context.cohorts
        self.nodes = [plan.node(step) for step in dict.fromkeys(s for cell in _cells(experiment) for s in cell.steps)]
        chosen = _chosen(self.tables, options.only)
        steps = [step for cell in chosen for step in (*(one.step for one in cell.models), *cell.wanted, *cell.steps)]
        steps += [model.step for model in experiment.models if model.export and not options.only]
        self.targets: list[Step] = list(dict.fromkeys(steps))
        shape = [[table.key, *_axes(table)[:2]] for table in self.tables]
        own_key = f"{self.name}-{digest([options.preset, shape, [node.id for node in self.nodes]])[:16]}"
        self.key = self.controller.key if self.controller else own_key
        self.summaries = self.cohorts.summaries()
        self.private = any(cohort.private for cohort in self.summaries)
        self.errors: dict[str, Failure] = {}  # of readers, by what they were to read
        self._values: dict[CellSpec, Value] = {}

    def upcoming(self) -> Sequence[Step]:
        return self.controller.upcoming() if self.controller else ()

    def failures(self) -> list[Failure]:
        failed = (node for node in self.plan.nodes.values() if node.state == "failed")
        steps = [Failure(step=node.name, cause=node.cause, log=f"logs/{node.id}.log") for node in failed]
        return [*steps, *self.errors.values()]

    def _guarded(self, what: str, read: Callable[[], Found], default: Found) -> Found:
        """A study's own code fails alone, so that the jobs that are running go on."""
        try:
            return read()
        except NoValueError:
            raise
        except Exception as error:
            cause, log = (
                redacted(f"{type(error).__name__}: {error}").partition("\n")[0],
                f"logs/{digest(what)[:12]}.log",
            )
            self.errors[what] = Failure(step=what, cause=cause, log=log)
            with contextlib.suppress(OSError):
                self.plan.store.root.write(log, redacted(f"{what}\n{traceback.format_exc()}").encode())
            return default

    def _shown(self, failure: str) -> str:
        """An error's text may quote a file's name or a report, so that of a private study stays in the store."""
        return "Its log has the cause." if self.private else failure

    def value(self, cell: CellSpec | NoValueError, what: str = "a cell") -> Value:
        if isinstance(cell, NoValueError):
            return Value(reason=cell.reason, detail=cell.detail)
        if cell not in self._values:
            if unfinished := [node for node in map(self.plan.node, cell.steps) if node.result is None]:
                failed = next((node for node in unfinished if node.state in ("failed", "blocked")), None)
                cause = failed and (self._shown(failed.cause) if failed.state == "failed" else failed.cause)
                return Value(reason="failed", detail=cause or "") if failed else Value(reason="not run")
            try:
                found = self._guarded(what, cell.read, None)
            except NoValueError as error:
                found = self.value(error)
            self._values[cell] = found or Value(reason="failed", detail=self._shown(self.errors[what].cause))
        return self._values[cell]

    def _key_of(self, model: ModelRun) -> str:
        return run_key(model, self.plan.node(model.step))

    def _table(self, table: TableSpec, metrics: Metrics) -> Table:
        cells: list[dict[str, Any]] = []
        rows_of: dict[ModelRun, set[str]] = defaultdict(set)
        for (row, _, _), cell in table.cells.items():
            for model in getattr(cell, "models", ()):
                rows_of[model].add(row)
        declared = {(row, column, metric_named(one).name): cell for (row, column, one), cell in table.cells.items()}
        by_name = {metric.name: metric for metric in map(metric_named, (place[2] for place in table.cells))}
        for row, column, name in product(*_axes(table)):
            metric, cell = by_name[name], declared.get((row, column, name), NoValueError("not applicable"))
            value = self.value(cell, f"reading {table.key} / {row} / {column} / {metric.name}")
            fields = {
                "row": row,
                "column": column,
                "metric": metric.name,
                "title": metric.title,
                "digits": metric.digits,
            }
            cells.append(vars(value) | fields | {"published": table.published.get((row, column, metric.name))})
            if isinstance(cell, NoValueError):
                continue
            cells[-1] |= {
                "cohort": self.cohorts.key_of(cell.cohort) if cell.cohort else "",
                "baselines": cell.baselines,
            }
            if value.value is None:
                continue
            cells[-1] |= {
                "runs": tuple(dict.fromkeys(map(self._key_of, cell.models))) or (STUDY,),
                "results": tuple(self.plan.node(step).id for step in cell.steps),
                "supervision": cell.supervision.words,
                "reads_labels": cell.supervision.reads_labels,
            }
            for at, model in enumerate(cell.models[: len(value.logged or value.by_seed)]):
                # Without the row where it only names the model, so that the UI compares models under one key.
                names = (
                    table.split or self.options.split,
                    table.key,
                    row if len(rows_of[model]) > 1 else "",
                    column,
                    metric.name,
                )
                logged = value.logged[at] if value.logged else {"/".join(filter(None, names)): value.by_seed[at]}
                own = metrics[self._key_of(model)]
                for key, number in logged.items():
                    own[key if own.get(key, number) == number else f"{table.key}/{row}/{key}"] = number
        adjusted = iter(holm([cell["p_raw"] for cell in cells if cell["p_raw"] is not None]))
        late: Sequence[str] = self._guarded(f"the notes of {table.key}", lambda: table.late_notes(self.value), ())
        return Table.model_validate(
            vars(table)
            | dict(zip(("rows", "columns", "metrics"), _axes(table), strict=True))
            | {"split": table.split or self.options.split, "notes": (*table.notes, *late)}
            | {"cells": [Cell.model_validate(c | {"p": None if c["p_raw"] is None else next(adjusted)}) for c in cells]}
        )

    def _models(self, experiment: Experiment) -> dict[str, list[ModelRun]]:
        """By the key of their run."""
        found: dict[str, list[ModelRun]] = defaultdict(list)
        for model in dict.fromkeys([*experiment.models, *(one for cell in _cells(experiment) for one in cell.models)]):
            found[self._key_of(model)].append(model)
        return found

    def snapshot(self) -> Snapshot:
        experiment = self.controller.current() if self.controller else self.experiment
        metrics, runs, models, trained = Metrics(dict), [], [], dict[Node, tuple[str, str]]()
        tables = [self._table(table, metrics) for table in experiment.tables if table.cells]
        for key, (first, *others) in self._models(experiment).items():
            node, files = self.plan.node(first.step), dict[str, Any]()
            for model in (first, *others):
                files |= self._guarded(f"the files of {model.name}", model.files, _NOTHING)
                if model.origin != "other" and (model is first or model.main):
                    details = self._guarded(f"the details of {model.name}", model.details, _NOTHING)
                    models.append(model_record(model, node, details))
                    metrics[key] |= {name: details[name] for name in ("parameters",) if name in details}
            if first.origin == "trained":
                trained.setdefault(node, (first.name, key))
            if status_of(node) != "not run":
                runs.append(run_of(first, node, metrics[key], files, STUDY if self.controller else ""))
        text = experiment.card
        card = text if isinstance(text, CardText) else self._guarded("the card's text", text, CardText(title=self.name))
        failures = [one.model_copy(update={"cause": self._shown(one.cause)}) for one in self.failures()]
        record = StudyRecord(
            name=self.name,
            preset=self.options.preset,
            complete=all(node.result for node in self.nodes) and not self.upcoming(),
            synthetic=any(cohort.synthetic for cohort in self.summaries),
            evaluation_split="validation" if self.options.validation_only else "test",
            seeds=self.options.seeds,
            resamples=self.options.resamples,
            command=self.options.public_command,
            only=tuple(self.options.only),
            disclosures=(*self._kept(), *self.context.disclosures),
            card=card,
            configuration=tuple(experiment.configuration),
            cohorts=self.summaries,
            models=tuple(models),
            tables=(*tables, compute_table(trained, self.plan.nodes.values())) if tables else (),
            search=experiment.search,
            failures=(*failures, *(Failure(step=name, cause=cause) for name, cause in experiment.failures.items())),
        )
        return Snapshot(self.key, with_versions(record, self.plan), runs)

    def _kept(self) -> Iterator[str]:
        if kept := [node for node in self.plan.nodes.values() if node.kept]:
            flags = " and ".join(dict.fromkeys(flag for node in kept for flag in node.kept))
            yield (
                f"{len(kept)} results ({', '.join(dict.fromkeys(node.step.kind for node in kept))}) were made by earlier "
                f"code and kept with {flags}. Running the study without that may give other numbers."
            )

    def journal(self) -> dict[str, Any]:
        """What later commands, such as export, need to know."""
        models = [model for same in self._models(self.experiment).values() for model in same]
        return {"key": self.key, "release": release_entry(self.plan, models, set(map(self.plan.node, self.targets)))}
