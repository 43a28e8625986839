"""Reads a study back: its own run, and the runs that it names."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import publishable, redacted
from orchestrator.engine.store import Store
from orchestrator.records import FORMAT_VERSION, StudyRecord
from orchestrator.tracking.format_1 import upgraded
from orchestrator.tracking.server import TAG, all_runs, client_of, own_folder, tracking_uri
from orchestrator.tracking.sync import RECORD

CURVES = ("train_loss", "validation_loss")


def _study_run(client: Any, store: Store, wanted: dict[str, str | None], run_id: str | None) -> Any:
    experiments, token = [], None
    while True:
        page = client.search_experiments(page_token=token)
        experiments += [experiment.experiment_id for experiment in page]
        if not (token := page.token):
            break
    studies = list(all_runs(client, experiments, f"tags.`{TAG}content` != ''"))
    chosen = [
        run
        for run in studies
        if run_id in (None, run.info.run_id)
        and all(value in (None, run.data.tags[TAG + name]) for name, value in wanted.items())
    ]
    if not chosen:
        names = sorted({run.info.run_name for run in studies})
        asked = " ".join(filter(None, (*wanted.values(), run_id)))
        held = f"It holds: {', '.join(names)}." if names else "Run one first: ecgclip run ablations"
        raise InputError(f"MLflow at {redacted(tracking_uri(store))} has no study {asked}".rstrip() + f". {held}")
    # On a shared server, this store's own runs come before other people's.
    own = store.id if store.exists else None
    return max(chosen, key=lambda run: (run.data.tags[f"{TAG}store"] == own, float(run.data.tags[f"{TAG}touched"])))


def load_study(
    store: Store,
    name: str | None = None,
    preset: str | None = None,
    *,
    run_id: str | None = None,
    key: str | None = None,
) -> StudyRecord:
    """Of the studies that fit, the one that was run last."""
    folder = own_folder(store)
    if folder and not (folder / "mlflow.db").exists():
        raise InputError(
            f"No study has run in the store {store.root}. Name another with --store, or run one: ecgclip run ablations"
        )
    client = client_of(store)
    from mlflow.exceptions import MlflowException

    try:
        run = _study_run(client, store, {"study": name, "preset": preset, "key": key}, run_id)
        with tempfile.TemporaryDirectory() as scratch:
            record = json.loads(Path(client.download_artifacts(run.info.run_id, RECORD, scratch)).read_bytes())
        if record["format"] > FORMAT_VERSION:
            raise InputError(
                f"The study was recorded in format {record['format']}, by a later ecgclip. Upgrade to read it."
            )
        for model in record["models"]:
            if model["run"] and model["origin"] == "trained":
                points = {
                    curve: {point.step: point.value for point in client.get_metric_history(model["run"], curve)}
                    for curve in CURVES
                }
                model["history"] = {curve: sorted(values.items()) for curve, values in points.items() if values}
    except json.JSONDecodeError:
        raise InputError(
            "The study's record in MLflow is being written, or was cut short. Try again, or rerun the study."
        ) from None
    except MlflowException as error:
        raise InputError(
            redacted(f"MLflow at {tracking_uri(store)} cannot be read: {error}").partition("\n")[0][:400]
        ) from None
    return StudyRecord.model_validate(publishable(upgraded(record) if record["format"] == 1 else record, known={}))
