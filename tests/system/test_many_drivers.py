"""Eight drivers start at once on one empty store, as a job array would, each with a Ray cluster of its own."""

import json
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from safetensors import safe_open

from tests.processes import BIN, cells, statuses

pytestmark = [pytest.mark.slow, pytest.mark.faults]
LAB = """
import sys
from sweeps.api import Representation

LEADS = 12

class First(Representation):
    def compute(self, signal, rate_hz):
        if sys.modules.get("ray"):
            with open("workers.log", "a") as log:
                print(sys.modules["orchestrator"], file=log)
        kept = signal.clone()
        kept[:, LEADS:] = 0
        return kept.half()
"""
STUDY = """
import os
import lab
from orchestrator.engine import lease
from sweeps.api import Study, main

def leads(preset):
    lab.LEADS = int(os.environ["LEADS"])
    changes = {"input": lab.First(), "encoder": preset.resnet1d, "train.workers": 1, "train.epochs": 12}
    return Study("leads", base=preset.recipe.changed(changes))

lease.LAPSE_S, lease.RENEW_S = 40, 3
main(leads)
"""
JOBS = [(leads, size) for leads in (0, 12) for size in (16, 24)] * 2


def test_each_step_runs_once_and_each_driver_gets_its_own_card_and_export_though_one_is_paused_and_one_killed(
    start, tmp_path, generated
):
    (tmp_path / "lab.py").write_text(LAB)
    (tmp_path / "study.py").write_text(STUDY)

    def submit(number):
        options = ["--data", generated, "--preset", "demo", "--only", "zero-shot", "--store", "store"]
        own = ["--set", f"embedding_size={JOBS[number][1]}", "--export", f"out-{number}"]
        return start([sys.executable, "study.py", *options, *own], env={"LEADS": str(JOBS[number][0])})

    def training():
        return next((one for one in drivers if one is not paused and "start    train" in one.output), None)

    drivers, paused = [submit(number) for number in range(8)], None
    drivers[0].until(lambda: all("Plan:" in driver.output for driver in drivers))
    (tmp_path / "lab.py").write_text("raise SystemExit('edited after the start')")
    paused = drivers[0].until(training)
    paused.popen.send_signal(signal.SIGSTOP)
    killed = paused.until(training)
    killed.popen.kill()
    outputs = {driver: driver.wait() for driver in drivers if driver not in (paused, killed)}
    store = tmp_path / "store"
    (tmp_path / "lab.py").write_text(LAB)
    again = submit(drivers.index(killed))
    outputs[killed] = again.wait()
    before = {file: file.read_bytes() for file in store.glob("results/*/manifest.json")}
    paused.popen.send_signal(signal.SIGCONT)
    outputs[paused] = paused.wait()

    assert all(file.read_bytes() == content for file, content in before.items())
    manifests = [json.loads(file.read_text()) for file in store.glob("results/*/manifest.json")]
    assert Counter(one["id"].partition("-")[0] for one in manifests if not one["replaced"]) == {
        "captions": 1,
        "inputs": 6,
        "train": 4,
        "embed": 8,
        "score": 4,
        "measure": 8,
    }
    undisturbed = "".join(output for driver, output in outputs.items() if driver is not paused)
    assert undisturbed.count("start    train") <= 4 and "".join(outputs.values()).count("done     train") == 4
    assert all("py_modules" in line for line in (tmp_path / "workers.log").read_text().splitlines())  # the snapshot

    for number, (leads, size) in enumerate(JOBS):
        out, card = tmp_path / f"out-{number}", Path(re.search(r"Card.*: (.*)", outputs[drivers[number]])[1])
        with safe_open(out / "main.safetensors", "numpy") as file:
            assert json.loads(file.metadata()["ecgclip"])["spec"]["embedding_size"] == size
        assert f"    LEADS = {leads}\n" in (out / "modeling_ecgclip.py").read_text()
        assert f"embedding_size={size}" in card.read_text()
        assert cells(card.parent)[0]["value"] == cells(out)[0]["value"]
        assert (float(cells(out)[0]["value"]) == 0.5) == (leads == 0)
    runs = Counter(statuses(store / "mlflow/mlflow.db"))
    assert runs == {("Model", "FINISHED"): 4, ("leads (demo)", "FINISHED"): 4}
    assert "no plan uses it" not in start([BIN / "ecgclip", "gc", "--store", store]).wait()
