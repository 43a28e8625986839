"""A search, as the driver runs it. Its trials are judged by zero-shot AUROC on the validation split."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import publishable
from ecgclip_core.settings import Component
from orchestrator import records
from orchestrator.cluster.trials import Interval
from orchestrator.engine.digests import digest
from orchestrator.engine.folder import Folder
from orchestrator.engine.plan import Node, Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.engine.store import Store
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.description import configuration
from orchestrator.study.importance import importance
from orchestrator.study.keeping import keep_earlier
from orchestrator.study.model_runs import ModelRuns, history_of
from orchestrator.study.program import common_fields
from orchestrator.study.space import Choice, Point, Search
from orchestrator.study.wiring import Subject, Wiring
from orchestrator.tracking.run import STUDY, Run, Snapshot

if TYPE_CHECKING:
    from orchestrator.cluster.execution import RayCluster


@dataclass(eq=False)
class _Trial:
    number: int
    point: Point
    subject: Subject
    node: Node | None  # None if its settings do not go together
    status: str = "running"
    scores: list[float] = field(default_factory=list)
    cause: str = ""


def winner_file(store: Store, name: str) -> Path:
    """`name` is a search's key, or NAME-PRESET for the latest search of that name."""
    return store.local / "recipes" / f"{name}.json"


class SearchStudy:
    def __init__(self, search: Search, plan: Plan, cohorts: Cohorts) -> None:
        options = cohorts.options
        if options.only or options.seeds > 1 or options.overrides.keys() & search.space.keys():
            raise InputError("A search takes no --only or --seeds, and no --set of a setting that it searches.")
        self.name, self.search, self.plan, self.cohorts = search.name, search, plan, cohorts
        self.budget = options.trials or search.trials
        self.base = search.base.changed({**options.overrides, "train.keep": "best_auroc"})
        self.wiring = Wiring(cohorts)
        self.models = ModelRuns(plan, self.wiring, [])
        self.typical = [
            self.wiring.model(Subject("any trial", "trained", self.base.changed(search.changes(point))))
            for point in search.corners()
        ]
        ids = [plan.node(step).id for step in self.typical]
        self.key = f"{self.name}-{digest([options.preset, ids, list(search.space), search.grace_epochs, search.reduction])[:16]}"
        self.targets: Sequence[Step] = []
        self.ledger = plan.store.root / "searches"
        plan.reserve(f"search-{self.key}")
        self.saved = ""
        self.trials: list[_Trial] = []
        for entry in self.ledger.read_json(f"{self.key}.json") or []:
            trial = self._new_trial(entry["point"])
            # Whatever else was under way, or had failed, is taken up again.
            if trial.node and (entry["status"] == "pruned" or (entry["status"] == "finished" and trial.node.result)):
                trial.status, trial.scores = entry["status"], entry["scores"]
        self.replays = list(self.trials)
        self.live: dict[str, _Trial] = {}
        self.board: Folder = plan.store.work / f"tune-{self.key}"
        self.notices: dict[str, Any] = {}
        self.tuning = False
        self.over = len(self.trials) >= self.budget and all(trial.status != "running" for trial in self.trials)
        self.importance: tuple[int, dict[str, float]] = (0, {})

    def _new_trial(self, point: Point) -> _Trial:
        number = len(self.trials) + 1
        trial = _Trial(number, point, Subject(f"Trial {number}", "trained", self.base), None)
        try:
            recipe = self.base.changed(self.search.changes(point))
            trial.subject = replace(trial.subject, recipe=recipe, supervision=recipe.captions.supervision())
            step = self.wiring.model(trial.subject)
            trial.node = self.plan.node(step)
            if trial.node.step.label == "any trial":
                trial.node.step = step
        except InputError as error:
            trial.status, trial.cause = "failed", str(error)
        self.trials.append(trial)
        return trial

    def upcoming(self) -> Sequence[Step]:
        return [] if self.over else self.typical

    def advance(self, scheduler: Scheduler) -> None:
        if self.over:
            return
        link = cast("RayCluster", scheduler.cluster).link
        if not self.tuning:
            self.tuning = True
            link.submit("start_tuning", self._tuning_options(scheduler)).result()
        events, ended = link.submit("tuning_news").result()
        for event in events:
            if event.point is not None:
                self._begin(event.trial, event.point, scheduler)
            elif event.trial in self.live:
                self._end(self.live.pop(event.trial), event.epochs, scheduler)
            entries = [{"point": trial.point, "status": trial.status, "scores": trial.scores} for trial in self.trials]
            self.ledger.write_json(f"{self.key}.json", entries)
        for tune_id, trial in self.live.items():
            if (notice := self._notice(trial)) != self.notices.get(tune_id):
                self.board.write_json(tune_id, notice)
                self.notices[tune_id] = notice
        if ended:
            self.over = True
            self.plan.store.work.delete(f"tune-{self.key}")

    def _tuning_options(self, scheduler: Scheduler) -> dict[str, Any]:
        return {
            "space": {
                name: len(kind.values)
                if isinstance(kind, Choice)
                else Interval(kind.low, kind.high, kind.log, kind.whole)
                for name, kind in self.search.space.items()
            },
            "known": [trial.point for trial in self.trials],
            "board": self.board,
            "trials": max(self.budget, len(self.trials)),
            "at_once": max(scheduler.at_once(self.typical[0]), 4 if scheduler.wait else 1),
            "grace_epochs": self.search.grace_epochs,
            "reduction": self.search.reduction,
            "seed": self.base.train.seed,
        }

    def _begin(self, tune_id: str, point: Point, scheduler: Scheduler) -> None:
        trial = next((trial for trial in self.replays if trial.point == point), None)
        if trial:
            self.replays.remove(trial)
        self.live[tune_id] = trial = trial or self._new_trial(point)
        if trial.node and trial.status == "running":
            scheduler.add(self.plan.to_run([trial.node.step]))

    def _notice(self, trial: _Trial) -> dict[str, Any]:
        """The last epoch's score is held back until the weights are stored: a trial with all its scores is finished."""
        node, state = trial.node, trial.status
        if node and state == "running":
            scores = [epoch["score"] for epoch in history_of(node)]
            is_last = node.result is None and node.progress.get("share") == 1
            trial.scores = max(trial.scores, scores[:-1], key=len) if is_last else scores
            state = "finished" if node.result else "running" if node.state in ("to run", "running") else "failed"
        return {"scores": trial.scores, "state": state}

    def _end(self, trial: _Trial, epochs: int, scheduler: Scheduler) -> None:
        if trial.status != "running" or trial.node is None:
            return
        if trial.node.state in ("failed", "blocked"):
            trial.status = "failed"
        elif trial.node.result and epochs == len(history_of(trial.node)):
            trial.status = "finished"
        else:
            trial.status, trial.scores = "pruned", trial.scores[:epochs]
            if all(other.node is not trial.node for other in self.live.values()):
                scheduler.cancel(trial.node)

    def snapshot(self) -> Snapshot:
        finished = [trial for trial in self.trials if trial.status == "finished"]
        winner = max(finished, key=lambda trial: max(trial.scores), default=None)
        if winner:
            self._save(json.dumps(publishable(json.loads(winner.subject.recipe.saved()), keep_places=True), indent=2))
        scored = [
            (trial.point, max(trial.scores)) for trial in self.trials if trial.scores and trial.status != "running"
        ]
        if len(scored) != self.importance[0]:
            self.importance = len(scored), importance(self.search.space, scored)
        runs: dict[str, Run] = {}
        for trial in self.trials:
            if trial.node and (run := self.models.run(trial.subject, STUDY)):
                runs.setdefault(run.key, replace(run, tags={**run.tags, "trial": trial.status}))
        common = common_fields(self.name, self.plan, self.cohorts)
        common["failures"] += tuple(
            records.Failure(step=trial.subject.name, cause=trial.cause) for trial in self.trials if trial.cause
        )
        record = records.StudyRecord(
            **common,
            complete=self.over,
            cohorts=self.cohorts.summaries(),
            configuration=configuration([winner.subject.recipe if winner else self.base], None, self.plan.checksums),
            search=records.Search(
                objective="zero-shot macro AUROC on the validation split",
                trials=tuple(map(self._record, self.trials)),
                winner=winner.number if winner else None,
                importance=self.importance[1],
            ),
        )
        return Snapshot(self.key, record, list(runs.values()))

    def _save(self, recipe: str) -> None:
        for name in (self.key, f"{self.name}-{self.cohorts.options.preset}") if recipe != self.saved else ():
            file = winner_file(self.plan.store, name)
            if file.is_file() and file.read_bytes() != self.saved.encode():
                keep_earlier(file, hashlib.sha256(recipe.encode()).hexdigest())
            Folder.at(file.parent).write(file.name, recipe.encode())
        self.saved = recipe

    def _record(self, trial: _Trial) -> records.Trial:
        changes = self.search.changes(trial.point).items()
        return records.Trial.model_validate(
            {
                "number": trial.number,
                "settings": {name: repr(value) if isinstance(value, Component) else value for name, value in changes},
                "status": trial.status,
                "epochs": len(trial.scores),
                "score": max(trial.scores, default=None),
                "scores": trial.scores,
                "run": self.models.key(trial.subject) if trial.node else "",
            }
        )

    def journal(self) -> dict[str, Any]:
        return {"key": self.key}
