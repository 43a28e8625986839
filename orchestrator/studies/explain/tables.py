"""The tables about reports. All but the discard rates are of the ECGs that have a report in both arms."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from ecgclip_core.data.cohort import MAIN_TASK, Cohort
from ecgclip_core.evaluation.bootstrap import Drawn, Resampler
from ecgclip_core.evaluation.metric import METRICS
from ecgclip_core.explain import scoring
from ecgclip_core.explain.evidence import HOT_LEADS, Evidence
from ecgclip_core.explain.mentions import PATTERNS
from orchestrator.engine.step import Step
from orchestrator.experiment.context import Context
from orchestrator.experiment.spec import CellSpec, Files, ModelRun, NoValueError, Place, TableSpec, Value
from orchestrator.steps.chat import TEXTS, ChatStep, Condense, Write, reports_in
from orchestrator.steps.classify import evidence_in
from orchestrator.studies.explain.graph import BASELINE, GUIDED, UNGUIDED, Reporting

LANGUAGES = {"Cross-lingual": [0], "English": [1], "Mean of both": [0, 1]}
BERTSCORES = ("bertscore_p", "bertscore_r", "bertscore_f1")
WINS, BOTH = "The guided report wins", (GUIDED, UNGUIDED)
BOTH_ARMS = "Only ECGs with a valid report both with and without the guide are counted."
OfArm = Callable[[str], Drawn | None]
Cells = Mapping[Place, CellSpec | NoValueError]


class ReportTables:
    def __init__(self, context: Context, steps: Reporting, cohort: Cohort) -> None:
        self.context, self.steps, self.cohort = context, steps, cohort
        self.resampler = Resampler(steps.records["patient"].to_list(), context.options.resamples)
        self.written: list[Step] = [steps.evidence, *steps.arms.values()]
        self.labels = steps.records[f"labels:{MAIN_TASK}"].to_list()
        self.reports = cache(lambda arm: reports_in(context.result(steps.arms[arm])))
        self.runs = {arm: self._run(step) for arm, step in steps.arms.items()}

    def _run(self, step: Step) -> ModelRun:
        about: dict[str, Any] = {"model": step.chat.describe()} if isinstance(step, ChatStep) else {}
        about |= {"writing": step.writing, "guided": bool(step.guide)} if isinstance(step, Write) else {}
        files = partial(self._files, step) if step is not self.steps.judge and not self.cohort.private else dict
        return ModelRun(name=step.label, step=step, origin="other", settings=self.context.shown(about), files=files)

    def _files(self, step: Step) -> Files:
        def replies() -> bytes:
            texts = self.context.result(step).files.read_json(TEXTS)
            return json.dumps(dict(zip(self.steps.records["record"], texts, strict=True)), indent=1).encode()

        found: dict[str, Callable[[], bytes]] = {"replies.json": replies} if self.context.done(step) else {}
        if isinstance(guide := getattr(step, "guide", None), Condense) and self.context.done(guide):
            found["guide.json"] = partial(self.context.result(guide).files.read, TEXTS)
        return found

    @cached_property
    def evidence(self) -> list[Evidence]:
        return evidence_in(self.context.result(self.steps.evidence))

    @cached_property
    def counted(self) -> np.ndarray:
        return scoring.valid(*map(self.reports, BOTH))

    def _cell(self, read: Callable[[], Value], arms: Sequence[str], also: Sequence[Step] = ()) -> CellSpec:
        return CellSpec([*self.written, *also], read, [self.runs[arm] for arm in arms], self.cohort)

    def _value(self, statistic: OfArm, arm: str, metric: str) -> CellSpec:
        also = [self.steps.scores] if metric in BERTSCORES else []
        return self._cell(lambda: Value.mean([statistic(arm)], METRICS[metric].top), [arm], also)

    def _contrast(self, statistic: OfArm, arms: tuple[str, str], metric: str) -> CellSpec:
        first, second, also = *arms, [self.steps.scores] if metric in BERTSCORES else []
        return self._cell(
            lambda: Value.difference([statistic(first)], [statistic(second)], arms, METRICS[metric].top), arms, also
        )

    def _of_reports(self, statistic: Callable[..., Drawn | None], *more: Any) -> OfArm:
        return lambda arm: statistic(self.resampler, self.reports(arm), self.counted, *more)

    def _bertscore(self, languages: list[int], metric: str, arm: str, pairing: int = 0) -> Drawn | None:
        scores = self.context.result(self.steps.scores).arrays("bertscore.safetensors")["scores"]
        values = scores[list(self.steps.arms).index(arm), languages, pairing, :, BERTSCORES.index(metric)]
        return self.resampler.mean(values.mean(0), self.counted)

    def _hot(self, arm: str, by_chance: bool = False) -> Drawn | None:
        return scoring.hot_percent(self.resampler, self.reports(arm), self.counted, self.evidence, by_chance=by_chance)

    def _verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """[ecgs, rounds]: whether the guided report won, and whether the first did. NaN without a verdict."""
        arrays = self.context.result(self.steps.judge).arrays("verdicts.safetensors")
        return np.where(arrays["guided_first"], arrays["first_won"], 1 - arrays["first_won"]), arrays["first_won"]

    def _judge(self) -> TableSpec:
        judge, wins = self.steps.judge, partial(scoring.win_percent, self.resampler)

        def deviation() -> Value:
            if len(rates := [drawn for turn in self._verdicts()[0].T if (drawn := wins(turn[:, None]))]) < 2:
                raise NoValueError("too few cases")
            return Value(value=float(np.std([rate.value for rate in rates], ddof=1)), n=rates[0].n)

        readers: dict[str, Callable[[], Value]] = {
            WINS: lambda: Value.mean([wins(self._verdicts()[0])], 100),
            "Its deviation between rounds": deviation,
            "The first report wins": lambda: Value.mean([wins(self._verdicts()[1])], 100),
            "No verdict": lambda: Value.mean(
                [self.resampler.mean(100 * np.isnan(self._verdicts()[1]).mean(1), self.counted)], 100
            ),
        }
        cell = partial(CellSpec, [*self.written, judge], models=[self._run(judge)], cohort=self.cohort)
        note = (
            f"The verdicts are model-labelled, by {judge.chat.describe()}, in {judge.rounds} rounds. "
            "At 50% the guide makes no difference, and the judge has no bias towards the first position."
        )
        return TableSpec(
            "judge", "Blinded judge", {(row, "Verdicts", "percent"): cell(read) for row, read in readers.items()},
            axes=("Outcome", ""), notes=[note, BOTH_ARMS], headline=True, printed=True, published={(WINS, "Verdicts", "percent"): 62.0},
        )  # fmt: skip

    def planned(self) -> list[TableSpec]:
        arms, mean_f1 = self.steps.arms, partial(self._bertscore, LANGUAGES["Mean of both"], "bertscore_f1")
        has_classes = any(set(labels) & PATTERNS.keys() for labels in self.labels)
        unknown = NoValueError("not assessed", "The cohort's classes are not PTB-XL's superclasses.")
        agreement = {
            name: self._of_reports(scoring.agreement, self.labels, name) for name in ("precision", "recall", "f1")
        }
        citing: dict[str, OfArm] = {"Reports that cite a lead": self._of_reports(scoring.citing_percent)}
        citing |= {"Cited leads that are hot": self._hot, "By chance": partial(self._hot, by_chance=True)}

        def table(key: str, title: str, cells: Cells, *notes: str, columns: str = "", tests: bool = False) -> TableSpec:
            role: Any = "difference" if tests else "result"
            return TableSpec(key, title, cells, role, ("Arm", columns), notes=notes, headline=tests, printed=tests)

        def discarded(arm: str) -> Drawn | None:
            return self.resampler.mean(100 * ~scoring.valid(self.reports(arm)))

        def permuted(arm: str) -> Value:
            return Value.difference([mean_f1(arm)], [mean_f1(arm, 1)], ("its own reference", "another ECG's"))

        discards: Cells = {(arm, "Discarded", "percent"): self._value(discarded, arm, "percent") for arm in BOTH}
        bertscores: Cells = {
            (arm, name, metric): self._value(partial(self._bertscore, languages, metric), arm, metric)
            for arm in arms
            for name, languages in LANGUAGES.items()
            for metric in BERTSCORES
        }
        permutations: Cells = {
            (arm, "Own minus permuted", "bertscore_f1"): self._cell(partial(permuted, arm), [arm], [self.steps.scores])
            for arm in arms
        }
        agreements: Cells = {
            (arm, "Superclasses", metric): self._value(statistic, arm, metric) if has_classes else unknown
            for arm in arms
            for metric, statistic in agreement.items()
        }
        differences: Cells = {
            (" - ".join(pair), "Impression", metric): self._contrast(statistic, pair, metric) if is_known else unknown
            for pair in (BOTH, (GUIDED, BASELINE))
            for metric, statistic, is_known in (("bertscore_f1", mean_f1, True), ("f1", agreement["f1"], has_classes))
        }
        heat: Cells = {
            (arm, name, "percent"): self._value(citing[name], arm, "percent") for arm in BOTH for name in citing
        }
        notes = {
            "discards": "A reply is discarded if it misses the schema or has an empty impression.",
            "permutation": "Unless permuting the pairs lowers it, an arm's BERTScore says nothing about the single ECG.",
            "agreement": "Micro averages. The classes that an impression asserts are found by model-labelled rules.",
            "guide": "BERTScore F1 is the mean of both references. F1 is the agreement with the true classes.",
            "heat": f"A lead is hot if it is among the {HOT_LEADS} with the most heat for the top class.",
        }
        return [
            table("discards", "Discarded reports", discards, notes["discards"]),
            table("bertscore", "BERTScore of the impression", bertscores, BOTH_ARMS, columns="Reference"),
            table("permutation", "Permutation check", permutations, notes["permutation"], BOTH_ARMS, tests=True),
            table("agreement", "Agreement with the true classes", agreements, notes["agreement"], BOTH_ARMS),
            table("guide", "Effect of the guide", differences, notes["guide"], BOTH_ARMS, tests=True),
            table("heat", "Cited leads and Grad-CAM", heat, notes["heat"], BOTH_ARMS),
            self._judge(),
        ]
