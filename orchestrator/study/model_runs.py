"""Each model as the card describes it and as MLflow records it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

from ecgclip_core.redaction import publishable
from ecgclip_core.signal.representation import TimeFrequency
from orchestrator.engine.plan import Node, Plan
from orchestrator.records import ClassCurves, Model
from orchestrator.study.artefacts import sample_images, scores_parquet
from orchestrator.study.cohorts import MAIN_TASK
from orchestrator.study.compute import device_hours, hardware
from orchestrator.study.description import described_model, described_training, flat_settings, setting_text
from orchestrator.study.questions import Answer, Question
from orchestrator.study.wiring import Subject, Wiring
from orchestrator.tracking.run import Run

STATUS = {
    "cached": "finished",
    "done": "finished",
    "running": "running",
    "failed": "failed",
    "stopped": "stopped",
    "cancelled": "stopped",
}
COLLAPSED_SPREAD = 0.02  # of unit vectors


def history_of(node: Node) -> list[dict[str, float]]:
    return (node.result.facts if node.result else node.progress).get("history", [])


def _lasting_history(node: Node) -> list[dict[str, float]]:
    """Epochs past the last checkpoint may be trained again, on a GPU to other values. MLflow cannot take a point back."""
    history = history_of(node)
    if node.result or node.state == "cancelled":
        return history
    ends_s = accumulate(epoch["seconds"] for epoch in history)
    return [
        epoch for epoch, end_s in zip(history, ends_s, strict=True) if end_s <= node.progress.get("saved", math.inf)
    ]


def collapsed(facts: Mapping[str, Any]) -> bool:
    history = facts.get("history")
    if not history:
        return False
    never_fell = len(history) > 1 and min(epoch["train_loss"] for epoch in history[1:]) >= history[0]["train_loss"]
    return never_fell or history[facts["best_epoch"] - 1].get("embedding_spread", math.inf) < COLLAPSED_SPREAD


def run_key(node: Node) -> str:
    return f"{node.id}-{node.stamp}"


def status_of(node: Node) -> Any:
    return STATUS.get(node.state, "stopped" if node.progress else "not run")


def training_facts(node: Node) -> dict[str, Any]:
    """The fields of a `Model` that only a finished training step can give."""
    if node.result is None:
        return {}
    manifest = node.result.manifest
    return {
        "parameters": manifest["facts"]["parameters"],
        "seconds": manifest["seconds"],
        "device_hours": device_hours(manifest),
        "hardware": hardware(manifest),
        "best_epoch": manifest["facts"]["best_epoch"],
        "collapsed": collapsed(manifest["facts"]),
    }


def run_of(node: Node, name: str, settings: Mapping[str, Any], **more: Any) -> Run:
    """`more` holds further fields of the run. Its tags, metrics and files are added to those that every step has."""
    own: dict[str, dict[str, Any]] = {"tags": {"result": node.id}, "metrics": {}, "files": {}}
    if node.result:
        manifest = node.result.manifest
        own["metrics"] = {"cost/seconds": manifest["seconds"], "cost/device_hours": device_hours(manifest)}
        own["metrics"] |= {
            key: manifest["facts"][key] for key in ("parameters", "best_epoch") if key in manifest["facts"]
        }
        if "checkpoint_seconds" in manifest["facts"]:
            own["metrics"]["cost/checkpoint_seconds"] = manifest["facts"]["checkpoint_seconds"]
        own["files"]["provenance.json"] = partial(_provenance, manifest)
    params = {key: setting_text(value) for key, value in settings.items()}
    more |= {key: values | more.get(key, {}) for key, values in own.items()}
    more["elsewhere"] = bool(node.elsewhere)
    return Run(
        key=run_key(node), name=name, status=status_of(node), params=params, history=_lasting_history(node), **more
    )


class ModelRuns:
    def __init__(self, plan: Plan, wiring: Wiring, answers: Sequence[Answer]) -> None:
        self.plan, self.wiring = plan, wiring
        self.answers: dict[Subject, dict[str, tuple[Answer, int]]] = {}
        for answer in answers:
            for seed, subject in enumerate(answer.arm):
                self.answers.setdefault(subject, {}).setdefault(
                    answer.question.path(answer.scorings[0].split), (answer, seed)
                )
        self.settings = cache(self._settings)
        self._curves_and_samples = cache(self._illustrations)

    def node(self, subject: Subject) -> Node:
        """The step that stands for the subject: its weights or, if it has none, its scores."""
        if subject.origin in ("trained", "weights", "untrained"):
            return self.plan.node(self.wiring.model(subject))
        return self.plan.node(self.wiring.scoring(subject, None, 1.0 if subject.origin == "age and sex" else None).step)

    def key(self, subject: Subject) -> str:
        return run_key(self.node(subject))

    def _settings(self, subject: Subject) -> dict[str, Any]:
        if subject.origin not in ("trained", "weights", "untrained"):
            return {"cohort": subject.recipe.cohort.name}
        settings = flat_settings(subject.recipe, self.plan.checksums, self.wiring.spec(subject))
        unused = ("train.", "loss.", "captions.") if subject.origin != "trained" else ()
        return {name: value for name, value in settings.items() if not name.startswith(unused)}

    def model(self, subject: Subject) -> Model:
        node, trained, has_weights = (
            self.node(subject),
            subject.origin == "trained",
            subject.origin in ("trained", "weights"),
        )
        described = described_model(self.wiring.spec(subject)) if has_weights else {}
        shown = (
            subject.main
            and (asked := self.answers.get(subject, {}).get(self._headline(subject)))
            and self.plan.node(asked[0].steps[0])
        )
        curves, samples = self._curves_and_samples(subject, shown) if shown and shown.result else ((), ())
        return Model(
            name=subject.name,
            run=self.key(subject),
            result=node.id,
            origin=subject.origin if subject.origin in ("trained", "weights", "scores") else "baseline",
            status=status_of(node),
            main=subject.main,
            column=subject.column,
            release=f"{subject.release}.safetensors" if subject.main and trained else "",
            representation=type(self.wiring.spec(subject).input).__name__.lower() if has_weights else "",
            seed=subject.recipe.train.seed if trained else None,
            settings=self.settings(subject),
            described=described | (described_training(subject.recipe) if trained else {}),
            curves=curves,
            samples=samples,
            **(training_facts(node) if trained else {}),
        )

    def _headline(self, subject: Subject) -> str:
        return Question(MAIN_TASK).path(self.wiring.cohorts.options.split)

    def _illustrations(self, subject: Subject, measure: Node) -> tuple[tuple[ClassCurves, ...], tuple[str, ...]]:
        assert measure.result is not None
        curves = tuple(ClassCurves(**curve) for curve in measure.result.files.read_json("curves.json"))
        cohort = self.wiring.cohort(subject)
        if cohort.private or subject.origin == "scores":
            return curves, ()
        inputs = self.plan.node(self.wiring.inputs(subject, cohort, "validation")).result
        as_montage = isinstance(shape := self.wiring.spec(subject).input, TimeFrequency) and not shape.leads_as_channels
        return curves, sample_images(inputs) if inputs and as_montage else ()

    def run(self, subject: Subject, parent: str = "") -> Run | None:
        """None until the model has started."""
        node = self.node(subject)
        if status_of(node) == "not run":
            return None
        metrics: dict[str, float] = {}
        files: dict[str, Any] = {}
        for path, (answer, seed) in self.answers.get(subject, {}).items():
            scoring = answer.scorings[seed]
            if measured := self.plan.node(answer.steps[seed]).result:
                macro = measured.facts["macro"].items()
                metrics |= {
                    f"{path}/{name}": value for name, value in macro if scoring.calibrated or name.startswith("au")
                }
            if (scores := self.plan.node(scoring.step)).result:
                method = path.rpartition("/")[2]
                name = f"scores/{scoring.cohort.name}-{scoring.split}-{method}-{scores.id.partition('-')[2]}.parquet"
                files[name] = partial(scores_parquet, scoring, scores.result, self.plan.store.key)
        # Prompts can change without retraining, and MLflow's params cannot.
        settings = {name: value for name, value in self.settings(subject).items() if not name.startswith("prompts.")}
        tags = {"origin": subject.origin, "supervision": subject.supervision}
        return run_of(node, subject.name, settings, tags=tags, metrics=metrics, files=files, parent=parent)


def _provenance(manifest: Mapping[str, Any]) -> bytes:
    provenance = {name: value for name, value in manifest["provenance"].items() if name != "command"}
    kept = {name: manifest[name] for name in ("id", "finished", "seconds", "hardware", "resources", "identity")}
    kept["identity"] = {name: value for name, value in kept["identity"].items() if name != "parts"}
    return json.dumps(publishable(kept | provenance), indent=1).encode()
