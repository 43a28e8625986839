"""The tables about reports. All but the discard rates are of the ECGs that have a report in both arms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from ecgclip_core.evaluation.means import Drawn, Resampler
from ecgclip_core.explain.evidence import HOT_LEADS, Evidence
from ecgclip_core.explain.mentions import PATTERNS, asserted_classes
from ecgclip_core.explain.report import Report
from orchestrator.engine.step import Step
from orchestrator.explain.wiring import BASELINE, GUIDED, UNGUIDED, Reporting
from orchestrator.records import Metric
from orchestrator.steps.classify import evidence_in
from orchestrator.steps.converse import reports_in
from orchestrator.study.cohorts import MAIN_TASK
from orchestrator.study.questions import NoAnswerError
from orchestrator.study.tabled import (
    Content,
    Deferred,
    DeferredTable,
    Place,
    TabledStudy,
    contrast_content,
    deferred_table,
    pooled_content,
)

LANGUAGES = {"Cross-lingual": [0], "English": [1], "Mean of both": [0, 1]}
BERTSCORES: tuple[Metric, ...] = ("bertscore_p", "bertscore_r", "bertscore_f1")
COMPARED = ((GUIDED, UNGUIDED), (GUIDED, BASELINE))
PUBLISHED_WIN_RATE = 62.0
BOTH_ARMS = "Only ECGs with a valid report both with and without the guide are counted."
Reading = Callable[[str], Drawn | None]  # of an arm


class ReportTables:
    def __init__(self, study: TabledStudy, steps: Reporting) -> None:
        self.study, self.steps = study, steps
        self.resampler = Resampler(steps.records["patient"].to_list(), study.cohorts.options.resamples)
        self.written: list[Step] = [steps.evidence, *steps.arms.values()]
        self.reports = cache(self._reports)

    def _reports(self, arm: str) -> list[Report | None]:
        return reports_in(self.study.result(self.steps.arms[arm]))

    @cached_property
    def evidence(self) -> list[Evidence]:
        return evidence_in(self.study.result(self.steps.evidence))

    def valid(self, *arms: str) -> np.ndarray:
        return np.all([[report is not None for report in self.reports(arm)] for arm in arms or (GUIDED, UNGUIDED)], 0)

    def _value(self, reading: Reading, arm: str, top: float | None, also: Sequence[Step] = ()) -> Deferred:
        return Deferred([*self.written, *also], lambda: pooled_content([reading(arm)], top), [self.steps.arms[arm]])

    def _contrast(
        self, reading: Reading, arms: tuple[str, str], top: float | None, also: Sequence[Step] = ()
    ) -> Deferred:
        def content() -> Content:
            return contrast_content([reading(arms[0])], [reading(arms[1])], arms, top)

        return Deferred([*self.written, *also], content, [self.steps.arms[arm] for arm in arms])

    def _discarded(self, arm: str) -> Drawn | None:
        return self.resampler.mean(100 * ~self.valid(arm))

    def _bertscore(self, languages: list[int], metric: Metric, arm: str, pairing: int = 0) -> Drawn | None:
        scores = self.study.result(self.steps.scores).arrays("bertscore.safetensors")["scores"]
        values = scores[list(self.steps.arms).index(arm), languages, pairing, :, BERTSCORES.index(metric)]
        return self.resampler.mean(values.mean(0), self.valid())

    def _agreement(self, metric: Metric, arm: str) -> Drawn | None:
        true = [set(labels) & PATTERNS.keys() for labels in self.steps.records[f"labels:{MAIN_TASK}"].to_list()]
        said = [asserted_classes(report.impression) if report else set() for report in self.reports(arm)]
        hits, claims, truths = np.array([(len(a & b), len(a), len(b)) for a, b in zip(said, true, strict=True)]).T
        wholes = {"precision": claims, "recall": truths, "f1": (claims + truths) / 2}[metric]
        return self.resampler.ratio(hits, wholes, self.valid())

    def _in_the_heat(self, arm: str, by_chance: bool = False) -> Drawn | None:
        cited = [set(report.cited_leads()) if report else set() for report in self.reports(arm)]
        hot = [
            len(leads) * len(one.hot_leads()) / 12 if by_chance else len(leads & one.hot_leads())
            for leads, one in zip(cited, self.evidence, strict=True)
        ]
        return self.resampler.ratio(100 * np.array(hot), np.array(list(map(len, cited))), self.valid())

    def _cites(self, arm: str) -> Drawn | None:
        cites = [bool(report and report.cited_leads()) for report in self.reports(arm)]
        return self.resampler.mean(100 * np.array(cites), self.valid())

    def _verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """[ecgs, rounds]: whether the guided report won, and whether the first did. NaN without a verdict."""
        arrays = self.study.result(self.steps.judge).arrays("verdicts.safetensors")
        return np.where(arrays["guided_first"], arrays["first_won"], 1 - arrays["first_won"]), arrays["first_won"]

    def _rate(self, verdicts: np.ndarray) -> Drawn | None:
        counts = np.isfinite(verdicts).sum(1)
        return self.resampler.ratio(100 * np.nansum(verdicts, 1), counts, counts > 0)

    def _judge(self) -> DeferredTable:
        def deviation() -> Content:
            rates = [drawn for turn in self._verdicts()[0].T if (drawn := self._rate(turn[:, None]))]
            found = (
                {"value": float(np.std([rate.value for rate in rates], ddof=1)), "n": rates[0].n}
                if len(rates) > 1
                else {}
            )
            return found or {"reason": "too few cases"}

        readings: dict[str, Callable[[], Content]] = {
            "The guided report wins": lambda: pooled_content([self._rate(self._verdicts()[0])], 100),
            "Its deviation between rounds": deviation,
            "The first report wins": lambda: pooled_content([self._rate(self._verdicts()[1])], 100),
            "No verdict": lambda: pooled_content(
                [self.resampler.mean(100 * np.isnan(self._verdicts()[1]).mean(1), self.valid())], 100
            ),
        }
        cells: dict[Place, Deferred] = {
            (row, "Verdicts", "percent"): Deferred(
                [*self.written, self.steps.judge],
                content,
                [self.steps.judge],
                PUBLISHED_WIN_RATE if index == 0 else None,
            )
            for index, (row, content) in enumerate(readings.items())
        }
        notes = (
            f"The verdicts are model-labelled, by {self.steps.judge.chat.describe()}, in {self.steps.judge.rounds} rounds. "
            "At 50% the guide makes no difference, and the judge has no bias towards the first position.",
            BOTH_ARMS,
        )
        return deferred_table(
            cells, key="judge", title="Blinded judge", axes=("Outcome", ""), notes=notes, headline=True
        )

    def _permutation(self) -> DeferredTable:
        def content(arm: str, languages: list[int]) -> Content:
            own, other = ([self._bertscore(languages, "bertscore_f1", arm, pairing)] for pairing in (0, 1))
            return contrast_content(own, other, ("its own reference", "another ECG's"))

        cells: dict[Place, Deferred] = {
            (arm, "Own minus permuted", "bertscore_f1"): Deferred(
                [*self.written, self.steps.scores], partial(content, arm, LANGUAGES["Mean of both"]), [step]
            )
            for arm, step in self.steps.arms.items()
        }
        note = "Unless permuting the pairs lowers it, an arm's BERTScore says nothing about the single ECG."
        outline = {"key": "permutation", "title": "Permutation check", "role": "difference", "headline": True}
        return deferred_table(cells, **outline, axes=("Arm", ""), notes=(note, BOTH_ARMS))

    def planned(self) -> list[DeferredTable]:
        arms, scored = self.steps.arms, [self.steps.scores]
        rates: tuple[Metric, ...] = ("precision", "recall", "f1")
        has_classes = any(
            set(labels) & PATTERNS.keys() for labels in self.steps.records[f"labels:{MAIN_TASK}"].to_list()
        )
        unknown = NoAnswerError("not assessed", "The cohort's classes are not PTB-XL's superclasses.")

        def table(key: str, title: str, cells: Any, *notes: str, columns: str = "", **more: Any) -> DeferredTable:
            return deferred_table(cells, key=key, title=title, axes=("Arm", columns), notes=notes, **more)

        discards = {(arm, "Discarded", "percent"): self._value(self._discarded, arm, 100) for arm in (GUIDED, UNGUIDED)}
        bertscores = {
            (arm, name, metric): self._value(partial(self._bertscore, languages, metric), arm, None, scored)
            for arm in arms
            for name, languages in LANGUAGES.items()
            for metric in BERTSCORES
        }
        agreement = {
            (arm, "Superclasses", metric): self._value(partial(self._agreement, metric), arm, 1)
            if has_classes
            else unknown
            for arm in arms
            for metric in rates
        }
        citing: dict[str, Reading] = {
            "Reports that cite a lead": self._cites,
            "Cited leads that are hot": self._in_the_heat,
            "By chance": partial(self._in_the_heat, by_chance=True),
        }
        heat = {
            (arm, name, "percent"): self._value(citing[name], arm, 100) for arm in (GUIDED, UNGUIDED) for name in citing
        }
        differences: dict[Place, Deferred | NoAnswerError] = {}
        for pair in COMPARED:
            row, mean_f1 = " - ".join(pair), partial(self._bertscore, LANGUAGES["Mean of both"], "bertscore_f1")
            differences[row, "Impression", "bertscore_f1"] = self._contrast(mean_f1, pair, None, scored)
            differences[row, "Impression", "f1"] = (
                self._contrast(partial(self._agreement, "f1"), pair, 1) if has_classes else unknown
            )
        return [
            table(
                "discards",
                "Discarded reports",
                discards,
                "A reply is discarded if it misses the schema or has an empty impression.",
            ),
            table("bertscore", "BERTScore of the impression", bertscores, BOTH_ARMS, columns="Reference"),
            self._permutation(),
            table(
                "agreement",
                "Agreement with the true classes",
                agreement,
                "Micro averages. The classes that an impression asserts are found by model-labelled rules.",
                BOTH_ARMS,
            ),
            table(
                "guide",
                "Effect of the guide",
                differences,
                "BERTScore F1 is the mean of both references. F1 is the agreement with the true classes.",
                BOTH_ARMS,
                role="difference",
                headline=True,
            ),
            table(
                "heat",
                "Cited leads and Grad-CAM",
                heat,
                f"A lead is hot if it is among the {HOT_LEADS} with the most heat for the top class.",
                BOTH_ARMS,
            ),
            self._judge(),
        ]
