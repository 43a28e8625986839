import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from ecgclip_core.data.cohort import SUPERCLASSES
from ecgclip_core.data.files.read import read_ecg
from orchestrator.engine.store import Store
from orchestrator.records import Model, StudyRecord
from orchestrator.study.export import export_models
from orchestrator.tracking.load import load_study
from orchestrator.tracking.run import Run, Snapshot
from orchestrator.tracking.server import all_runs
from orchestrator.tracking.sync import Sync
from reports.build import write_report
from sweeps.api import Manifest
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


def many(name, count, status="finished"):
    runs = [Run(key=f"{name}-{n}", name=f"{name} +{n}", status=status, metrics={"a+b/../c": n}) for n in range(count)]
    models = [Model(name=run.name, run=run.key, result="", origin="scores", status=status) for run in runs]
    return Snapshot(name, StudyRecord(name=name, preset="demo", models=models, complete=True), runs)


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
