"""Each model as the card lists it and as MLflow records it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from ecgclip_core.redaction import publishable
from ecgclip_core.training.collapse import has_collapsed
from orchestrator.engine.plan import Node
from orchestrator.experiment.compute import device_hours, hardware
from orchestrator.experiment.configuration import setting_text
from orchestrator.experiment.spec import Files, ModelRun
from orchestrator.records import Model
from orchestrator.tracking.run import Run

STATUS = {"cached": "finished", "done": "finished", "cancelled": "stopped"}
STATUS |= {state: state for state in ("running", "failed", "stopped")}


def history_of(node: Node) -> list[dict[str, float]]:
    return (node.result.facts if node.result else node.progress).get("history", [])


def _lasting_history(node: Node) -> list[dict[str, float]]:
    """Epochs past the last checkpoint may be trained again, on a GPU to other values. MLflow cannot take a point back."""
    history = history_of(node)
    if node.result or node.state == "cancelled":
        return history
    ends_s = accumulate(epoch["seconds"] for epoch in history)
    return [one for one, end_s in zip(history, ends_s, strict=True) if end_s <= node.progress.get("saved", math.inf)]


def run_key(model: ModelRun, node: Node) -> str:
    return "-".join(filter(None, (node.id, node.stamp, model.use)))


def status_of(node: Node) -> Any:
    return STATUS.get(node.state, "stopped" if node.progress else "not run")


def model_record(model: ModelRun, node: Node, details: Mapping[str, Any]) -> Model:
    fields = {name: value for name, value in vars(model).items() if name in Model.model_fields}
    fields |= {"run": run_key(model, node), "result": node.id, "status": status_of(node)}
    fields["release"] = model.export.file if model.export else ""
    if node.result and model.origin == "trained":
        manifest, facts = node.result.manifest, node.result.facts
        fields |= {
            "seconds": manifest["seconds"],
            "device_hours": device_hours(manifest),
            "hardware": hardware(manifest),
        }
        fields |= {name: facts.get(name) for name in ("parameters", "best_epoch")}
        if facts.get("best_epoch"):
            chance, has_parent = (
                model.chance_loss(facts.get("examples", 0)),
                bool(model.lineage and model.lineage.parent),
            )
            fields["collapsed"] = has_collapsed(facts["history"], facts["best_epoch"], chance, began_trained=has_parent)
    return Model.model_validate(fields | dict(details))


def run_of(model: ModelRun, node: Node, metrics: Mapping[str, float], files: Files, parent: str = "") -> Run:
    own: dict[str, float] = {}
    if node.result:
        manifest, facts = node.result.manifest, node.result.facts
        own = {"cost/seconds": manifest["seconds"], "cost/device_hours": device_hours(manifest)}
        names = {
            "parameters": "parameters",
            "best_epoch": "best_epoch",
            "checkpoint_seconds": "cost/checkpoint_seconds",
        }
        own |= {key: facts[name] for name, key in names.items() if name in facts}
        files = {**files, "provenance.json": partial(_provenance, manifest)}
    supervision = {"supervision": model.lineage.supervision.words} if model.lineage else {}
    return Run(
        key=run_key(model, node),
        name=model.name,
        status=status_of(node),
        params={name: setting_text(value) for name, value in model.settings.items()},
        tags={"result": node.id, "origin": model.origin, **supervision, **model.tags},
        history=_lasting_history(node),
        metrics=own | dict(metrics),
        files=files,
        parent=parent,
        elsewhere=bool(node.elsewhere),
    )


def _provenance(manifest: Mapping[str, Any]) -> bytes:
    provenance = {name: value for name, value in manifest["provenance"].items() if name != "command"}
    kept = {name: manifest[name] for name in ("id", "finished", "seconds", "hardware", "resources")}
    kept["identity"] = {name: value for name, value in manifest["identity"].items() if name != "parts"}
    return json.dumps(publishable(kept | provenance), indent=1).encode()
