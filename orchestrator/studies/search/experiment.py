"""A search as an experiment. Its trials are judged by the macro AUROC of their prompts on the validation split."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecgclip_core.recipe import Recipe
from ecgclip_core.redaction import publishable
from ecgclip_core.search.importance import importance
from ecgclip_core.search.space import SearchSpace
from ecgclip_core.settings import Component
from orchestrator import records
from orchestrator.engine.folder import Folder
from orchestrator.engine.store import Store
from orchestrator.experiment.context import Context
from orchestrator.experiment.keeping import keep_earlier
from orchestrator.experiment.runs import run_key
from orchestrator.experiment.spec import Experiment
from orchestrator.studies.clip import prose
from orchestrator.studies.clip.models import ClipModels
from orchestrator.studies.clip.published import beside_the_published
from orchestrator.studies.search.controller import Trial, Trials


def winner_file(store: Store, name: str) -> Path:
    """`name` is a search's key, or NAME-PRESET for the latest search of that name."""
    return store.local / "recipes" / f"{name}.json"


class SearchController(Trials):
    def __init__(self, search: SearchSpace, context: Context) -> None:
        super().__init__(search, context)
        self.models, self.saved = ClipModels(self.graph), ""
        self.importance: tuple[int, dict[str, float]] = (0, {})

    def current(self) -> Experiment:
        finished = [trial for trial in self.trials if trial.status == "finished"]
        winner = max(finished, key=lambda trial: max(trial.scores), default=None)
        if winner:
            self._save(winner.variant.recipe)
        scored = [(one.point, max(one.scores)) for one in self.trials if one.scores and one.status != "running"]
        if len(scored) != self.importance[0]:
            self.importance = len(scored), importance(self.search.space, scored)
        supervision = (winner.variant.recipe if winner else self.base).captions.supervision()
        return Experiment(
            models=[
                replace(self.models.run(one.variant), tags={"trial": one.status}) for one in self.trials if one.node
            ],
            card=prose.CARD,
            configuration=beside_the_published(self.context, [winner.variant.recipe if winner else self.base]),
            controller=self,
            search=records.SearchRecord(
                objective=f"{'' if supervision.reads_labels else 'zero-shot '}macro AUROC on the validation split",
                trials=tuple(map(self._record, self.trials)),
                winner=winner.number if winner else None,
                importance=self.importance[1],
            ),
            failures={trial.variant.name: trial.cause for trial in self.trials if trial.cause},
        )

    def _save(self, winner: Recipe) -> None:
        recipe = json.dumps(publishable(json.loads(winner.saved()), keep_places=True), indent=2)
        names: Sequence[str] = (self.key, f"{self.search.name}-{self.context.options.preset}")
        for file in (winner_file(self.context.plan.store, name) for name in names if recipe != self.saved):
            if file.is_file() and file.read_bytes() != self.saved.encode():
                keep_earlier(file, hashlib.sha256(recipe.encode()).hexdigest())
            Folder.at(file.parent).write(file.name, recipe.encode())
        self.saved = recipe

    def _record(self, trial: Trial) -> records.Trial:
        changes = self.search.changes(trial.point).items()
        fields: dict[str, Any] = {"number": trial.number, "status": trial.status, "scores": trial.scores}
        return records.Trial(
            settings={name: repr(value) if isinstance(value, Component) else value for name, value in changes},
            epochs=len(trial.scores),
            score=max(trial.scores, default=None),
            run=run_key(self.models.run(trial.variant), trial.node) if trial.node else "",
            **fields,
        )
