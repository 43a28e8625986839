"""What can be known of the CUDA paths without a GPU."""

import json
import os
import subprocess
import sys

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.slow


def output_of(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "USE_HUB_KERNELS"}
    environment |= {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("free_bytes", [16 << 30, 0], ids=["inputs on the GPU", "inputs streamed"])
def test_every_model_runs_and_changes_mode_on_fake_cuda_with_no_network_and_no_wait(tmp_path, free_bytes):
    found = output_of(ROOT / "tests/core/training/fake_cuda.py", tmp_path, free_bytes)
    assert len(found) == 25
    assert {name: error for name, error in found.items() if error} == {}


def test_the_gpu_benchmark_runs_at_a_small_size_on_the_cpu_without_ray_or_mlflow(tmp_path, monkeypatch):
    for name in ("ray", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.chdir(tmp_path)  # which comes first on the path
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-models"))
    rows = output_of("-m", "benchmarks", "gpu", "--device", "cpu", "--json")
    resumed = [row["note"] for row in rows if "a resumed loss" in row["note"]]
    assert len(resumed) == 12 and all("a resumed loss differs by 0.0e+00" in note for note in resumed)
