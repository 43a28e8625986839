import contextlib
import subprocess
from pathlib import Path

import pytest

from ecgclip_core.errors import InputError
from orchestrator.cluster import allocation
from orchestrator.cluster.batch_job import _is_getting_on, duration_s
from orchestrator.engine.store import Store
from sweeps.cli.slurm import batch_script
from tests.orchestrator.toy_steps import Add, chain, ran
from tests.processes import BIN


def script(*options, command=("true",)):
    return batch_script("study", [Add(label="", number=1, gpus=1)], options, Path("/my runs/50%"), list(command))


def directives(*options):
    return [line.removeprefix("#SBATCH ") for line in script(*options).splitlines() if line.startswith("#SBATCH")]


def test_the_job_asks_for_the_largest_steps_gpus_unless_told_otherwise():
    assert {"--gpus-per-node=2", "--cpus-per-task=8", '--output="/my runs/50%%/study-%j.log"'} < set(directives())
    own = directives("--gres=gpu:a100:4", "-c", "32", "--mem-per-gpu", "20G", "--comment", "two words", "-N2")
    assert own[-5:] == ["--gres=gpu:a100:4", "-c 32", "--mem-per-gpu 20G", '--comment "two words"', "-N2"]
    assert not [line for line in own[:-5] if line.startswith(("--gpus", "--cpus", "--mem", "--nodes"))]


@pytest.mark.parametrize("option", ["--array=1-3", "--no-requeue", "--comment=a\nrm x", "gpu"])
def test_options_that_would_break_the_job_are_refused(option):
    with pytest.raises(InputError):
        script(option)


def test_a_users_text_reaches_the_study_as_it_was_typed(monkeypatch):
    words = ["vit*", "$(touch x); `y`", "it's\ntwo lines", "a={b: [1, 2]}"]
    monkeypatch.setenv("ECGCLIP_DATA", "/my $data")
    text = script(command=["bash", "-c", 'printf "%s|" "$ECGCLIP_DATA" "$@"', "-", *words])
    assert subprocess.check_output(["bash", "-c", text], text=True, env={}).split("|")[:-1] == ["/my $data", *words]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_MEM_PER_NODE": "9216"}, {"num_gpus": 2, "_memory": 8 << 30}),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles", "SLURM_MEM_PER_CPU": "1024"}, {"num_gpus": 0, "_memory": 3 << 30}),
        ({"CUDA_VISIBLE_DEVICES": "", "SLURM_MEM_PER_NODE": "0"}, {"num_gpus": 0}),
    ],
)
def test_ray_gets_what_the_job_was_given(monkeypatch, variables, expected):
    monkeypatch.setattr(allocation.os, "environ", {"SLURM_CPUS_ON_NODE": "4"} | variables)
    assert allocation.limits() == {"num_cpus": 4} | expected


def test_a_job_gives_up_after_three_allocations_that_get_no_further(tmp_path):
    store = Store(tmp_path)
    assert [_is_getting_on(store, "7") for _ in range(3)] == [True] * 3
    ran(tmp_path, chain())
    assert [_is_getting_on(store, "7") for _ in range(4)] == [True, True, True, False]
    assert [duration_s(text) for text in ("2-03:04:05", "00:01:00", "UNLIMITED")] == [183_845, 60, float("inf")]


@pytest.mark.parametrize(
    ("options", "fits"),
    [
        (["--gres=gpu:1"], False),
        (["--gres", "gpu:a100:1", "--nodes=2"], True),
        (["--gres=gpu:a100"], False),
        (["--gpus-per-node=1", "-N", "2"], True),
        (["--gpus=1", "--nodes=2"], False),
        (["-G", "v100:2"], True),
        (["-c1"], False),
        (["--cpus-per-task=1", "--ntasks-per-node=2"], True),
        (["-c", "1", "--nodes=1-4"], True),
    ],
)
def test_a_job_too_small_for_its_largest_step_is_refused_before_the_queue(options, fits):
    with contextlib.nullcontext() if fits else pytest.raises(InputError, match="needs 2"):
        script(*options)


@pytest.mark.slow
def test_a_dry_run_prints_the_script_that_would_be_submitted(generated, tmp_path):
    command = [BIN / "ecgclip", "slurm", "--data", generated, "--preset", "demo", "--store", tmp_path, "--dry-run"]
    printed = subprocess.check_output([*command, "--", "--time=5"], text=True)
    assert "#SBATCH --time=5" in printed and "--dry-run" not in printed
    assert 'after "--"' in subprocess.run([*command, "--time=5"], capture_output=True, text=True).stderr
