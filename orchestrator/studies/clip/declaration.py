"""A study as its author writes it: a base recipe and grids of variations."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ecgclip_core.data.slices import Slice
from ecgclip_core.data.source import Source
from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metric import METRICS, Metric
from ecgclip_core.recipe import Recipe
from orchestrator.experiment.context import Changes, Context, checked_name, file_stems
from orchestrator.experiment.spec import Experiment
from orchestrator.studies.clip.experiment import clip_experiment
from orchestrator.studies.clip.grids import Classes, Declared, Grid, Only, Subgroups
from orchestrator.studies.clip.tables import Published
from orchestrator.studies.clip.variants import Layer


class Study(Declared):
    """`reference` has published values to show beside the results."""

    def __init__(self, name: str, base: Recipe, *, reference: Published | None = None) -> None:
        super().__init__(base, {"Model": {}}, {"Model": "main"}, published=reference or {})
        self.name = checked_name(name)

    def build(self, context: Context) -> Experiment:
        return clip_experiment(self, context)

    def metrics(self, *metrics: Metric) -> None:
        """Adds them to every table of scores. Nothing is trained or scored again for it."""
        for metric in metrics:
            if metric.name in (*METRICS, *(other.name for other in self.own_metrics)):
                raise InputError(f'There is a metric named "{metric.name}" already. Give yours another name.')
            self.own_metrics.append(metric)

    def models(self, columns: Mapping[str, Layer], *, release: Mapping[str, str] | None = None) -> None:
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
        rows: Mapping[str, Layer | Only],
        columns: Mapping[str, Layer] | None = None,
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

    def external(self, source: Source) -> None:
        """The main models on all of another cohort, with the thresholds and calibration of their own."""
        self.externals.append(source)
