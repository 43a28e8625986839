"""The steps from a trained classifier to judged reports."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from ecgclip_core.data.cohort import Cohort, Split
from ecgclip_core.explain.guide import DEFAULT_GUIDE, read_text
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.explain.sample import sample_of
from ecgclip_core.text.captions import Captions
from orchestrator.engine.step import Data, Step
from orchestrator.experiment.cohorts import data_of, files_in
from orchestrator.steps.chat import Condense, Judge, ScoreTexts, Translate, WordFacts, Write
from orchestrator.steps.classify import GatherEvidence, TrainClassifier

GUIDED, UNGUIDED, BASELINE = "With the guide", "Without the guide", "Fact pack in words"


@dataclass(frozen=True)
class Reporting:
    records: pl.DataFrame  # the ECGs that get reports
    evidence: GatherEvidence
    arms: dict[str, Write | WordFacts]
    scores: ScoreTexts
    judge: Judge


def _english(recipe: ExplainRecipe, records: pl.DataFrame, on_gpu: bool) -> Translate | Data[list[str]]:
    reports = records["report"].to_list()
    if recipe.translations:
        return data_of(records["english"].to_list())
    if recipe.translator:
        return Translate(label="references", chat=recipe.translator.pinned(), on_gpu=on_gpu, reports=data_of(reports))
    return data_of([ruled or report for ruled, report in zip(Captions(normalise=True)(reports), reports, strict=True)])


def reporting(recipe: ExplainRecipe, cohort: Cohort, split: Split, model: Step) -> Reporting:
    assert isinstance(model, TrainClassifier)
    records, on_gpu = sample_of(recipe, cohort, split), recipe.train.device == "gpu"
    references = data_of(records["report"].to_list())
    evidence = GatherEvidence(label=f"of {len(records):,} ECGs", model=model, records=files_in(records))
    guide: Condense | Data[list[str]] = data_of([read_text(recipe.guide) if recipe.guide else DEFAULT_GUIDE])
    if recipe.references:
        texts = data_of(list(map(read_text, recipe.references)))
        guide = Condense(label="from references", chat=recipe.condenser.pinned(), on_gpu=on_gpu, references=texts)
    guided, unguided = (
        Write(
            label=name,
            chat=recipe.writer.pinned(),
            on_gpu=on_gpu,
            evidence=evidence,
            guide=given,
            writing=recipe.writing,
        )
        for name, given in ((GUIDED, guide), (UNGUIDED, None))
    )
    arms: dict[str, Write | WordFacts] = {
        GUIDED: guided,
        UNGUIDED: unguided,
        BASELINE: WordFacts(label=BASELINE, evidence=evidence),
    }
    scores = ScoreTexts(
        label="of impressions",
        arms=tuple(arms.values()),
        references=references,
        english=_english(recipe, records, on_gpu),
        settings=recipe.bertscore.changed({"text": recipe.bertscore.text.pinned()}),
        seed=recipe.train.seed,
        on_gpu=on_gpu,
    )
    judge = Judge(
        label="of both arms",
        chat=recipe.judge.pinned(),
        on_gpu=on_gpu,
        evidence=evidence,
        guided=guided,
        unguided=unguided,
        references=references,
        rounds=recipe.rounds,
        seed=recipe.train.seed,
    )
    return Reporting(records, evidence, arms, scores, judge)
