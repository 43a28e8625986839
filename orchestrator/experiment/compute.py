"""What a study cost. A step that several cells share counts once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.engine.plan import Node
from orchestrator.records import Cell, Table
from orchestrator.tracking.run import STUDY

WHOLE_STUDY = "Whole study"


def device_hours(manifest: Mapping[str, Any], devices: str | None = None) -> float:
    """`devices` is "gpus" or "cpus". By default it is whichever the step ran on."""
    resources = manifest["resources"]
    count = resources[devices] if devices else resources["gpus"] or resources["cpus"]
    return manifest["seconds"] * resources["workers"] * count / 3600


def hardware(manifest: Mapping[str, Any]) -> str:
    resources = manifest["resources"]
    return f"{resources['workers'] * (resources['gpus'] or resources['cpus']):g} x {manifest['hardware']}"


def compute_table(trained: Mapping[Node, tuple[str, str]], nodes: Iterable[Node]) -> Table:
    """`trained` maps each training step to its model's name and run."""
    finished = [node.result.manifest for node in nodes if node.result]
    devices = "gpus" if any(manifest["resources"]["gpus"] for manifest in finished) else "cpus"
    cells, rows = [], dict[str, tuple[list[dict[str, Any]], str, bool]]()
    for node, (name, run) in trained.items():
        row = f"{name} ({len(rows) + 1})" if name in (*rows, WHOLE_STUDY) else name
        rows[row] = [node.result.manifest] if node.result else [], run, node.state in ("failed", "blocked")
    rows[WHOLE_STUDY] = finished, STUDY, False
    for row, (manifests, run, failed) in rows.items():
        seconds, hours = sum(one["seconds"] for one in manifests), sum(device_hours(one, devices) for one in manifests)
        for metric, value in {"seconds": seconds, "device_hours": hours}.items():
            content = {"value": value, "runs": (run,)} if manifests else {"reason": "failed" if failed else "not run"}
            cells.append(Cell.model_validate({"row": row, "column": "Cost", "metric": metric, **content}))
    notes = (
        f"Device-hours are {'GPU' if devices == 'gpus' else 'CPU core'} hours. A model's row is its training, "
        "with its validation and checkpoints, and with its share of a GPU that it shared. "
        "The whole study adds up every finished step once, including those from earlier runs, and leaves out Ray's start-up.",
    )
    return Table(
        key="compute", title="Compute", role="compute", rows=tuple(rows), columns=("Cost",),
        metrics=("seconds", "device_hours"), cells=tuple(cells), notes=notes,
    )  # fmt: skip
