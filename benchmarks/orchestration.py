"""The cases that run on Ray."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import plain_study
from benchmarks.data import training_records
from benchmarks.timing import Timing, compared, timed
from ecgclip_core.data.files.digest import waveform_digest
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from orchestrator.cluster.execution import RayCluster, ray_cluster
from orchestrator.cluster.quiet import Log, chatter_to
from orchestrator.cluster.session import EVERYWHERE, connect, snapshot
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.lease import Lease
from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.engine.store import Result, Store
from orchestrator.experiment.cohorts import data_of
from orchestrator.experiment.context import Context
from orchestrator.experiment.driver import run_study
from orchestrator.experiment.options import Options
from orchestrator.steps.inputs import Inputs, stored_windows
from orchestrator.studies.clip.declaration import Study
from orchestrator.studies.clip.graph import ClipGraph
from orchestrator.studies.clip.variants import Variant
from orchestrator.tracking.load import load_study
from reports.build import write_report
from sweeps.cli.display import Terminal
from sweeps.presets import DEMO

HEALTH_CHECK = "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, chatter_to(Log(Path(folder, "ray.log"))):
        yield Path(folder)


@contextlib.contextmanager
def _usual_cluster() -> Iterator[None]:
    """ecgclip's private cluster, which makes no outside connection, with Ray's default polling and workers."""
    os.environ[HEALTH_CHECK] = "2"
    with tempfile.TemporaryDirectory() as folder:
        connect(snapshot(Path(folder, "code")), Path(folder), tuned=False)
        import ray

        yield
        ray.shutdown()
    os.environ[HEALTH_CHECK] = EVERYWHERE[HEALTH_CHECK]


def computed(store: Store, cluster: RayCluster, steps: Sequence[Step]) -> list[Result]:
    with Lease(store).held(print) as lease:
        scheduler = Scheduler(Attempts(plan := Plan(store), lease, {}), cluster, lambda node: None)
        scheduler.add(plan.to_run(steps))
        while scheduler.busy:
            scheduler.tick()
    cluster.wind_down()
    if failed := [node.cause for node in plan.nodes.values() if node.cause]:
        raise RuntimeError(failed[0])
    return [result for step in steps if (result := plan.node(step).result)]


def ingest(data: Path) -> Iterator[Timing]:
    """Ray is up, but its workers have imported nothing. Our time includes checksumming every record."""
    records = training_records(data, 17_000)

    def ours(store: Store, cluster: RayCluster) -> Result:
        digests = pl.Series([waveform_digest(read_ecg(file)) for file in records["file"]])
        files = records.select("file", rate_hz=None, units=None, waveform=digests)
        return computed(
            store,
            cluster,
            [Inputs(label="", records=data_of(files, digests.to_numpy()), signal=Signal(), input=Scalogram())],
        )[0]

    def usual(folder: Path) -> np.ndarray:
        tiles = plain_study.montages(records["file"].to_list())
        np.save(folder / "tiles.npy", tiles)
        return tiles[:512]

    with scratch() as folder:
        with ray_cluster(store := Store(folder / "store")) as cluster:
            timing = timed(partial(ours, store, cluster))
        baseline = timed(partial(usual, folder))
        error = np.abs(stored_windows(timing.value).take(np.arange(512)).astype(int) - baseline.value).mean() / 255
    yield compared(
        "ingest",
        timing,
        baseline,
        error=float(error),
        allowed=0.005,
        note=f"{len(records):,} records; the difference is a mean",
    )


def _small_cohort(data: Path, folder: Path, count: int) -> tuple[pl.DataFrame, Recipe]:
    """Records of folds 1-8, split three ways by patient, and the demo's model to train on them."""
    part = pl.col("patient").cast(float).cast(int) % 10
    split = pl.when(part < 7).then(pl.lit("train")).when(part < 8).then(pl.lit("validation")).otherwise(pl.lit("test"))
    records = training_records(data, count).filter("scored", pl.col("report") != "").with_columns(split=split)
    records.select("file", "patient", "report", "split", labels=pl.col("labels:superclass").list.join(";")).write_csv(
        folder / "cohort.csv"
    )
    return records, DEMO.recipe.changed({"cohort": Manifest(path=folder / "cohort.csv"), "train.batch_size": 64})


def overhead(data: Path) -> Iterator[Timing]:
    """Four models of one step each, on a running cluster, from stored inputs to stored weights."""
    with scratch() as folder:
        records, base = _small_cohort(data, folder, 128)
        recipes = [base.changed({"train.epochs": 1, "train.seed": seed}) for seed in range(4)]
        store, train = Store(folder / "store"), records.filter(split="train")
        graph = ClipGraph(Context(Plan(Store(folder / "store")), Options(preset="demo"), print))
        steps = [graph.model(Variant("model", "trained", recipe)) for recipe in recipes]
        with ray_cluster(store) as cluster:
            tiles = stored_windows(computed(store, cluster, list(steps[0].inputs()))[0]).take(np.arange(len(train)))
            ours = timed(partial(computed, store, cluster, steps))
        with _usual_cluster():
            baseline = timed(
                lambda: [
                    plain_study.trained(recipe, tiles, base.captions(train["report"].to_list()), folder)
                    for recipe in recipes
                ]
            )
        # One AdamW step moves each weight by the learning rate, so two runs can differ by twice that.
        mine = ours.value[0].arrays("weights.safetensors")["model.ecg_head.weight"]
        error = float(np.abs(mine - baseline.value[0].ecg_head.weight.detach().numpy()).max())
    each = [replace(timing, seconds=timing.seconds / len(recipes)) for timing in (ours, baseline)]
    yield compared(
        "overhead", *each, error=error, allowed=3 * base.train.learning_rate, note="seconds for each of four models"
    )


def study(data: Path) -> Iterator[Timing]:
    """Six models on 2,000 records, from nothing. Ours also logs to MLflow and writes the card."""
    columns: dict[str, dict[str, object]] = {
        "Spectrogram": {"input": Spectrogram()},
        "Scalogram": {"input": Scalogram()},
    }
    rows: dict[str, dict[str, object]] = {
        "Main": {},
        "No expansion": {"captions.expand_abbreviations": False},
        "Lower rate": {"train.learning_rate": 1e-3},
    }
    with scratch() as folder:
        records, base = _small_cohort(data, folder, 2000)
        base = base.changed({"train.epochs": 3})

        def ours() -> list[float]:
            declared, store = Study("bench", base), Store(folder / "store")
            declared.models(columns)
            declared.grid("Grid", rows=rows)
            with Lease(store).held(print) as lease:
                options = Options(preset="demo", only=("grid",))
                run_study(declared, lease, options, Terminal(io.StringIO()))
            record = load_study(store)
            write_report(record, folder / "report")
            return [cell.value or np.nan for table in record.tables if table.key == "grid" for cell in table.cells]

        def usual() -> list[float]:
            with _usual_cluster():
                return [
                    plain_study.auroc(base.changed(column).changed(row), records, folder)
                    for row in rows.values()
                    for column in columns.values()
                ]

        timing, baseline = timed(ours), timed(usual)
    means = float(np.mean(timing.value)), float(np.mean(baseline.value))
    note = f"mean AUROC {means[0]:.3f} and {means[1]:.3f}; batches are drawn differently, so they agree only roughly"
    yield compared("study", timing, baseline, error=abs(means[0] - means[1]), allowed=0.08, note=note)
