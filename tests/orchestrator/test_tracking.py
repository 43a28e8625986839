import contextlib
import shutil
import sqlite3
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest

from ecgclip_core.data.cohort import SUPERCLASSES
from ecgclip_core.data.files.read import read_ecg
from orchestrator.engine.store import Store
from orchestrator.experiment.export import export_models
from orchestrator.experiment.runs import run_of
from orchestrator.records import CardText, Model, StudyRecord
from orchestrator.tracking.load import load_study
from orchestrator.tracking.run import Run, Snapshot
from orchestrator.tracking.server import all_runs, editing
from orchestrator.tracking.shared_database import local_copy
from orchestrator.tracking.sync import Sync
from reports.build import write_report
from sweeps.api import Manifest
from tests.processes import statuses
from tests.studies import QUICK, cell, one_model, run

pytestmark = pytest.mark.slow


@pytest.fixture
def store(trained, tmp_path):
    return Store(shutil.copytree(trained.plan.store.local, tmp_path / "store"))


def runs_in(sync):
    return {run.info.run_name: run for run in all_runs(sync.client, [sync.experiment], "")}


def test_a_study_comes_back_whole_from_mlflow_however_often_it_is_synced_or_moved(trained, store, tmp_path):
    snapshot = trained.snapshot()
    (model,) = snapshot.runs
    half = replace(snapshot, runs=[replace(model, status="running", history=model.history[:1], metrics={}, files={})])
    for step in (half, snapshot, snapshot):
        sync = Sync(store, "demo")
        sync(step, "finished" if step is snapshot else "running")
    runs = runs_in(sync)
    assert {name: run.info.status for name, run in runs.items()} == {"Model": "FINISHED", "one (demo)": "FINISHED"}
    assert runs["Model"].data.params["train.epochs"] == "2"
    assert [point.step for point in sync.client.get_metric_history(runs["Model"].info.run_id, "train_loss")] == [1, 2]

    moved = tmp_path / "moved"
    shutil.move(store.local, moved)
    shutil.rmtree(moved / "results")
    record = load_study(Store(moved))
    found = cell(record, "zero-shot", "Superclass", "Model")
    assert found.value == cell(snapshot.study, "zero-shot", "Superclass", "Model").value
    assert found.value == pytest.approx(runs["Model"].data.metrics["test/superclass/zero-shot/auroc"])
    assert found.runs == (runs["Model"].info.run_id,)
    assert record.models[0].history["train_loss"] == tuple(
        (epoch["epoch"], epoch["train_loss"]) for epoch in model.history
    )


def test_a_curve_is_logged_only_as_far_as_a_checkpoint_holds_it(trained):
    node = next(node for node in trained.plan.nodes.values() if node.step.kind == "train")
    progress = {"history": [{"epoch": epoch, "seconds": 2.0} for epoch in (1, 2, 3)], "saved": 4.5}
    running = replace(node, result=None, state="running", progress=progress)
    assert [epoch["epoch"] for epoch in run_of(trained.experiment.models[0], running, {}, {}).history] == [1, 2]


@pytest.fixture
def on_nfs(store, monkeypatch):
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in (("/", "ext4"), (str(store.local), "nfs4"))]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    return store.local / "mlflow/mlflow.db"


def test_on_nfs_no_lock_is_needed_and_what_the_ui_changes_is_kept(trained, store, on_nfs):
    sync, snapshot = Sync(store, "demo"), trained.snapshot()
    with contextlib.closing(sqlite3.connect(on_nfs)) as locking:
        locking.execute("BEGIN EXCLUSIVE")
        sync(snapshot, "running")
    with contextlib.closing(sqlite3.connect(on_nfs)) as ui, ui:
        ui.execute("INSERT INTO tags SELECT 'note', 'mine', run_uuid FROM runs WHERE name = 'Model'")
    sync(snapshot, "finished")
    assert statuses(on_nfs) == [("Model", "FINISHED"), ("one (demo)", "FINISHED")]
    local_copy.cache_clear()  # as on another node
    assert runs_in(Sync(store, "demo"))["Model"].data.tags["note"] == "mine"
    assert load_study(store).tables[0].cells[0].value == snapshot.study.tables[0].cells[0].value

    with pytest.raises(OSError, match="changed meanwhile"), editing(store):
        for file, note in ((local_copy(on_nfs).file, "lost"), (on_nfs, "later")):
            with contextlib.closing(sqlite3.connect(file)) as database, database:
                database.execute("UPDATE tags SET value = ? WHERE key = 'note'", [note])
    assert runs_in(Sync(store, "demo"))["Model"].data.tags["note"] == "later"


def many(name, count, status="finished"):
    runs = [Run(key=f"{name}-{n}", name=f"{name} +{n}", status=status, metrics={"a+b/../c": n}) for n in range(count)]
    models = [Model(name=run.name, run=run.key, result="", origin="scores", status=status) for run in runs]
    return Snapshot(
        name, StudyRecord(name=name, preset="demo", models=models, complete=True, card=CardText(title=name)), runs
    )


def test_studies_are_never_mixed_and_over_1000_runs_none_is_dropped_or_doubled(store):
    Sync(store, "demo")(many("big", 1010), "finished")
    Sync(store, "demo")(many("died", 1, "running"), "running")
    sync = Sync(store, "demo")
    sync(many("big", 1010), "finished")
    runs = list(all_runs(sync.client, [sync.experiment], ""))
    assert len(runs) == 1013
    assert "RUNNING" not in {run.info.status for run in runs}
    assert len({model.run for model in load_study(store).models}) == 1010
    assert [model.name for model in load_study(store, "died").models] == ["died +0"]


def test_a_planted_identifier_reaches_neither_mlflow_nor_a_report_nor_an_export(trained, tmp_path):
    secret, source = "Zqxpatient", trained.cohorts.usable()[0].records.filter("scored")
    folder = tmp_path / f"{secret}-ward"
    folder.mkdir()
    rows = []
    for number, record in enumerate(source.iter_rows(named=True)):
        name = f"{secret}{number}.npy"
        np.save(folder / name, read_ecg(record["file"]).signal_mv)
        labels = [label for label in record["labels:superclass"] if label in SUPERCLASSES]
        rows.append(
            [
                name,
                secret + record["patient"],
                ";".join(labels),
                f"{record['report']} {secret}",
                record["split"],
                100,
                "mV",
            ]
        )
    rows.append([f"{secret}-lost.npy", secret, "MI", secret, "train", 100, "mV"])
    columns = ["file", "patient", "labels", "report", "split", "rate", "units"]
    pl.DataFrame(rows, columns, orient="row").write_csv(folder / f"{secret}.csv")

    program = run(
        one_model(QUICK.changed({"cohort": Manifest(path=folder / f"{secret}.csv")})),
        tmp_path / "store",
        None,
        only=("zero-shot",),
    )
    store, out = program.plan.store, tmp_path / "out"
    Sync(store, "demo")(program.snapshot(), "finished")
    record = load_study(store)
    write_report(record, out)
    export_models(store, program.journal(), out)
    assert cell(record, "zero-shot", "Superclass", "Model").n == (source["split"] == "test").sum()
    assert sum(record.cohorts[0].exclusions.values()) == 1
    assert not record.models[0].samples

    files = [file for top in (out, store.local / "mlflow") for file in top.rglob("*") if file.is_file()]
    texts = [
        pl.read_parquet(file).write_csv().encode() if file.suffix == ".parquet" else file.read_bytes() for file in files
    ]
    texts.append("".join(sqlite3.connect(store.local / "mlflow/mlflow.db").iterdump()).encode())
    assert any(file.suffix == ".parquet" for file in files)
    assert not [text[:80] for text in texts if secret.lower().encode() in text.lower()]
