"""After each fault, the same command finishes the study with the numbers of an undisturbed run, bit for bit.

The study is the one in docs/studies.md, with its own representation and encoder.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests

from ecgclip_core.data.files.read import find_ecgs, read_ecg
from tests.processes import BIN, ROOT, Process, RayNodes, cells, documented_study, free_port, listens, numbers, statuses

pytestmark = [pytest.mark.slow, pytest.mark.faults]
EPOCHS = 30
REPORT = "reports/slopes-demo"


@dataclass
class Study:
    file: Path
    data: Path
    store: Path

    def command(self, store, *more):
        options = ["--data", self.data, "--preset", "demo", "--only", "zero-shot", "--set", f"train.epochs={EPOCHS}"]
        return [sys.executable, self.file, *options, "--checkpoint-every", 0, "--store", store, *more]

    def is_matched_by(self, store, database=None):
        assert numbers(store / REPORT) == numbers(self.store / REPORT)
        assert weights(store) == weights(self.store)
        assert statuses(database or store / "mlflow/mlflow.db") == [
            ("Slopes", "FINISHED"),
            ("slopes (demo)", "FINISHED"),
        ]
        return True


def weights(store):
    (file,) = store.glob("results/train-*/*/weights.safetensors")
    return file.read_bytes()


def checkpoints(store):
    return sorted(store.glob("work/train-*/epoch-*"))


def epochs_done(store):
    return max((int(file.stem[6:11]) for file in checkpoints(store)), default=0)


def history(store):
    (file,) = [*store.glob("results/train-*/manifest.json")] or store.glob("work/train-*/progress.json")
    content = json.loads(file.read_text())
    return content.get("facts", content)["history"]


def statuses_so_far(store):
    with contextlib.suppress(sqlite3.Error):
        return (store / "mlflow/mlflow.db").exists() and statuses(store / "mlflow/mlflow.db")


def children_named(process, name):
    return [child for child in process.descendants() if f"ray::{name}" in " ".join(child.cmdline())]


@pytest.fixture(scope="module")
def study(generated, tmp_path_factory):
    """The undisturbed run is made by two drivers at once."""
    folder = tmp_path_factory.mktemp("undisturbed")
    study = Study(documented_study(folder), generated, folder / "store")
    drivers = [Process(study.command(study.store), folder) for _ in range(2)]
    study.outputs = [driver.wait() for driver in drivers]
    assert [driver.strays() for driver in drivers] == [[], []]
    return study


def test_two_drivers_at_once_train_nothing_twice(study):
    second, first = sorted(study.outputs, key=lambda output: output.count("start    train"))
    assert first.count("start    train") == 1
    assert "start    train" not in second and ("shared   train" in second or "none to run" in second)
    assert study.is_matched_by(study.store)


def test_own_components_work_in_an_export_without_ecgclip(study, start, tmp_path):
    start([BIN / "ecgclip", "export", "slopes", "--store", study.store, "--out", "out"]).wait()
    file = next(find_ecgs([study.data / "ptb-xl/records100"]))
    np.save(tmp_path / "ecg.npy", read_ecg(file).signal_mv.T)
    alone = """
import json, sys, numpy
sys.modules.update(dict.fromkeys(["ecgclip_core", "orchestrator", "sweeps", "ray", "mlflow"]))
from modeling_ecgclip import from_pretrained, zero_shot
print(json.dumps(zero_shot(from_pretrained("slopes.safetensors", "slopes"), numpy.load("../ecg.npy"), fs=100)))
"""
    scores = json.loads(subprocess.check_output([sys.executable, "-c", alone], cwd=tmp_path / "out"))
    command = [BIN / "ecgclip", "predict", tmp_path / "out/slopes.safetensors", file, "--code", study.file, "--json"]
    assert json.loads(subprocess.check_output(command))[0]["scores"] == pytest.approx(scores, abs=1e-4)


def test_a_killed_worker_and_controller_ctrl_c_and_a_truncated_checkpoint_and_shard(study, start, tmp_path):
    store = tmp_path / "store"
    driver = start(study.command(store))
    driver.until(lambda: epochs_done(store) >= 3)
    children_named(driver, "RayTrainWorker")[-1].kill()
    driver.until(lambda: "retry" in driver.output)
    before = history(store)[:3]
    status = json.loads(subprocess.check_output([BIN / "ecgclip", "status", "--store", store, "--json"]))
    assert status[0]["active"] and {step["state"] for step in status[0]["steps"]} >= {"done", "to run"}

    driver.until(lambda: epochs_done(store) >= len(before) + 2)
    for name in ("PlacementGroupCleaner", "TrainController"):  # as Ray itself may, when memory runs short
        for process in children_named(driver, name):
            process.kill()
    driver.until(lambda: driver.output.count("retry") == 2)
    reached = epochs_done(store)
    driver.until(lambda: epochs_done(store) >= reached + 2)
    os.killpg(driver.popen.pid, signal.SIGINT)
    output = driver.wait(130)
    assert (
        "The same command resumes it" in output
        and "to write checkpoints" in output
        and "no new checkpoint" not in output
    )
    assert driver.strays() == []
    assert statuses(store / "mlflow/mlflow.db") == [("Slopes", "KILLED"), ("slopes (demo)", "KILLED")]
    assert history(store)[: len(before)] == before  # with their timings, so these epochs were not trained again

    before = history(store)
    for file in (checkpoints(store)[-1], *store.glob("results/inputs-*/*/000000000-*")):
        os.truncate(file, file.stat().st_size // 2)
    copy = shutil.copytree(store, tmp_path / "copy")
    shutil.rmtree(store)
    assert "a file is missing or cut short" in start(study.command(copy)).wait()
    assert history(copy)[: len(before) - 1] == before[:-1]
    assert study.is_matched_by(copy)


def test_the_driver_killed_in_each_kind_of_step(study, start, tmp_path):
    store, killed = tmp_path / "store", []
    for under_way in ("inputs-*/*", "train-*/epoch-0000[4-9]*", "embed-*/*", "score-*/*", "measure-*/*"):
        driver = start(study.command(store))
        killed.append(driver)
        driver.until(lambda pattern=under_way: any(store.glob(f"work/{pattern}")))
        driver.popen.kill()
        driver.wait(-9)
        if under_way.startswith("train"):
            before = history(store)
    start(study.command(store)).wait()
    assert [driver.strays() for driver in killed] == [[]] * len(killed)
    assert history(store)[:3] == before[:3] and len(before) >= 3
    assert study.is_matched_by(store)


def test_sigterm_to_all_of_a_jobs_processes_closes_its_runs(study, start, tmp_path):
    store = tmp_path / "store"
    driver = start(study.command(store))
    driver.until(lambda: epochs_done(store) >= 3 and "Slopes" in str(statuses_so_far(store)))
    for process in driver.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    time.sleep(0.3)  # Ray goes first
    driver.popen.terminate()
    output = driver.wait(130)
    assert output.endswith("The study stopped because it was interrupted. The same command resumes it.\n")
    assert "Traceback" not in output and "core_worker" not in output and "FAILED" not in output
    assert statuses(store / "mlflow/mlflow.db") == [("Slopes", "KILLED"), ("slopes (demo)", "KILLED")]
    assert driver.strays() == []
    start(study.command(store)).wait()
    assert study.is_matched_by(store)


@pytest.mark.parametrize(("with_driver", "code"), [(True, 130), (False, 2)])
def test_ray_ending_before_the_first_step_leaves_no_traceback(study, start, tmp_path, with_driver, code):
    driver = start(study.command(tmp_path / "store"))
    driver.until(lambda: any(child.name() == "raylet" for child in driver.descendants()))
    for process in driver.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    if with_driver:
        driver.popen.terminate()
    output = driver.wait(code)
    assert "Traceback" not in output and (with_driver or "logs/ray.log may say why" in output)
    assert os.listdir(tmp_path / "store/leases") == []


def test_a_full_disk_and_then_a_time_limit(study, start, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a small disk can be mounted only by root")
    try:
        store = disk / "store"
        driver = start(study.command(store))
        driver.until(lambda: epochs_done(store) >= 3)
        while driver.popen.poll() is None and "failed" not in driver.output:
            subprocess.run(f"head -c 64M /dev/zero >> {disk}/filler", shell=True, capture_output=True)
        output = driver.wait(1)
        assert "disk is full" in output and "Traceback" not in output
        assert driver.strays() == []
        (disk / "filler").unlink()
        assert "--max-hours has passed" in start(study.command(store, "--max-hours", 0.001)).wait(3)
        start(study.command(store)).wait()
        assert study.is_matched_by(store)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def mlflow_server(start, folder, port):
    options = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", folder / "artifacts"]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    server = start(
        [sys.executable, "-m", "mlflow", "server", *options, "--host", "127.0.0.1", "--port", port, "--workers", 1],
        env=env,
    )
    server.until(lambda: listens(port))
    return server


def test_mlflow_down_at_the_start_and_going_down_midway(study, start, tmp_path):
    store, port, password = tmp_path / "store", free_port(), "pl4nted-passw0rd"
    env = {"MLFLOW_TRACKING_URI": f"http://someone:{password}@127.0.0.1:{port}"}
    driver = start(study.command(store), env=env)
    driver.until(lambda: "cannot be updated" in driver.output and epochs_done(store) >= 1)
    workers = children_named(driver, "RayTrainWorker")
    for worker in workers:
        worker.suspend()  # holds training while the server comes and goes
    server = mlflow_server(start, tmp_path, port)
    driver.until(lambda: ("Slopes", "RUNNING") in statuses(tmp_path / "server.db"))
    server.end()
    for worker in workers:
        worker.resume()
    assert "the same command fills it in" in driver.wait(1)
    assert len(history(store)) == EPOCHS

    mlflow_server(start, tmp_path, port)
    assert "none to run" in start(study.command(store), env=env).wait()
    assert study.is_matched_by(store, tmp_path / "server.db")
    assert [file for file in tmp_path.rglob("*") if file.is_file() and password.encode() in file.read_bytes()] == []


def test_a_node_lost_with_the_store_in_s3(study, start, tmp_path):
    import boto3

    port = free_port()
    s3 = start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port])
    s3.until(lambda: listens(port))
    keys = {"AWS_ACCESS_KEY_ID": "planted-key-id", "AWS_SECRET_ACCESS_KEY": "planted-secret-key"}
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **{name.lower(): key for name, key in keys.items()}
    )
    client.create_bucket(Bucket="runs")

    def objects(part):
        return [
            item["Key"] for item in client.list_objects_v2(Bucket="runs").get("Contents", ()) if part in item["Key"]
        ]

    nodes = RayNodes(start, tmp_path, keys)
    nodes.head("--num-cpus", 1)
    second = nodes.node("--num-cpus", 1)
    uri = f"s3://runs/store?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    env = nodes.client_env | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/runs.db"}
    driver = start(study.command(uri, "--out", tmp_path / REPORT), env=env)
    driver.until(lambda: "start    train" in driver.output)
    driver.until(
        lambda: any(int(name.partition("/epoch-")[2][:5]) >= 3 for name in objects("/epoch-")) or time.sleep(0.2)
    )
    assert len(children_named(second, "RayTrainWorker")) == 1
    second.end()
    nodes.node("--num-cpus", 1)
    assert "retry" in driver.wait()

    (stored,) = objects("weights.safetensors")
    assert client.get_object(Bucket="runs", Key=stored)["Body"].read() == weights(study.store)
    assert numbers(tmp_path / REPORT) == numbers(study.store / REPORT)
    assert statuses(tmp_path / "runs.db") == [("Slopes", "FINISHED"), ("slopes (demo)", "FINISHED")]
    assert not [
        name for name in objects(".json") if b"planted" in client.get_object(Bucket="runs", Key=name)["Body"].read()
    ]


def test_ray_job_submit_bare_and_with_a_working_dir_and_ray_job_stop(study, start, tmp_path):
    store, nodes = tmp_path / "store", RayNodes(start, tmp_path)
    head = nodes.head("--num-cpus", 2, dashboard=True, cwd=ROOT)
    job = nodes.job("submit", "--submission-id", "first", "--", *study.command(store))
    job.until(lambda: epochs_done(store) >= 2)
    workers = children_named(head, "RayTrainWorker")
    workers[0].suspend()  # or the model would be finished before the command to stop it has started
    nodes.job("stop", "first").wait()
    job.wait()
    head.until(lambda: not children_named(head, "RayTrainWorker"))
    assert "RUNNING" not in dict(statuses(store / "mlflow/mlflow.db")).values()

    command, project = study.command(store), tmp_path / "project"
    project.mkdir()
    documented_study(project)
    nodes.job("submit", "--working-dir", ".", "--", "python", "my_study.py", *command[2:], cwd=project).wait()
    assert study.is_matched_by(store)

    options = ["--data", study.data, "--preset", "demo", "--only", "raw*", "--set", "train.epochs=2", "--store", store]
    log = nodes.job("submit", "--", "python", "sweeps/ablations.py", *options).wait()
    assert (
        "done     train Raw waveform" in log and "INFO" not in log.partition("Study ablations")[2].partition("Card")[0]
    )
    assert [c["row"] for c in cells(store / "reports/ablations-demo") if c["low"]] == ["Raw waveform, 1D ResNet"]
    again = nodes.job("submit", "--working-dir", ".", "--", "python", "sweeps/ablations.py", *options, cwd=ROOT).wait()
    assert "none to run" in again

    headers = {"Authorization": f"Bearer {nodes.env['RAY_AUTH_TOKEN']}"}
    runs = requests.get(f"http://127.0.0.1:{nodes.dashboard}/api/train/v2/runs/v1", headers=headers).json()[
        "train_runs"
    ]
    assert sorted(run["name"][:-7] for run in runs) == ["Raw_waveform_1D_ResNet_Waveform", "Slopes", "Slopes"]
    logs = Path(nodes.env["RAY_TMPDIR"]).glob("ray/session_latest/logs/train/ray-train-app-worker-*")
    reported = {epoch for log in logs for epoch in re.findall(r"metrics=\{'epoch': (\d+),", log.read_text())}
    assert reported == set(map(str, range(1, EPOCHS + 1)))
