"""Opens each cohort once, and cuts it into the arguments of steps."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl

from ecgclip_core.data.cohort import MAIN_TASK, SPLITS, Cohort, Split, label_matrix
from ecgclip_core.data.leakage import refuse_leaks
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.model.lineage import Lineage, TrainingData
from ecgclip_core.model.supervision import Supervision
from ecgclip_core.settings import key_of_settings
from ecgclip_core.signal.cleaning import Signal
from orchestrator.engine.step import Data
from orchestrator.experiment.options import Options
from orchestrator.records import CohortSummary
from orchestrator.steps.inputs import FILE_COLUMNS
from orchestrator.steps.score import Labels

Value = TypeVar("Value")
LISTED_EXCLUSIONS = 50
_SUMMARISED_AS_THEY_ARE = CohortSummary.model_fields.keys() - {"excluded"}


def data_of(value: Value, *content: Any) -> Data[Value]:
    """`content` is what identifies the value, where that is not all of it."""

    def encoded(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            raw = "\0".join(item.tolist()).encode() if item.dtype.kind in "OU" else item.tobytes()
            return [item.shape, hashlib.sha256(raw).hexdigest()]
        return vars(item)

    return Data(value, hashlib.sha256(json.dumps(content or value, default=encoded).encode()).hexdigest()[:32])


def lineage_on(cohort: Cohort, supervision: Supervision, training: str) -> Lineage:
    data = TrainingData(**{name: getattr(cohort, name) for name in TrainingData.model_fields})
    return Lineage(supervision=supervision, trained_on=data, training=training, synthetic=cohort.synthetic)


@cache
def records_of(cohort: Cohort, split: Split) -> pl.DataFrame:
    records = cohort.split(split)
    if records.is_empty():
        raise InputError(
            f"{cohort.title} has no usable records in its {split} split. `ecgclip data check` shows the splits."
        )
    return records


@cache
def files_of(cohort: Cohort, split: Split) -> Data[pl.DataFrame]:
    return files_in(records_of(cohort, split))


def files_in(records: pl.DataFrame) -> Data[pl.DataFrame]:
    return data_of(records.select(*FILE_COLUMNS), records["waveform"].to_numpy())


@cache
def labels_of(cohort: Cohort, split: Split) -> Data[Labels]:
    records = records_of(cohort, split)
    scored = records.filter("scored")
    of_task = {task: label_matrix(scored, task, classes) for task, classes in cohort.label_sets().items()}
    return data_of(Labels(records["scored"].to_numpy(), scored["patient"].to_numpy(), of_task))


class Cohorts:
    def __init__(self, options: Options, cache_dir: Path, say: Callable[[str], None]) -> None:
        self.options, self.cache_dir, self.say = options, cache_dir, say
        self.opened: dict[tuple[Hashable, float, float, bool], tuple[Source, Cohort | DataAbsentError]] = {}
        self._other_names: set[str] = set()
        self._listed: dict[Hashable, list[str]] = {}
        self._keys: dict[Cohort, str] = {}
        self._checked: set[tuple[Cohort, Cohort | None]] = set()

    def training(self, source: Source, signal: Signal) -> Cohort:
        cohort = self.unlabelled(source, signal)
        if MAIN_TASK not in cohort.label_sets():
            raise InputError(f"{cohort.title} has no labels, so nothing can be measured on it. Add a `labels` column.")
        return cohort

    def unlabelled(self, source: Source, signal: Signal) -> Cohort:
        cohort = self._open(source, signal, external=False)
        self._refuse_leaks(cohort, None)
        return cohort

    def listed(self, source: Source, signal: Signal) -> list[str]:
        """The ids of all its records, usable or not."""
        if (key := key_of_settings((source, signal.rate_hz))) not in self._listed:
            self._listed[key] = source.listing(self.options.data, signal.rate_hz).records["record"].to_list()
        return self._listed[key]

    def accepts_partial(self, name: str) -> bool:
        """For data that is not a cohort, such as a set of questions."""
        self._other_names.add(name)
        return name in self.options.accept_partial

    def external(self, source: Source, signal: Signal, training: Cohort) -> Cohort:
        cohort = self._open(source, signal, external=True)
        self._refuse_leaks(training, cohort)
        return cohort

    def _refuse_leaks(self, training: Cohort, other: Cohort | None) -> None:
        if (training, other) not in self._checked:
            refuse_leaks(training, [other] if other else [])
            self._checked.add((training, other))

    def _open(self, source: Source, signal: Signal, *, external: bool) -> Cohort:
        key = key_of_settings(source), signal.rate_hz, signal.window_s, external
        if key not in self.opened:
            announced = False

            def announce(done: int, total: int) -> None:
                nonlocal announced
                if total > 2000 and not announced:
                    announced = True
                    self.say(f"Checking {total:,} records of {source.title}. Later runs skip this.")

            try:
                self.opened[key] = (
                    source,
                    open_cohort(
                        source,
                        self.options.data,
                        rate_hz=signal.rate_hz,
                        window_s=signal.window_s,
                        splits=SPLITS[:2] if self.options.validation_only else SPLITS,
                        external=external,
                        accept_partial=source.name in self.options.accept_partial,
                        cache_dir=self.cache_dir,
                        progress=announce,
                    ),
                )
            except DataAbsentError as error:
                self.opened[key] = source, error
        cohort = self.opened[key][1]
        if isinstance(cohort, DataAbsentError):
            raise DataAbsentError(str(cohort))
        return cohort

    def names(self) -> list[str]:
        return sorted({source.name for source, _ in self.opened.values()} | self._other_names)

    def usable(self) -> list[Cohort]:
        return [cohort for _, cohort in self.opened.values() if isinstance(cohort, Cohort)]

    def key_of(self, cohort: Cohort) -> str:
        """Of its summary, once `summaries` has been called."""
        return self._keys[cohort]

    def summaries(self) -> tuple[CohortSummary, ...]:
        """A cohort that is read at several rates is described once, unless a rate leaves out other records."""
        found: dict[tuple[Hashable, bool, int], CohortSummary] = {}
        for (identity, rate_hz, _, external), (source, cohort) in self.opened.items():
            use: Literal["training", "external"] = "external" if external else "training"
            place, seen = (
                (identity, external, len(getattr(cohort, "records", ()))),
                (identity, external) in {one[:2] for one in found},
            )
            if place not in found and (isinstance(cohort, Cohort) or not seen):
                if isinstance(cohort, Cohort):
                    summary = self._summary(cohort, use)
                else:
                    summary = CohortSummary(
                        name=source.name, title=source.title, use=use, private=source.private, absent=str(cohort)
                    )
                title = f"{summary.title} at {rate_hz:g} Hz" if seen else summary.title
                title += f" ({len(found) + 1})" if any(one.title == title for one in found.values()) else ""
                found[place] = summary.model_copy(update={"key": str(len(found)), "title": title})
            if isinstance(cohort, Cohort):
                self._keys[cohort] = found[place].key
        return tuple(found.values())

    def _summary(self, cohort: Cohort, use: Literal["training", "external"]) -> CohortSummary:
        scored = cohort.records.filter("scored")
        reported = scored.filter(pl.col("split") == ("test" if use == "external" else self.options.split))
        classes = cohort.tasks.get(MAIN_TASK, ())
        positives = label_matrix(reported, MAIN_TASK, classes).sum(0).tolist() if classes else []
        patients = Counter(scored.unique(["split", "patient"])["split"].to_list())
        kept, counted = Counter(cohort.records["split"].to_list()), Counter(scored["split"].to_list())
        splits = [split for split in SPLITS if kept[split]]
        return CohortSummary(
            **{name: value for name, value in vars(cohort).items() if name in _SUMMARISED_AS_THEY_ARE},
            use=use,
            kept={split: kept[split] for split in splits},
            scored={split: counted[split] for split in splits},
            patients={split: patients[split] for split in splits},
            positives=dict(zip(classes, positives, strict=True)),
            exclusions=dict(Counter(cohort.excluded["reason"].to_list())),
            excluded=() if cohort.private else tuple(cohort.excluded["record"].head(LISTED_EXCLUSIONS)),
        )
