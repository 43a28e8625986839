"""Makes MLflow agree with a snapshot. Doing it twice, or after any interruption, gives the same runs."""

from __future__ import annotations

import datetime
import math
import os
import re
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ecgclip_core.redaction import publishable
from orchestrator.engine.digests import digest
from orchestrator.engine.store import Store
from orchestrator.records import StudyRecord
from orchestrator.tracking.run import STUDY, Run, Snapshot, Status
from orchestrator.tracking.server import TAG, all_runs, artifact_root, client_of, editing, ui_url

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on runs, not traces
RECORD = "study.json"
STATUS = {"finished": "FINISHED", "running": "RUNNING", "failed": "FAILED", "stopped": "KILLED"}


@dataclass
class _Known:
    id: str
    started_ms: int
    status: str
    tags: dict[str, str]
    params: set[str]
    metrics: dict[str, float]


def safe_key(name: str) -> str:
    """MLflow takes few characters in a key, and reads it as a path. A key that had to change gets a suffix of its own."""
    safe = "/".join(re.sub(r"[^\w\-. ]|^\.", "_", part) or "_" for part in name.split("/"))
    return safe if safe == name and len(name) <= 250 else f"{safe[:240]}-{digest(name)[:4]}"


def _with_run_ids(study: StudyRecord, ids: Mapping[str, str]) -> dict[str, Any]:
    record = study.model_dump(mode="json")
    for item in (*record["models"], *(record["search"] or {}).get("trials", ())):
        item["run"] = ids.get(item["run"], "")
    for table in record["tables"]:
        for cell in table["cells"]:
            cell["runs"] = [ids[key] for key in cell["runs"] if key in ids]
    return record


class Sync:
    """`driver` is the name of this driver's lease."""

    def __init__(self, store: Store, preset: str, driver: str = "") -> None:
        self.store, self.driver = store, driver
        self._sent: dict[str, str] = {}
        self._published: dict[str, str] = {}
        with editing(store):
            self.client = client_of(store)
            self._open(os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"ecgclip-{preset}")
        self.read_runs()

    def _open(self, name: str) -> None:
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        self.experiment = (
            experiment.experiment_id
            if experiment
            else self.client.create_experiment(name, artifact_root(self.store), EXPERIMENT_TAGS)
        )

    def read_runs(self) -> None:
        """Again after another driver has synced."""
        with editing(self.store):
            self.known = {
                run.data.tags[f"{TAG}key"]: _Known(
                    run.info.run_id,
                    run.info.start_time,
                    run.info.status,
                    run.data.tags,
                    set(run.data.params),
                    run.data.metrics,
                )
                for run in all_runs(self.client, [self.experiment], f"tags.`{TAG}store` = '{self.store.id}'")
            }

    def __call__(
        self, snapshot: Snapshot, status: Status, live: Collection[str] = (), *, rewrite: bool = False
    ) -> None:
        """`status` is that of the invocation, and goes to the study's own run. `live` names the drivers that live."""
        with editing(self.store):
            self._agree(snapshot, status, set(live) - {self.driver}, rewrite)

    def _is_another_drivers(self, run: Run, others: Collection[str]) -> bool:
        """What this driver knows of such a run may be out of date."""
        known = self.known.get(run.key)
        if run.elsewhere or known is None or run.status == "finished":
            return run.elsewhere
        return known.status == "FINISHED" or (known.status == "RUNNING" and known.tags.get(f"{TAG}driver") in others)

    def _agree(self, snapshot: Snapshot, status: Status, others: Collection[str], rewrite: bool) -> None:
        study, runs = snapshot.study, [run for run in snapshot.runs if not self._is_another_drivers(run, others)]
        # A run that is open without a live driver behind it was left by one that died.
        for key in self.known.keys() - {snapshot.key, *(run.key for run in runs)}:
            if self.known[key].tags.get(f"{TAG}driver") not in others:
                self._set_status(self.known[key], "KILLED", only_from="RUNNING")
        name = f"{study.name} ({study.preset})"
        own = self._created(snapshot.key, name)
        for run in sorted(runs, key=lambda run: run.status == "running"):  # `ray job stop` leaves little time
            self._update(run, study, own.id)

        ids = {run.key: self.known[run.key].id for run in snapshot.runs if run.key in self.known} | {STUDY: own.id}
        record = self._publishable(_with_run_ids(study, ids)) | {
            "run": own.id,
            "experiment": self.experiment,
            "mlflow_url": ui_url(self.store),
        }
        content = digest(record | {"command": ""})
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        text = StudyRecord.model_validate(record | {"updated": now}).model_dump_json
        tags = {"study": study.name, "preset": study.preset, "content": content}
        self._sent.pop(snapshot.key, None)
        if rewrite:
            own.tags.pop(f"{TAG}synced", None)
        self._update(
            Run(key=snapshot.key, name=name, status=status, tags=tags, files={RECORD: lambda: text().encode()}),
            study,
            "",
        )
        if status != "running":
            self.client.set_tag(own.id, f"{TAG}touched", f"{time.time():.3f}")

    def _publishable(self, value: Any) -> Any:
        return publishable(value, known=self._published)

    def _created(self, key: str, name: str) -> _Known:
        if key not in self.known:
            tags = {f"{TAG}key": key, f"{TAG}store": self.store.id}
            info = self.client.create_run(self.experiment, tags=tags, run_name=name).info
            self.known[key] = _Known(info.run_id, info.start_time, info.status, tags, set(), {})
        return self.known[key]

    def _set_status(self, known: _Known, status: str, only_from: str | None = None) -> None:
        if known.status != status and only_from in (None, known.status):
            if status == "RUNNING":
                self.client.update_run(known.id, status)
            else:
                self.client.set_terminated(known.id, status)
            known.status = status

    def _update(self, run: Run, study: StudyRecord, study_id: str) -> None:
        from mlflow.entities import Metric, Param, RunTag

        state = digest([run.name, run.tags, len(run.history), run.metrics, sorted(run.files), run.parent])[:16]
        known = self._created(run.key, self._publishable(run.name))
        # Two studies that share a run would otherwise take turns in writing it.
        if state not in (known.tags.get(f"{TAG}synced"), self._sent.get(run.key)):
            shown = ("name", "params", "tags", "metrics")
            run = replace(run, **{name: self._publishable(getattr(run, name)) for name in shown})
            if run.files:
                with tempfile.TemporaryDirectory() as folder:
                    for name, content in run.files.items():
                        file = Path(folder, safe_key(name))
                        file.parent.mkdir(parents=True, exist_ok=True)
                        file.write_bytes(content())
                    self.client.log_artifacts(known.id, folder)
            # An epoch's time stamp is fixed, so that MLflow takes a repeat for the same point.
            points = [
                Metric(safe_key(name), value, known.started_ms + int(epoch["epoch"]), int(epoch["epoch"]))
                for epoch in run.history[int(known.tags.get(f"{TAG}epochs", 0)) :]
                for name, value in epoch.items()
                if name != "epoch"
            ]
            for name, value in run.metrics.items():
                # Another study may have measured something else under this name, and its card links here.
                is_free = math.isclose(known.metrics.get(safe_key(name), value), value, rel_tol=1e-9) or math.isnan(
                    value
                )
                key = safe_key(name if is_free else f"{name} in study {study_id[:8]}")
                if known.metrics.get(key) != value:
                    points.append(Metric(key, value, round(time.time() * 1000), 0))
                    known.metrics[key] = value
            params = {safe_key(name): value[:6000] for name, value in run.params.items()}
            self.client.log_batch(
                known.id, points, [Param(*item) for item in params.items() if item[0] not in known.params]
            )
            known.params.update(params)
            epochs = max(len(run.history), int(known.tags.get(f"{TAG}epochs", 0)))
            own = {**run.tags, "synthetic": str(study.synthetic).lower(), "epochs": str(epochs), "synced": state}
            tags = {TAG + name: value for name, value in own.items()} | {"mlflow.runName": run.name}
            tags |= {"mlflow.parentRunId": study_id} if run.parent == STUDY else {}
            tags |= {} if study_id else {f"{TAG}touched": f"{time.time():.3f}"}
            self.client.log_batch(known.id, tags=[RunTag(*item) for item in tags.items()])
            known.tags |= tags
        self._sent[run.key] = state
        if run.status == "running" and known.tags.get(f"{TAG}driver") != self.driver:
            self.client.set_tag(known.id, f"{TAG}driver", self.driver)
            known.tags[f"{TAG}driver"] = self.driver
        self._set_status(known, STATUS[run.status])
