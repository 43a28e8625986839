import json
import re
import time
from pathlib import Path

import pytest

from tests.processes import documented_study, numbers, statuses
from tests.system.slurm_cluster import Slurm, can_run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_run(), reason="needs root, slurm-wlm and munge")]


class Job:
    def __init__(self, slurm, *arguments, env=None):
        output = slurm.run("ecgclip", "slurm", *arguments, env=env)
        self.slurm, self.id = slurm, re.search(r"Submitted job (\d+)", output)[1]
        self.file = Path(re.search(r"Log: (.+)", output)[1])

    @property
    def log(self):
        return self.file.read_text() if self.file.exists() else ""

    def state(self):
        return self.slurm.job(self.id)["JobState"]

    def until(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            going = self.state() in ("PENDING", "RUNNING", "COMPLETING")
            assert (going and time.monotonic() < deadline) or condition(), self.log
            time.sleep(0.5)


@pytest.fixture
def slurm(start, tmp_path):
    return Slurm(start, tmp_path)


def test_the_demo_cut_off_by_its_time_limit_ends_in_the_undisturbed_card(slurm, tmp_path, demo_store):
    store = tmp_path / "my store"
    job = Job(slurm, "ablations", "--store", store, "--", "--time=1")
    job.until(lambda: "its time limit has come" in job.log and job.state() == "PENDING")
    assert "RUNNING" not in dict(statuses(store / "mlflow/mlflow.db")).values()
    slurm.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=20")
    job.until(lambda: job.state() == "COMPLETED")
    before, after = job.log.split("allocation 2 begins")
    assert "Card" not in before and "Card" in after and "Traceback" not in job.log
    assert job.log.count("done     train") == 10
    assert numbers(store / "reports/ablations-demo") == numbers(demo_store / "reports/ablations-demo")
    assert statuses(store / "mlflow/mlflow.db") == statuses(demo_store / "mlflow/mlflow.db")


def test_a_job_on_two_nodes_keeps_to_its_allocation_and_survives_pre_emption(slurm, tmp_path, generated):
    gpus = ["--set", "train.device=gpu", "--set", "train.precision=fp32", "--set", "train.epochs=60"]
    study = [documented_study(tmp_path), "--data", generated, "--preset", "demo", "--only", "zero-shot", *gpus]
    allocation = ["--nodes=2", "--gpus=2", "-c", 1, "--mem-per-cpu=6G"]
    job = Job(slurm, *study, "--store", "store", "--", *allocation, env={"ECGCLIP_PRETEND_GPUS": "1"})
    job.until(lambda: any(tmp_path.glob("store/work/train-*/progress.json")))
    slurm.run("sbatch", "--partition=urgent", "--nodes=2", "-c", 8, "--mem=1G", "--output=/dev/null", "--wrap=true")
    job.until(lambda: "allocation 2 begins" in job.log)
    job.until(lambda: job.state() == "COMPLETED")
    assert "it was pre-empted" in job.log and "Traceback" not in job.log
    (manifest,) = (json.loads(file.read_text()) for file in tmp_path.glob("store/results/train-*/manifest.json"))
    assert len(manifest["facts"]["history"]) == 60
    assert statuses(tmp_path / "store/mlflow/mlflow.db") == [("Slopes", "FINISHED"), ("slopes (demo)", "FINISHED")]

    doctor = ["srun", "--gpus=1", *allocation[2:], "ecgclip", "doctor", *study, "--store", "store"]
    assert "the cluster has 1 GPUs and 1 CPUs" in slurm.run(*doctor, code=1, env={"ECGCLIP_PRETEND_GPUS": "1"})


def test_scancel_is_final_and_what_slurm_refuses_is_explained(slurm, tmp_path, generated):
    study = [documented_study(tmp_path), "--data", generated, "--preset", "demo", "--store", "store"]
    assert "invalid partition" in slurm.run("ecgclip", "slurm", *study, "--", "-p", "nowhere", code=2)
    job = Job(slurm, *study, "--set", "train.epochs=500")
    job.until(lambda: any(tmp_path.glob("store/work/train-*/progress.json")))
    slurm.run("scancel", job.id)
    job.until(lambda: job.state() == "CANCELLED")
    assert "queued again" not in job.log and "it was interrupted" in job.log
    assert "RUNNING" not in dict(statuses(tmp_path / "store/mlflow/mlflow.db")).values()
