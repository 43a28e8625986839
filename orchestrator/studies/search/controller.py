"""Starts the trials that Ray Tune proposes, passes their scores on, and cancels those that it prunes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ecgclip_core.errors import InputError
from ecgclip_core.search.space import Choice, Point, SearchSpace
from orchestrator.cluster.trials import Interval, Tuner
from orchestrator.engine.digests import digest
from orchestrator.engine.plan import Node
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.experiment.context import Context
from orchestrator.experiment.runs import history_of
from orchestrator.studies.clip.graph import ClipGraph
from orchestrator.studies.clip.variants import Variant


@dataclass(eq=False)
class Trial:
    number: int
    point: Point
    variant: Variant
    node: Node | None  # None if its settings do not go together
    status: str = "running"
    scores: list[float] = field(default_factory=list)
    cause: str = ""


class Trials:
    def __init__(self, search: SearchSpace, context: Context) -> None:
        self.search, self.context, self.plan, self.graph = search, context, context.plan, ClipGraph(context)
        self.budget, plan = context.take("trials") or search.trials, context.plan
        self.base = context.changed(search.base, fixed=search.space).changed({"train.keep": "best_auroc"})
        context.refuse_unused(search.name)
        corners = (self.base.changed(search.changes(point)) for point in search.corners())
        self.typical = [self.graph.model(Variant("any trial", "trained", recipe)) for recipe in corners]
        ids = [plan.node(step).id for step in self.typical]
        about = [context.options.preset, ids, list(search.space), search.grace_epochs, search.reduction]
        self.key, self.ledger = f"{search.name}-{digest(about)[:16]}", plan.store.root / "searches"
        plan.reserve(f"search-{self.key}")
        self.trials: list[Trial] = []
        for entry in self.ledger.read_json(f"{self.key}.json") or []:
            trial = self._new_trial(entry["point"])
            # Whatever else was under way, or had failed, is taken up again.
            if trial.node and (entry["status"] == "pruned" or (entry["status"] == "finished" and trial.node.result)):
                trial.status, trial.scores = entry["status"], entry["scores"]
        self.replays = list(self.trials)
        self.live: dict[str, Trial] = {}
        self.board = plan.store.work / f"tune-{self.key}"
        self.notices: dict[str, Any] = {}
        self.tuning = False
        self.over = len(self.trials) >= self.budget and all(trial.status != "running" for trial in self.trials)

    def _new_trial(self, point: Point) -> Trial:
        number = len(self.trials) + 1
        trial = Trial(number, point, Variant(f"Trial {number}", "trained", self.base), None)
        try:
            trial.variant = replace(trial.variant, recipe=self.base.changed(self.search.changes(point)))
            step = self.graph.model(trial.variant)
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
        tuner = cast("Tuner", scheduler.cluster)
        if not self.tuning:
            self.tuning = True
            tuner.start_tuning(self._tuning_options(scheduler))
        events, ended = tuner.tuning_news()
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

    def _notice(self, trial: Trial) -> dict[str, Any]:
        """The last epoch's score is held back until the weights are stored: a trial with all its scores is finished."""
        node, state = trial.node, trial.status
        if node and state == "running":
            scores = [epoch["score"] for epoch in history_of(node)]
            is_last = node.result is None and node.progress.get("share") == 1
            trial.scores = max(trial.scores, scores[:-1], key=len) if is_last else scores
            state = "finished" if node.result else "running" if node.state in ("to run", "running") else "failed"
        return {"scores": trial.scores, "state": state}

    def _end(self, trial: Trial, epochs: int, scheduler: Scheduler) -> None:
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
