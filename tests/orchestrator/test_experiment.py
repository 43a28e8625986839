"""What the one runner gives every kind of study."""

import importlib
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss

from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.errors import InputError
from orchestrator.experiment.export import export_models
from orchestrator.steps.score import SCORES
from orchestrator.tracking.sync import Sync
from sweeps.api import CellSpec, Metric, Resampler, Value, Weights
from sweeps.presets import DEMO
from tests.processes import documented_study
from tests.studies import card_of, cell, main_models, one_model, pending, plan_of, run


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained.plan.store.local, tmp_path / "store")


@pytest.fixture
def age_study(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(documented_study(tmp_path, "experiments").parent)
    yield importlib.import_module("my_study").AgeStudy(DEMO)
    del sys.modules["my_study"]


def test_a_fifth_kind_of_study_gets_only_set_seeds_runs_a_card_and_an_export(age_study, generated, tmp_path):
    options = {"seeds": 3, "only": ("Decades",), "overrides": {"share": 0.8}}
    runner = run(age_study, tmp_path / "store", generated, **options)
    snapshot = runner.snapshot()
    found = cell(snapshot.study, "by-age", "Decades", "Normal", "brier")
    assert cell(snapshot.study, "by-age", "Halves", "Normal", "brier").reason == "not run"
    by_run = {one.key: one for one in snapshot.runs}
    values = [by_run[key].metrics["test/by-age/Normal/brier"] for key in found.runs]
    assert len(set(values)) == 3 and found.value == pytest.approx(np.mean(values))
    assert {one.params["share"] for one in snapshot.runs} == {"0.8"}

    assert export_models(runner.plan.store, runner.journal(), tmp_path / "out") == ["decades.json"]
    rates = np.array(json.loads((tmp_path / "out/decades.json").read_text()))
    test = runner.cohorts.usable()[0].split("test").filter("scored")
    predicted = rates[test["age"].fill_null(60).clip(0, 99).cast(int)]
    assert values[0] == pytest.approx(brier_score_loss(test["labels:superclass"].list.contains("NORM"), predicted))

    card = card_of(runner)
    assert f"Age alone (Brier score): Decades {found.value:.3f}" in card
    assert f"{len(test)} records of the test split of Synthetic PTB-XL" in card
    assert "with --only Decades: 1 of 2 cells" in card and "CLIP" not in card and "published" not in card
    assert not pending(plan_of(age_study, tmp_path / "store", generated, **options))


@pytest.mark.parametrize(
    ("options", "said"),
    [({"overrides": {"shares": 1}}, "share"), ({"overrides": {"years": 1}}, "would undo"), ({"trials": 3}, "--trials")],
)
def test_an_option_that_would_do_nothing_is_refused(age_study, generated, tmp_path, options, said):
    with pytest.raises(InputError, match=said):
        plan_of(age_study, tmp_path / "store", generated, **options)


def test_a_cell_whose_reader_raises_fails_alone(age_study, generated, tmp_path):
    build = age_study.build

    def broken(context):
        experiment = build(context)
        cells = experiment.tables[0].cells
        first = next(iter(cells))
        cells[first] = replace(cells[first], read=lambda: 1 / 0)
        return experiment

    age_study.build = broken
    runner = run(age_study, tmp_path / "store", generated)
    record = runner.snapshot().study
    failed, other = record.tables[0].cells
    assert (failed.reason, failed.detail) == ("failed", "ZeroDivisionError: division by zero") and other.value
    (failure,) = record.failures
    assert "Traceback" in (tmp_path / "store" / failure.log).read_text()


def test_a_place_without_a_cell_is_not_applicable_and_a_value_past_its_top_fails(age_study, generated, tmp_path):
    build = age_study.build

    def ragged(context):
        experiment = build(context)
        cells, past = experiment.tables[0].cells, Resampler(list("abc"), 10).mean(np.array([2.0, 3, 4]))
        cells["Halves", "Other", "f1"] = CellSpec([], lambda: Value.mean([past], top=1))
        return experiment

    age_study.build = ragged
    record = run(age_study, tmp_path / "store", generated).snapshot().study
    assert (
        len(record.tables[0].cells) == 8 and cell(record, "by-age", "Decades", "Other", "f1").reason == "not applicable"
    )
    assert "between 0 and 1" in cell(record, "by-age", "Halves", "Other", "f1").detail


def test_an_earlier_model_is_not_left_in_an_export_under_its_name(age_study, generated, tmp_path):
    for options in ({}, {"only": ("Halves",), "overrides": {"share": 0.9}}):
        runner = run(age_study, tmp_path / "store", generated, **options)
        export_models(runner.plan.store, runner.journal(), tmp_path / "out")
    assert not (tmp_path / "out/decades.json").exists() and list((tmp_path / "out").glob("decades.earlier-*.json"))


class Brier(Metric):
    name: str = "brier"
    title: str = "Brier score"

    def score(self, probabilities, labels, threshold, weights):
        return np.average((probabilities - labels) ** 2, weights=weights)


def test_a_metric_of_ones_own_trains_nothing_and_ece_comes_uncalibrated_too(store, generated):
    study = one_model()
    study.metrics(Brier())
    runner = run(study, store, generated, only=("zero-shot", "Superclass / Model"))
    assert not any(node.step.kind == "train" and node.state == "done" for node in runner.plan.nodes.values())
    record, arrays = runner.snapshot().study, runner.context.result(main_models(runner)[0].export.scores).arrays(SCORES)
    test = runner.cohorts.usable()[0].split("test")
    labels = label_matrix(test.filter("scored"), "superclass", SUPERCLASSES)
    calibrated = arrays["superclass/probabilities"][test["scored"].to_numpy()].astype(float)
    found = cell(record, "zero-shot", "Superclass", "Model", "brier")
    assert found.value == pytest.approx(np.mean((calibrated - labels) ** 2)) and found.low < found.value < found.high
    assert "| Brier score |" in card_of(runner)

    logits = (np.log(calibrated / (1 - calibrated)) - arrays["superclass/intercept"]) / arrays["superclass/slope"]
    raw = 1 / (1 + np.exp(-logits))
    gaps = [
        np.abs(np.bincount(np.minimum(own * 15, 14).astype(int), own - truth)).sum() / len(own)
        for own, truth in zip(raw.T, labels.T, strict=True)
    ]
    assert cell(record, "calibration", "Superclass", "Model", "ece_uncalibrated").value == pytest.approx(
        np.mean(gaps), abs=1e-4
    )


def test_each_cell_links_to_a_run_that_shows_its_value(store, generated):
    study = one_model()
    study.grid("Prompts", rows={"Main": {}, "Bare": {"prompts.templates": ["{}"], "prompts.relative": False}})
    study.subgroups("Sex", rows={"Other": {"sex": "male"}})
    study.subgroups("Again", rows={"Other": {"sex": "female"}})
    snapshot = run(study, store, generated, only=("prompts", "sex", "again")).snapshot()
    runs, places = {one.key: one for one in snapshot.runs}, [("prompts", "Main"), ("prompts", "Bare")]
    cells = [cell(snapshot.study, *place, "Model") for place in (*places, ("sex", "Other"), ("again", "Other"))]
    assert len({one.value for one in cells}) == 4 and cells[0].runs != cells[1].runs
    for one in cells[:2]:
        assert runs[one.runs[0]].metrics["test/superclass/zero-shot/auroc"] == pytest.approx(one.value)
    for one in cells[2:]:
        assert pytest.approx(one.value) in runs[one.runs[0]].metrics.values()


@pytest.mark.slow
def test_a_later_study_overwrites_no_metric(store, generated):
    values = []
    for name, sex in (("first", "male"), ("second", "female")):
        study = one_model()
        study.name = name
        study.subgroups("Sex", rows={"Other": {"sex": sex}})
        runner = run(study, store, generated, only=("sex",))
        sync, snapshot = Sync(runner.plan.store, "demo"), runner.snapshot()
        sync(snapshot, "finished")
        values.append(cell(snapshot.study, "sex", "Other", "Model"))
    logged = sync.client.get_run(sync.known[values[0].runs[0]].id).data.metrics
    assert logged["test/Other/superclass/zero-shot/auroc"] == pytest.approx(values[0].value)
    assert values[0].value != values[1].value and pytest.approx(values[1].value) in logged.values()


def test_a_grid_under_given_weights_trains_nothing(released_model, store, generated):
    study = one_model()
    study.models({"Given": Weights(released_model)})
    study.grid("Grid", rows={"Main": {}, "Bare": {"prompts.relative": False}, "Longer": {"train.epochs": 3}})
    runner = plan_of(study, store, generated)
    record = runner.snapshot().study
    assert not any(node.step.kind == "train" for node in runner.plan.nodes.values())
    assert next(table for table in record.tables if table.key == "grid").columns == ("Given",)
    assert [cell(record, "grid", row, "Given").reason for row in ("Bare", "Longer")] == ["not run", "not applicable"]


def test_two_grids_with_a_row_of_one_name_have_a_line_each_in_the_compute_table(generated, tmp_path):
    study = one_model()
    study.grid("Batch", rows={"Main": {}, "Larger": {"train.batch_size": 48}})
    study.grid("Rate", rows={"Main": {}, "Larger": {"train.learning_rate": 0.01}})
    runner = plan_of(study, tmp_path, generated)
    assert runner.snapshot().study.tables[-1].rows == ("Model", "Larger / Model", "Rate: Larger / Model", "Whole study")
    assert ".safetensors" not in card_of(runner)  # none is finished


def test_a_probe_is_held_against_its_own_models_untrained_tower(generated, tmp_path):
    study = one_model()
    study.models({"Wave": {}, "Wave 2": {"encoder.size_px": 32}})
    record = plan_of(study, tmp_path, generated).snapshot().study
    for column in ("Wave", "Wave 2"):
        bar = "baselines", f"Untrained {column} tower, probe", "Superclass"
        assert cell(record, "linear-probe", "Superclass", column).baselines == (bar,)
