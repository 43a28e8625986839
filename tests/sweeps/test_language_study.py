"""The language study, without Ray."""

import polars as pl
import pytest

from orchestrator.experiment.export import export_models
from orchestrator.steps.answer import ANSWERS
from sweeps.api import LanguageStudy, Patches, StatementQuestions
from sweeps.language import language
from sweeps.presets import DEMO
from tests.studies import card_of, cell, pending, plan_of, run

SIZES = {"questions": {"train": 48, "validation": 16, "test": 24}, "train.workers": 1, "train.epochs": 1}


def test_its_tables_and_card_follow_from_the_answers_and_given_answers_join_them(generated, tmp_path):
    study = LanguageStudy("asking", language(DEMO).base.changed(SIZES), {"Patches": {"ecg": Patches(count=2)}})
    study.compare(StatementQuestions())
    runner = run(study, tmp_path / "store", generated)
    record, card = runner.snapshot().study, card_of(runner)
    (questions,) = record.card.sheets.values()
    found = cell(record, "statements-accuracy", "Patches", "Real ECG", "accuracy")
    answers = runner.plan.store.result(found.results[0]).files.read_json(ANSWERS)["real"]
    right = [answer == truth for answer, truth in zip(answers, questions["truth"], strict=True)]
    assert (found.value, found.n) == (pytest.approx(100 * sum(right) / len(right)), len(right))
    assert f"scored on {len(right)} questions of the test split" in card and f"validation, {len(right)} test" in card
    assert "stands in for the pretrained language model" in card and "ECG-CLIP" not in card
    (name,) = export_models(runner.plan.store, runner.journal(), tmp_path / "out")
    assert f"ecgclip ask {name}" in card

    truths = pl.DataFrame({"id": questions["id"], "answer": questions["truth"]})
    truths.write_csv(tmp_path / "oracle.csv")
    scores = {"scores": (("Oracle", tmp_path / "oracle.csv"),)}
    assert [node.step.kind for node in pending(plan_of(study, tmp_path / "store", generated, **scores))] == ["answers"]
    record = run(study, tmp_path / "store", generated, **scores).snapshot().study
    assert cell(record, "statements-accuracy", "Oracle", "Real ECG", "accuracy").value == 100
