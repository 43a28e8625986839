"""Cells against scikit-learn, and every reason for which a cell can be empty."""

import io
import shutil

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.inference import from_pretrained, zero_shot
from orchestrator.experiment.export import export_models
from sweeps.ablations import ablations
from sweeps.api import Chapman, Scores, Spectrogram, Weights
from sweeps.presets import DEMO
from tests.studies import QUICK, cell, main_models, main_node, one_model, pending, plan_of, run


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained.plan.store.local, tmp_path / "store")


def records_of(program, split="test"):
    return program.cohorts.usable()[0].split(split).filter("scored")


def scores_of(program):
    (content,) = (make() for name, make in program.snapshot().runs[0].files.items() if name.startswith("scores/"))
    return (
        records_of(program).select("record").join(pl.read_parquet(io.BytesIO(content)), "record", maintain_order="left")
    )


def test_the_zero_shot_table_is_scikit_learns_on_the_recorded_scores(trained, released_model):
    record, scores = trained.snapshot().study, scores_of(trained).select(SUPERCLASSES).to_numpy()
    labels = label_matrix(records_of(trained), "superclass", SUPERCLASSES)
    predicted = scores >= list(from_pretrained(released_model).thresholds.values())
    expected = {
        "auroc": roc_auc_score(labels, scores),
        "auprc": average_precision_score(labels, scores),
        "f1": f1_score(labels, predicted, average="macro"),
    }
    for metric, value in expected.items():
        found = cell(record, "zero-shot", "Superclass", "Model", metric)
        assert found.value == pytest.approx(value, abs=1e-9)
        assert found.low < found.value < found.high
        assert (found.n, found.supervision) == (len(labels), "zero-shot, trained on reports")
    assert cell(record, "per-class", "MI", "Model").value == pytest.approx(
        roc_auc_score(labels[:, 1], scores[:, 1]), abs=1e-9
    )
    assert cell(record, "linear-probe", "Superclass", "Model").reason == "not run"


def test_the_released_model_gives_the_studys_scores(trained, released_model):
    model = from_pretrained(released_model, representation="scalogram")
    found = [
        list(zero_shot(model, read_ecg(file).signal_mv.T, 100).values()) for file in records_of(trained)["file"][:10]
    ]
    np.testing.assert_allclose(found, scores_of(trained).select(SUPERCLASSES)[:10].to_numpy(), atol=1e-3)
    with pytest.raises(InputError, match='trained on the representation "scalogram", not "spectrogram"'):
        from_pretrained(released_model, representation="spectrogram")


def test_the_published_card_needs_ten_jobs_for_each_seed(generated, tmp_path):
    for seeds in (1, 3):
        assert (
            sum(
                node.step.kind == "train"
                for node in pending(plan_of(ablations(DEMO), tmp_path, generated, seeds=seeds))
            )
            == 10 * seeds
        )
    chosen = pending(plan_of(ablations(DEMO), tmp_path, generated, only=("vit*",)))
    assert [node.step.label for node in chosen if node.step.kind == "train"] == [
        "ViT, tiny / Spectrogram",
        "ViT, tiny / Scalogram",
    ]


def test_missing_data_costs_only_its_own_cells(generated, tmp_path):
    data = shutil.copytree(generated, tmp_path / "data", ignore=shutil.ignore_patterns("records500", "JS0000[12].*"))
    program = plan_of(ablations(DEMO), tmp_path / "store", data)
    record = program.snapshot().study
    absent = cell(record, "ablations", "500 Hz input", "Scalogram")
    assert absent.reason == cell(record, "external-chapman", "Macro", "Scalogram").reason == "data absent"
    assert "lacks 300 of 300 records usable at 500 Hz" in absent.detail
    assert cell(record, "ablations", "STFT window 1.28 s", "Scalogram").reason == "not applicable"
    assert sum(node.step.kind == "train" for node in pending(program)) == 8
    accepted = plan_of(ablations(DEMO), tmp_path / "store", data, accept_partial=("chapman",)).snapshot().study
    assert cell(accepted, "external-chapman", "Macro", "Scalogram").reason == "not run"
    assert [cohort.partial for cohort in accepted.cohorts] == [False, True]


def test_set_reaches_every_column_that_has_the_setting(generated, tmp_path):
    runner = plan_of(ablations(DEMO), tmp_path, generated, overrides={"input.columns": 40, "input.hop_s": 0.1})
    spectrogram, scalogram = (model.export.components.input for model in main_models(runner))
    assert spectrogram == Spectrogram(columns=40, hop_s=0.1) and scalogram.columns == 40
    for overrides, message in [({"input.scale": 4}, "has no setting"), ({"input": "Waveform"}, "would undo")]:
        with pytest.raises(InputError, match=message):
            plan_of(ablations(DEMO), tmp_path, generated, overrides=overrides)


def test_given_weights_and_scores_get_the_tables_and_paired_tests(trained, released_model, store, generated, tmp_path):
    scores = scores_of(trained)
    # Logits, as a spreadsheet in Germany saves them.
    logits = scores.select("record", *((pl.col(name) / (1 - pl.col(name))).log() for name in SUPERCLASSES)).reverse()
    logits.write_csv(tmp_path / "scores.csv", separator=";", decimal_comma=True)
    study = one_model()
    study.models({"Model": {}, "Weights": Weights(released_model), "Scores": Scores(tmp_path / "scores.csv")})
    study.subgroups(
        "Sex", rows={"Men": {"sex": "male"}, "Women": {"sex": "female"}, "None": {"sex": "x"}}, gaps=[("Women", "Men")]
    )
    study.external(Chapman())
    program = run(study, store, generated, only=("zero-shot", "sex", "external-chapman"))
    record = program.snapshot().study
    assert not any(node.step.kind == "train" and node.state == "done" for node in program.plan.nodes.values())
    for column in ("Weights", "Scores"):
        for table, row in (("zero-shot", "Superclass"), ("sex", "Women"), ("sex-gap", "Women - Men")):
            assert cell(record, table, row, column).value == pytest.approx(
                cell(record, table, row, "Model").value, abs=1e-9
            )
        paired = cell(record, "difference", "Superclass", f"{column} - Model")
        assert (paired.value, paired.p) == (pytest.approx(0, abs=1e-9), pytest.approx(1))
    women, men = (cell(record, "sex", row, "Model") for row in ("Women", "Men"))
    assert cell(record, "sex-gap", "Women - Men", "Model").value == pytest.approx(women.value - men.value)
    assert women.n + men.n == len(scores)
    assert cell(record, "external-chapman", "Macro", "Weights").n == 60
    reasons = [
        ("sex", "None", "Model"),
        ("zero-shot", "Superclass", "Scores", "f1"),
        ("external-chapman", "MI", "Scores"),
    ]
    assert [cell(record, *where).reason for where in reasons] == ["too few cases", "not applicable", "data absent"]

    logits[1:].write_csv(tmp_path / "scores.csv")
    with pytest.raises(InputError, match="lacks 1 of"):
        plan_of(study, store, generated)


@pytest.mark.slow
def test_seeds_give_a_mean_and_a_spread_and_a_row_can_restrict_training(trained, store, generated):
    study = one_model()
    study.subgroups("Trained on men", rows={"Women": {"sex": "female"}}, changes={"train.on": {"sex": "male"}})
    program = run(study, store, generated, seeds=2, only=("zero-shot", "trained on men"))
    snapshot = program.snapshot()
    found = cell(snapshot.study, "zero-shot", "Superclass", "Model")
    each = [run.metrics["test/superclass/zero-shot/auroc"] for run in snapshot.runs if run.key in found.runs]
    assert each[0] == cell(trained.snapshot().study, "zero-shot", "Superclass", "Model").value != each[1]
    assert (found.seeds, found.value, found.spread) == (
        2,
        pytest.approx(np.mean(each)),
        pytest.approx(np.std(each, ddof=1)),
    )
    examples = {
        node.step.label: node.result.facts["examples"]
        for node in program.plan.nodes.values()
        if node.step.kind == "train"
    }
    assert (
        examples["Trained on men / Model, seed 2025"]
        == (program.cohorts.usable()[0].split("train")["sex"] == "male").sum()
    )
    seconds = {c.row: c.value for c in snapshot.study.tables[-1].cells if c.metric == "seconds"}
    assert seconds["Whole study"] == pytest.approx(
        sum(n.result.manifest["seconds"] for n in program.plan.nodes.values() if n.result)
    )


def test_fine_tuning_starts_from_the_given_weights(released_model, store, generated):
    tuned = QUICK.starting_from(released_model).changed({"train.learning_rate": 1e-9, "train.epochs": 1})
    program = run(one_model(tuned), store, generated, only=("zero-shot",))
    weights = main_node(program).result.arrays("weights.safetensors")
    np.testing.assert_allclose(
        weights["model.ecg_head.weight"], from_pretrained(released_model).clip.ecg_head.weight.detach(), atol=1e-6
    )
    other = plan_of(one_model(tuned.changed({"input": Spectrogram()})), store, generated)
    with pytest.raises(InputError, match="they differ in input"):
        main_node(other).step.check()


def test_an_export_needs_the_models_that_were_asked_for_and_no_others(store, generated, tmp_path):
    study = one_model()
    study.models({"Done": {}, "Other": {"train.seed": 1}})
    asked_for_one, asked_for_all = (plan_of(study, store, generated, only=only) for only in (("done",), ()))
    assert export_models(asked_for_one.plan.store, asked_for_one.journal(), tmp_path / "out") == ["done.safetensors"]
    with pytest.raises(InputError, match='"Other" is not finished'):
        export_models(asked_for_all.plan.store, asked_for_all.journal() | {"command": ""}, tmp_path / "out")
