import json
import os
import subprocess
import sys

import pytest
import torch

from benchmarks.untrained_models import SMALL, bert
from tests.processes import BIN, ROOT, RayNodes, cells

pytestmark = pytest.mark.slow
REVISION = "a" * 40
ON_GPUS = ["--set", "train.device=gpu", "--set", "train.precision=fp32"]


def options(generated, *more):
    return ["--data", generated, "--preset", "demo", "--store", "store", *more]


def findings(output):
    return json.loads(output[output.index("[\n") :])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working driver")
def test_gpus_without_a_driver_and_a_small_shared_memory_are_named_before_anything_runs(start, tmp_path, generated):
    nodes = RayNodes(start, tmp_path)
    small = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "-"]
    can_mount = not subprocess.call([*small, "true"], stderr=subprocess.DEVNULL)
    nodes.head("--num-cpus", 2, "--num-gpus", 2, prefix=small if can_mount else ())
    study = ["ablations", *options(generated, *ON_GPUS, "--only", "raw*")]
    found = findings(start([BIN / "ecgclip", "doctor", *study, "--json"], env=nodes.client_env).wait(1))
    wrong = {one["check"]: one["verdict"] for one in found if one["verdict"] != "ok"}
    assert wrong == {"CUDA": "problem"} | ({"shared memory": "warning"} if can_mount else {})
    error = start([BIN / "ecgclip", "run", *study], env=nodes.client_env).wait(2).splitlines()[-1]
    assert "127.0.0.1" in error and "driver 580" in error and "memory" not in error
    assert not (tmp_path / "store/results").exists() and os.listdir(tmp_path / "store/work") == []


def test_a_node_without_the_pretrained_model_is_named_or_gets_it_and_small_models_share_its_gpu(
    start, tmp_path, generated
):
    snapshot = f"hub/models--lab--bert/snapshots/{REVISION}"
    bert(tmp_path / "driver" / snapshot, ["sinusrhythmus", "normal"], **SMALL)
    (tmp_path / "node").write_text("a file, so that no cache can be made there")
    nodes = RayNodes(start, tmp_path, {"ECGCLIP_PRETEND_GPUS": "1", "HF_HOME": str(tmp_path / "driver")})
    nodes.head("--num-cpus", 1, "--num-gpus", 0)
    nodes.node("--num-cpus", 2, "--num-gpus", 1, env={"HF_HOME": str(tmp_path / "node")})
    changes = ["text.name=lab/bert", f"text.revision={REVISION}", "train.workers=1", "train.max_steps=3"]
    more = [*ON_GPUS, "--only", "raw*", "--seeds", 2, *(word for change in changes for word in ("--set", change))]
    command = [sys.executable, ROOT / "sweeps/ablations.py", *options(generated, *more)]
    error = start(command, env=nodes.client_env).wait(2).splitlines()[-1]
    assert "127.0.0.2" in error and 'lacks the pretrained model "lab/bert"' in error

    (tmp_path / "node").unlink()
    output = start(command, env=nodes.client_env).wait()
    assert "s a step" in output and "Training 2 models takes about" in output
    for name in ("model.safetensors", "tokenizer.json"):
        assert (tmp_path / "node" / snapshot / name).read_bytes() == (
            tmp_path / "driver" / snapshot / name
        ).read_bytes()
    trained = [json.loads(file.read_text()) for file in tmp_path.glob("store/results/train-*/manifest.json")]
    assert [one["resources"]["gpus"] for one in trained] == [0.5, 0.5]
    assert [c["row"] for c in cells(tmp_path / "store/reports/ablations-demo") if c["low"]] == [
        "Raw waveform, 1D ResNet"
    ]


@pytest.mark.parametrize(
    ("study", "only", "models"), [("language", "*", 6), ("explain", "*", 2), ("recipe", "zero-shot", 3)]
)
def test_every_kind_of_model_takes_its_steps_before_any_input_is_stored(
    start, tmp_path, generated, study, only, models
):
    frozen = ["--set", f"text.name={bert(tmp_path / 'bert', ['normal'], **SMALL)}", "--set", "text.frozen=true"]
    more = ["--only", only, "--json", *(frozen if study == "recipe" else ())]
    found = findings(start([BIN / "ecgclip", "doctor", study, *options(generated, *more)]).wait())
    assert sum(one["check"] == "step" for one in found) >= models
    assert {"all-reduce", "forecast", "disk"} < {one["check"] for one in found}
    assert not (tmp_path / "store/results").exists()
