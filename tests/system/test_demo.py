"""The whole demo, and what users do with it afterwards."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from huggingface_hub import ModelCard

from ecgclip_core.data.files.read import read_ecg
from tests.processes import BIN, cells, free_port, listens, numbers, statuses

pytestmark = pytest.mark.slow
ECGCLIP = BIN / "ecgclip"


@pytest.fixture
def store(demo_store):
    return demo_store


def test_every_applicable_cell_is_filled_and_leads_to_its_run(store):
    found = cells(store / "reports/ablations-demo")
    assert {cell["reason"] for cell in found} == {"", "not applicable"}
    assert all(cell["value"] and cell["run_id"] for cell in found if not cell["reason"])
    assert all(
        float(c["low"]) <= float(c["value"]) <= float(c["high"])
        for c in found
        if c["value"] and c["table"] != "compute"
    )
    learned = [float(c["value"]) for c in found if c["table"] == "ablations" and c["value"] and "ViT" not in c["row"]]
    assert len(learned) == 8 and min(learned) > 0.8
    runs = statuses(store / "mlflow/mlflow.db")
    assert len(runs) == 15 and {status for _, status in runs} == {"FINISHED"}  # 10 models, 4 baselines, the study
    assert "synthetic" in ModelCard.load(store / "reports/ablations-demo/README.md").text


def test_a_second_run_computes_nothing_and_the_report_needs_only_mlflow(store, start, tmp_path):
    assert "none to run" in start([ECGCLIP, "run", "ablations", "--store", store]).wait()
    shutil.copytree(store / "mlflow", tmp_path / "only/mlflow")
    start([ECGCLIP, "report", "--store", "only", "--out", "again"]).wait()
    assert numbers(tmp_path / "again") == numbers(store / "reports/ablations-demo")


def test_dry_run_says_what_is_stale_and_why_and_gc_deletes_only_when_told(store, start, tmp_path):
    command = [ECGCLIP, "run", "ablations", "--store", store, "--dry-run", "--json", "--set", "train.epochs=7"]
    steps = {step["step"]: step for step in json.loads(subprocess.check_output(command))}
    assert (steps["train Scalogram"]["state"], steps["train Scalogram"]["why"]) == ("stale", "training.epochs changed")
    assert steps["train Scalogram"]["seconds"] > 0
    assert {step["state"] for name, step in steps.items() if name.startswith("inputs")} == {"cached"}

    copy = shutil.copytree(store, tmp_path / "copy", ignore=shutil.ignore_patterns("demo-data"))
    assert "0 items" in start([ECGCLIP, "gc", "--store", copy, "--yes"]).wait()
    forget = [ECGCLIP, "gc", "--store", copy, "--forget", next((copy / "plans").iterdir()).stem]
    assert "Nothing was deleted" in start(forget).wait()
    assert len(os.listdir(copy / "results")) == len(steps)
    start([*forget, "--yes"]).wait()
    assert os.listdir(copy / "results") == []


ALONE = """
import json, sys, numpy
sys.modules.update(dict.fromkeys(["ecgclip_core", "orchestrator", "sweeps", "reports", "ray", "mlflow", "polars", "wfdb"]))
from modeling_ecgclip import from_pretrained, zero_shot
model = from_pretrained("main_scal.safetensors", representation="scalogram")
signals = numpy.load("../signals.npy")
own = zero_shot(model, signals[0], fs=100, prompts=["hypertrophy", "normal electrocardiogram"])
print(json.dumps([[zero_shot(model, signal, fs=100) for signal in signals], own]))
"""


def test_the_export_alone_reproduces_the_studys_scores(store, start, tmp_path):
    start([ECGCLIP, "export", "ablations", "--store", store, "--out", "out"]).wait()
    assert {"README.md", "main_scal.safetensors", "main_spec.safetensors"} < set(os.listdir(tmp_path / "out"))
    assert not {"ray", "mlflow", "ecgclip"} & {
        line.partition(">")[0] for line in (tmp_path / "out/requirements.txt").read_text().split()
    }
    run = next(c["run_id"] for c in cells(tmp_path / "out") if (c["table"], c["column"]) == ("zero-shot", "Scalogram"))
    recorded = pl.read_parquet(next(store.glob(f"mlflow/artifacts/{run}/artifacts/scores/ptb-xl-test-zero-shot-*")))
    folder = store / "demo-data/ptb-xl/records100/00000"
    np.save(
        tmp_path / "signals.npy",
        [read_ecg(folder / f"{int(record):05}_lr").signal_mv.T for record in recorded["record"]],
    )
    scores, own = json.loads(subprocess.check_output([sys.executable, "-c", ALONE], cwd=tmp_path / "out"))
    np.testing.assert_allclose(pl.DataFrame(scores), recorded.select(list(scores[0])), atol=1e-3)
    assert list(own) == ["hypertrophy", "normal electrocardiogram"] and len(set(own.values())) == 2


def test_mlflows_compare_view_shows_names_and_differing_params(store, start):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    port = free_port()
    start([ECGCLIP, "ui", "--store", store, "--port", port]).until(lambda: listens(port))
    runs = [
        c["run_id"]
        for c in cells(store / "reports/ablations-demo")
        if c["table"] == "ablations" and c["column"] == "Scalogram" and c["value"]
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        page.goto(f'http://127.0.0.1:{port}/#/compare-runs?runs={json.dumps(runs)}&experiments=["1"]')
        for text in (
            "500 Hz input / Scalogram",
            "signal.rate_hz",
            "captions.expand_abbreviations",
            "best_epoch",
        ):
            expect(page.get_by_text(text).first).to_be_attached(timeout=90_000)
