"""The steps from a trained classifier to judged reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ecgclip_core.data.cohort import Cohort, Split
from ecgclip_core.data.sources.ptb_xl import without_label_tail
from ecgclip_core.data.tables import read_table
from ecgclip_core.errors import InputError
from ecgclip_core.explain.guide import DEFAULT_GUIDE, read_text
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.text.captions import Captions
from orchestrator.engine.step import Data
from orchestrator.steps.classify import GatherEvidence, TrainClassifier
from orchestrator.steps.converse import Condense, Judge, ScoreTexts, Translate, WordFacts, Write
from orchestrator.study.cohorts import data_of, files_in, records_of
from orchestrator.study.given_scores import comparable

GUIDED, UNGUIDED, BASELINE = "With the guide", "Without the guide", "Fact pack in words"


@dataclass(frozen=True)
class Reporting:
    records: pl.DataFrame  # the ECGs that get reports
    evidence: GatherEvidence
    arms: dict[str, Write | WordFacts]
    scores: ScoreTexts
    judge: Judge


def _translations(path: Path) -> pl.DataFrame:
    aliases = {"ecg_id": "record", "id": "record", "report": "english", "translation": "english"}
    table = read_table(path.expanduser(), ["record", "english"], aliases)
    english = pl.Series("english", map(without_label_tail, table["english"]), pl.String)
    table = table.select(english, key=comparable(pl.col("record"))).filter(pl.col("english") != "").unique()
    if len(repeated := table.filter(pl.col("key").is_duplicated())):
        raise InputError(f"{path} has several translations for the record {repeated['key'].min()!s}. Keep one.")
    return table


def _sample(recipe: ExplainRecipe, cohort: Cohort, split: Split) -> pl.DataFrame:
    """A larger sample holds a smaller one, so its replies are reused."""
    records = records_of(cohort, split)
    records = records[np.random.default_rng(0).permutation(len(records))].filter("scored", pl.col("report") != "")
    if recipe.translations:
        keyed = records.with_columns(key=comparable(pl.col("record")))
        records = keyed.join(_translations(recipe.translations), "key", maintain_order="left")
    if len(records) < 4:
        within = " and a row in the file of translations" * bool(recipe.translations)
        raise InputError(
            f"Only {len(records)} {split} records of {cohort.title} have labels, a report{within}. Four are needed."
        )
    return records.head(recipe.ecgs)


def _english(recipe: ExplainRecipe, records: pl.DataFrame, on_gpu: bool) -> Translate | Data[list[str]]:
    reports = records["report"].to_list()
    if recipe.translations:
        return data_of(records["english"].to_list())
    if recipe.translator:
        return Translate(label="references", chat=recipe.translator.pinned(), on_gpu=on_gpu, reports=data_of(reports))
    return data_of([ruled or report for ruled, report in zip(Captions(normalise=True)(reports), reports, strict=True)])


def reporting(recipe: ExplainRecipe, cohort: Cohort, split: Split, model: TrainClassifier) -> Reporting:
    records, on_gpu = _sample(recipe, cohort, split), recipe.train.device == "gpu"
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
