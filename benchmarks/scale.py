"""How time and memory grow with the cohort: PTB-XL's records, listed several times over."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.data import training_records
from benchmarks.orchestration import computed, scratch
from benchmarks.timing import Timed, Timing, timed
from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.evaluation.bootstrap import measure
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from orchestrator.cluster.execution import ray_cluster
from orchestrator.engine.store import Store
from orchestrator.experiment.cohorts import files_of
from orchestrator.steps.inputs import Inputs

SIZES = (21_799, 217_990)


def _stages(records: pl.DataFrame, size: int, folder: Path) -> dict[str, Timed[Any]]:
    """Each copy is reached through a link of its own, so it counts as another record."""
    root, copies = Path(records["file"][0]).parents[1], []
    for copy in range(-(-size // len(records))):
        (folder / str(copy)).symlink_to(root)
        files = pl.col("file").str.replace(str(root), str(folder / str(copy)), literal=True)
        copies.append(
            records.select(files, pl.col("patient") + f"-{copy}", labels=pl.col("labels:superclass").list.join(";"))
        )
    pl.concat(copies).head(size).write_csv(folder / "cohort.csv")
    opening = partial(
        open_cohort, Manifest(path=folder / "cohort.csv"), None, rate_hz=100, external=True, cache_dir=folder
    )
    cold, warm = timed(opening), timed(opening)
    cohort = warm.value
    assert len(cohort.records) == size
    step = Inputs(label="", records=files_of(cohort, "test"), signal=Signal(), input=Spectrogram())
    with ray_cluster(store := Store(folder / "store")) as cluster:
        inputs = timed(partial(computed, store, cluster, [step]))
    labels = label_matrix(cohort.records, "superclass", SUPERCLASSES)
    scores = np.random.default_rng(0).random(labels.shape)
    measured = timed(
        lambda: measure(scores, labels, np.full(5, 0.5), cohort.records["patient"].to_numpy(), classes=SUPERCLASSES)
    )
    return {"first check": cold, "later checks": warm, "spectrograms": inputs, "intervals": measured}


def scale(data: Path) -> Iterator[Timing]:
    """The ratio is the time for each record in the small cohort over that in the large: 1 or more is linear."""
    records = training_records(data, 17_000)
    with scratch() as folder:
        small, large = (_stages(records, size, Path(tempfile.mkdtemp(dir=folder))) for size in SIZES)
    for stage, timing in large.items():
        yield {
            "case": "scale",
            "ratio": small[stage].seconds / timing.seconds * SIZES[1] / SIZES[0],
            "seconds": timing.seconds,
            "peak_mib": timing.peak_mib,
            "baseline_seconds": small[stage].seconds,
            "baseline_peak_mib": small[stage].peak_mib,
            "note": f"{stage}: {SIZES[1]:,} records against {SIZES[0]:,}",
        }
