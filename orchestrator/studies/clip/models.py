"""Each model as the card describes it, MLflow records it and an export holds it."""

from __future__ import annotations

import base64
import hashlib
import hmac
import io
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import polars as pl

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.data.given_scores import score_column
from ecgclip_core.model.description import described_model
from ecgclip_core.settings import plain
from ecgclip_core.signal.paper import png
from ecgclip_core.signal.representation import TimeFrequency, montage
from ecgclip_core.text.prompts import Prompts
from orchestrator.engine.digests import digest
from orchestrator.experiment.cohorts import records_of
from orchestrator.experiment.spec import Export, Files, ModelRun
from orchestrator.steps.fitting import WEIGHTS
from orchestrator.steps.score import SCORES
from orchestrator.studies.clip.graph import ClipGraph, Scoring
from orchestrator.studies.clip.measurements import Evaluation, Measurement, measurement
from orchestrator.studies.clip.published import settings_of
from orchestrator.studies.clip.variants import Variant

_NOT_OF_GIVEN_WEIGHTS = ("train.", "loss.", "captions.")


class ClipModels:
    """`releases` gives the stem of each main model's file, by its column."""

    def __init__(self, graph: ClipGraph, releases: Mapping[str, str] | None = None) -> None:
        self.graph, self.context, self.releases = graph, graph.context, releases or {}
        self._scorings: dict[Variant, dict[Scoring, str]] = defaultdict(dict)
        self.run, self._illustrations = cache(self._run), cache(self._illustrated)

    def measured(self, side: Measurement) -> list[ModelRun]:
        for variant, scoring in zip(side.seeds, side.scorings, strict=True):
            self._scorings[variant][scoring] = side.evaluation.method()
        return list(map(self.run, side.seeds))

    def _run(self, variant: Variant) -> ModelRun:
        graph, recipe, is_trained = self.graph, variant.recipe, variant.origin == "trained"
        common: dict[str, Any] = {"name": variant.name, "main": variant.main, "column": variant.column}
        common |= {"files": partial(self._files, variant), "details": partial(self._details, variant)}
        common["origin"] = variant.origin if variant.origin in ("trained", "weights", "scores") else "baseline"
        if variant.origin in ("scores", "always yes", "age and sex"):
            step = graph.scoring(variant, None, 1.0 if variant.origin == "age and sex" else None).step
            return ModelRun(step=step, settings={"cohort": recipe.cohort.name}, **common)
        settings = settings_of(self.context, recipe, graph.spec(variant))
        unused = (
            () if is_trained else (*_NOT_OF_GIVEN_WEIGHTS, *(["prompts."] if variant.origin == "untrained" else []))
        )
        common["settings"] = {name: value for name, value in settings.items() if not name.startswith(unused)}
        if variant.origin == "untrained":
            return ModelRun(step=graph.model(variant), use="probe" if variant.file else "", **common)
        lineage, train = graph.lineage(variant), recipe.train
        return ModelRun(
            step=graph.model(variant),
            use="" if recipe.prompts == Prompts() else digest(plain(recipe.prompts))[:8],
            seed=train.seed if is_trained else None,
            described=described_model(graph.spec(variant), lineage, recipe if is_trained else None),
            lineage=lineage,
            export=self._export(variant) if variant.main and is_trained else None,
            chance_loss=lambda examples: recipe.loss.chance(train.schedule(examples, train.workers)[0]),
            **common,
        )

    def _export(self, variant: Variant) -> Export:
        scoring, prompts = self.graph.scoring(variant), variant.recipe.prompts
        header = {
            "classes": scoring.classes[MAIN_TASK],
            "templates": prompts.templates,
            "relative": prompts.relative,
            "prompts": self.graph.prompts(variant)[MAIN_TASK],
            "prompt_settings": plain(prompts),
            "supervision": self.graph.supervision(variant).words,
            "synthetic": any(one.synthetic for one in self.graph.lineage(variant).generations()),
        }
        return Export(
            f"{self.releases[variant.column]}.safetensors", WEIGHTS, header, scoring.step, self.graph.spec(variant)
        )

    def _files(self, variant: Variant) -> Files:
        nodes = {scoring: self.context.plan.node(scoring.step) for scoring in self._scorings[variant]}
        return {
            f"scores/{one.cohort.name}-{one.split}-{self._scorings[variant][one]}-{node.id.partition('-')[2]}.parquet": (
                partial(self._scores, one)
            )
            for one, node in nodes.items()
            if node.result
        }

    def _scores(self, scoring: Scoring) -> bytes:
        """In the layout that `Scores` reads. A private cohort's ids become keyed hashes, and its order is not kept."""
        cohort, arrays = scoring.cohort, self.context.result(scoring.step).arrays(SCORES)
        ids, key = records_of(cohort, scoring.split)["record"].to_list(), self.context.plan.store.key
        if cohort.private:
            ids = [hmac.new(key, record.encode(), hashlib.sha256).hexdigest()[:20] for record in ids]
        columns = {
            score_column(task, name): arrays[f"{task}/probabilities"][:, index]
            for task, classes in scoring.classes.items()
            for index, name in enumerate(classes)
        }
        table, buffer = pl.DataFrame({"cohort": cohort.name, "record": ids, **columns}), io.BytesIO()
        (table.sort("record") if cohort.private else table).write_parquet(buffer)
        return buffer.getvalue()

    def _details(self, variant: Variant) -> dict[str, Any]:
        graph, found = self.graph, dict[str, Any]()
        if variant.main and self.context.done(*measurement(graph, [variant], Evaluation()).steps()):
            found |= self._illustrations(variant)
        is_tuned = variant.origin == "trained" and variant.recipe.train.init_from
        if is_tuned and graph.spec(variant).text.frozen and self.context.done(graph.model(variant)):
            result = self.context.result(graph.model(variant))  # the frozen tower came with the file, and was counted
            tower = (array.size for name, array in result.arrays(WEIGHTS).items() if ".text_tower." in name)
            found["parameters"] = result.facts["parameters"] - sum(tower)
        return found

    def _illustrated(self, variant: Variant) -> dict[str, Any]:
        """Curves, and the first stored montages as base64 PNG. A private cohort shows no tracing."""
        from PIL import Image

        graph, cohort, (step,) = (
            self.graph,
            self.graph.cohort(variant),
            measurement(self.graph, [variant], Evaluation()).steps(),
        )
        found = {"curves": self.context.result(step).files.read_json("curves.json")}
        if cohort.private or variant.origin == "scores":
            return found
        shape, inputs = graph.spec(variant).input, graph.inputs(variant, cohort, "validation")
        if self.context.done(inputs) and isinstance(shape, TimeFrequency) and not shape.leads_as_channels:
            result = self.context.result(inputs)
            pictures = montage(result.arrays(min(result.manifest["files"]))["inputs"][:2])[:, 0]
            resized = (Image.fromarray(picture).resize((224, 224), Image.Resampling.BILINEAR) for picture in pictures)
            found["samples"] = [base64.b64encode(png(picture)).decode() for picture in resized]
        return found
