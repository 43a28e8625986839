"""A search as its author writes it."""

from __future__ import annotations

from ecgclip_core.search.space import SearchSpace
from orchestrator.experiment.context import Context
from orchestrator.experiment.spec import Experiment
from orchestrator.studies.clip import prose
from orchestrator.studies.search.experiment import SearchController


class Search(SearchSpace):
    def build(self, context: Context) -> Experiment:
        context.leave_test_unread()
        context.take("base"), context.take("init_from")
        return Experiment(card=prose.CARD, controller=SearchController(self, context))
