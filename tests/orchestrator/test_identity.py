"""An edit reruns exactly what depends on it."""

import json
import os
import re
import shutil
from collections import Counter
from importlib.metadata import version

import numpy as np
import polars as pl
import pytest

from ecgclip_core.data.slices import Between
from orchestrator.experiment.versions import with_versions
from orchestrator.steps.fitting import WEIGHTS
from sweeps.api import Representation, Waveform
from sweeps.presets import DEMO
from tests.studies import QUICK, cell, main_models, main_node, one_model, pending, plan_of, run

ZERO_SHOT = {"only": ("zero-shot",)}
FROM_TRAINING = {"train": 1, "embed": 2, "score": 1, "measure": 2}


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained.plan.store.local, tmp_path / "store")


@pytest.fixture
def data(generated, tmp_path):
    return shutil.copytree(generated, tmp_path / "data", ignore=shutil.ignore_patterns("records500"))


def kinds(study, store, data, **options):
    return Counter(node.step.kind for node in pending(plan_of(study, store, data, **ZERO_SHOT | options)))


def database(data):
    return pl.read_csv(data / "ptb-xl/ptbxl_database.csv", infer_schema=False)


def test_moving_the_data_and_the_store_and_renaming_reruns_nothing(store, data):
    study = one_model()
    study.models({"Another name": {}})
    assert kinds(study, store, data) == {}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"prompts.templates": ["an ecg with {}"]}, {"score": 1, "measure": 2}),
        ({"train.learning_rate": 1e-3}, FROM_TRAINING),
        ({"train.workers": 2}, FROM_TRAINING),
        ({"captions.expand_abbreviations": False}, FROM_TRAINING | {"captions": 1}),
        ({"input.scales": 16}, FROM_TRAINING | {"inputs": 3}),
    ],
)
def test_a_setting_reruns_what_follows_from_it(store, generated, changes, expected):
    assert kinds(one_model(QUICK.changed(changes)), store, generated) == expected


def test_a_new_subgroup_reruns_only_its_measurement(store, generated):
    study = one_model()
    study.subgroups("Old", rows={"Over 60": {"age": Between(low=60)}})
    assert kinds(study, store, generated, only=("zero-shot", "old")) == {"measure": 1}


@pytest.mark.parametrize(
    ("fold", "expected"),
    [("10", {"inputs": 1, "embed": 1, "score": 1, "measure": 2}), ("1", FROM_TRAINING | {"inputs": 1})],
)
def test_one_edited_record_reruns_what_read_it(store, data, fold, expected):
    path = data / "ptb-xl" / database(data).filter(strat_fold=fold)["filename_lr"][0]
    samples = np.fromfile(f"{path}.dat", "<i2").reshape(-1, 12)
    samples[500:502, 7] += [1, -1]  # which keeps the header's checksum
    samples.tofile(f"{path}.dat")
    assert kinds(one_model(), store, data) == expected


def test_blanking_the_training_labels_leaves_the_weights_unchanged(trained, data, tmp_path):
    training = pl.col("strat_fold").cast(int) <= 8
    blanked = database(data).with_columns(scp_codes=pl.when(training).then(pl.lit("{}")).otherwise("scp_codes"))
    blanked.write_csv(data / "ptb-xl/ptbxl_database.csv")
    programs = trained, run(one_model(), tmp_path / "fresh", data, **ZERO_SHOT)
    first, second = (main_node(program).result.files.read(WEIGHTS) for program in programs)
    assert first == second


def test_validation_only_leaves_the_test_fold_unread(store, data):
    for name in database(data).filter(strat_fold="10")["filename_lr"]:
        (data / "ptb-xl" / f"{name}.dat").unlink()
    program = run(one_model(), store, data, validation_only=True, **ZERO_SHOT)
    assert [node.step.kind for node in program.plan.nodes.values() if node.state == "done"] == [
        "score",
        "measure",
        "measure",
    ]
    assert program.snapshot().study.evaluation_split == "validation"


def test_the_order_of_two_settings_with_one_ending_does_not_matter(store, generated):
    study = one_model()
    study.models({"Spectrogram": {"input": "Spectrogram"}, "Scalogram": {}})
    changes = {"signal.window_s": 5, "input.window_s": 1.28}
    for overrides in (changes, dict(reversed(changes.items()))):
        recipes = [
            model.export.components for model in main_models(plan_of(study, store, generated, overrides=overrides))
        ]
        assert [recipe.signal.window_s for recipe in recipes] == [5, 5]
        assert recipes[0].input.window_s == 1.28


def test_a_record_replaced_under_the_same_size_and_time_is_read_again(store, data):
    assert kinds(one_model(), store, data) == {}
    file = data / "ptb-xl" / f"{database(data).filter(strat_fold='10')['filename_lr'][0]}.dat"
    before, samples = file.stat(), np.fromfile(file, "<i2").reshape(-1, 12)
    samples[500:502, 7] += [1, -1]
    samples.tofile(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert kinds(one_model(), store, data)["inputs"] == 1


def first(count):
    class Leads(Representation):
        def compute(self, signal, rate_hz):
            kept = signal.clone()
            kept[:, count:] = 0
            return kept.half()

    return Leads()


def test_rows_whose_classes_share_a_name_are_models_of_their_own(tmp_path, generated):
    study = one_model(QUICK.changed({"input": Waveform(), "encoder": DEMO.resnet1d, "train.epochs": 4}))
    study.grid("Leads", rows={"All": {"input": first(12)}, "None": {"input": first(0)}})
    record = run(study, tmp_path, generated, only=("leads",)).snapshot().study
    assert cell(record, "leads", "All", "Model").value > 0.7
    assert cell(record, "leads", "None", "Model").value == 0.5


def test_the_card_names_the_versions_that_made_each_result_and_a_comparison_across_them(store, generated):
    for file in store.glob("results/*/manifest.json"):
        manifest = json.loads(file.read_text())
        manifest["provenance"]["versions"]["torch"] = "1.0"
        file.write_text(json.dumps(manifest))
    program = plan_of(one_model(), store, generated)
    assert with_versions(program.snapshot().study, program.plan).provenance["torch"] == "1.0"

    study, today = one_model(), version("torch")
    study.grid("Length", rows={"Main": {}, "Short": {"train.epochs": 1}})
    program = run(study, store, generated, only=("length*",))
    record = with_versions(program.snapshot().study, program.plan)
    assert re.fullmatch(rf"1\.0 for .*1 train.*; {re.escape(today)} for 1 train.*", record.provenance["torch"])
    notes = {table.key: " ".join(table.notes) for table in record.tables}
    assert f"in Short were made with different versions of torch (1.0, {today})" in notes["length-difference"]
    assert "versions" not in notes["length"]


def test_a_shard_is_memory_mapped_and_holds_what_was_saved(trained):
    from safetensors.numpy import load

    inputs = next(node.result for node in trained.plan.nodes.values() if node.step.kind == "inputs")
    name = min(inputs.manifest["files"])
    mapped, loaded = inputs.arrays(name), load(inputs.files.read(name))
    assert not mapped["inputs"].flags.owndata
    assert all(np.array_equal(mapped[name], loaded[name]) for name in loaded)
