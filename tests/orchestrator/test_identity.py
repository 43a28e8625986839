"""An edit reruns exactly what depends on it."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ecgclip_core.data.slices import Between
from orchestrator.steps.fitting import WEIGHTS
from tests.studies import QUICK, one_model, pending, plan_of, run

ROOT = Path(__file__).parents[2]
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
    first, second = (
        program.models.node(program.arms.main["Model"][0]).result.files.read(WEIGHTS) for program in programs
    )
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


PLAN = """
import json, sys
from pathlib import Path
from tests.studies import *
program = plan_of(one_model(), sys.argv[1], Path(sys.argv[2]), only=("zero-shot",), keep_stale=len(sys.argv) > 3)
print(json.dumps({"stale": [[n.step.kind, n.stale] for n in pending(program)], "said": program.snapshot().study.disclosures}))
"""


@pytest.mark.slow
def test_editing_the_loss_retrains_and_keeps_the_montages_and_other_edits_rerun_nothing(store, generated, tmp_path):
    code = tmp_path / "code"
    for package in ("ecgclip_core", "orchestrator", "sweeps", "tests"):
        shutil.copytree(ROOT / package, code / package)

    def edit(file, old, new):
        text = (code / file).read_text()
        assert old in text
        (code / file).write_text(text.replace(old, new))

    def planned(*more):
        command = [sys.executable, "-c", PLAN, store, generated, *more]
        return json.loads(subprocess.check_output(command, cwd=code, env=os.environ | {"PYTHONPATH": str(code)}))

    loss = "ecgclip_core/model/losses/info_nce.py"
    edit(loss, '"""Each ECG', '# A comment.\n    """Every ECG')
    edit(loss, "symmetric InfoNCE", "InfoNCE")
    edit("ecgclip_core/model/waveform_tower.py", "amax", "amin")
    (code / "ecgclip_core/model/encoders/new.py").write_text(
        "from ecgclip_core.model.encoder import Encoder\nclass New(Encoder): ..."
    )
    assert planned()["stale"] == []

    edit(loss, ".mean()) / 2", ".mean()) / 3")
    stale = planned()["stale"]
    assert Counter(kind for kind, _ in stale) == FROM_TRAINING
    assert stale[0] == ["train", "the code of InfoNce changed"]
    kept = planned("keep")
    assert kept["stale"] == []
    assert "--keep-stale" in kept["said"][0]


def test_a_shard_is_memory_mapped_and_holds_what_was_saved(trained):
    from safetensors.numpy import load

    inputs = next(node.result for node in trained.plan.nodes.values() if node.step.kind == "inputs")
    name = min(inputs.manifest["files"])
    mapped, loaded = inputs.arrays(name), load(inputs.files.read(name))
    assert not mapped["inputs"].flags.owndata
    assert all(np.array_equal(mapped[name], loaded[name]) for name in loaded)
