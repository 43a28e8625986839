"""The explanation study, as the driver runs it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from ecgclip_core.explain.chats.endpoint import Endpoint
from ecgclip_core.explain.chats.stand_in import StandIn
from ecgclip_core.explain.recipe import ExplainRecipe
from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Step
from orchestrator.explain.classifiers import Classifiers
from orchestrator.explain.exhibit import exhibit_of
from orchestrator.explain.tables import ReportTables
from orchestrator.explain.wiring import GUIDED, UNGUIDED, reporting
from orchestrator.records import Account, Exhibit
from orchestrator.steps.converse import TEXTS, Condense, Write
from orchestrator.study.cohorts import MAIN_TASK, Cohorts
from orchestrator.study.description import compared_settings, described_signal, settings_of
from orchestrator.study.tabled import TabledStudy, Tracked

SOURCE = "Enhancing Explainable Cardiac Diagnosis with Guide-Grounded Multimodal LLMs."
STATED = (
    *(
        "encoder.name",
        "encoder.pretrained",
        "train.epochs",
        "train.batch_size",
        "train.learning_rate",
        "subset",
        "ecgs",
    ),
    *("writing.temperature", "writing.top_k", "writing.max_tokens", "rounds", "bertscore.text.name", "bertscore.layer"),
)
EXHIBITS = 3


class ExplainProgram(TabledStudy):
    def __init__(
        self, name: str, recipe: ExplainRecipe, backbones: Mapping[str, Mapping[str, Any]], plan: Plan, cohorts: Cohorts
    ) -> None:
        super().__init__(name, plan, cohorts)
        self.recipe, split = recipe, cohorts.options.split
        classifiers = Classifiers(self, recipe)
        self.cohort = classifiers.cohort
        self.steps = reporting(recipe, self.cohort, split, classifiers.main[0])
        self.reports = ReportTables(self, self.steps)
        for step in (*self.steps.arms.values(), self.steps.judge):
            about = {"model": chat.describe()} if (chat := getattr(step, "chat", None)) else {}
            about |= {"writing": step.writing, "guided": bool(step.guide)} if isinstance(step, Write) else {}
            self.track(step, Tracked(settings_of(about, plan.checksums), files=partial(self._files, step)))

        roles = {"writer": recipe.writer, "judge": recipe.judge}
        roles |= {"translator": recipe.translator} if recipe.translator and not recipe.translations else {}
        self.roles = roles | ({"condenser": recipe.condenser} if recipe.references else {})
        if stand_ins := [role for role, chat in self.roles.items() if isinstance(chat, StandIn)]:
            self.disclose(f"No language model is used. Fixed rules stand in as the {', '.join(stand_ins)}.")
        if recipe.bertscore.text.name is None:
            self.disclose("BERTScore uses an untrained encoder, so it measures little more than shared words.")
        for role, chat in self.roles.items():
            if isinstance(chat, Endpoint):
                sent = {"writer": "ECG sheets", "condenser": "your references"}.get(role, "the ECGs' reports")
                cohorts.say(f"The {role} is an endpoint: {sent} go to {chat.url}.")

        def shown(settings: ExplainRecipe) -> list[dict[str, Any]]:
            hidden = ("cohort", "guide", "references", "translations", "writer", "judge", "condenser", "translator")
            return [settings_of({key: value for key, value in settings if key not in hidden}, plan.checksums)]

        self.configuration = compared_settings(shown(recipe), shown(ExplainRecipe()), STATED)
        tables = [classifiers.per_class(split, "classifier", "Classifier")]
        if split == "test":
            tables.append(classifiers.per_class("validation", "classifier-validation", "Classifier, on validation"))
        self.settle([*tables, *classifiers.backbones(backbones), *self.reports.planned()])

    def _files(self, step: Step) -> dict[str, Callable[[], bytes]]:
        if self.private or step is self.steps.judge or not self.done(step):
            return {}

        def replies() -> bytes:
            texts = self.result(step).files.read_json(TEXTS)
            return json.dumps(dict(zip(self.steps.records["record"], texts, strict=True)), indent=1).encode()

        guide = getattr(step, "guide", None)
        own = (
            {"guide.json": partial(self.result(guide).files.read, TEXTS)}
            if isinstance(guide, Condense) and self.done(guide)
            else {}
        )
        return {"replies.json": replies} | own

    @cached_property
    def _exhibits(self) -> tuple[Exhibit, ...]:
        """The first ECGs of the sample, so none is picked for how it turned out."""
        return tuple(
            exhibit_of(
                f"{self.cohort.title}, record {record['record']}",
                self.reports.evidence[at],
                {arm: self.reports.reports(arm)[at] for arm in (GUIDED, UNGUIDED)},
                {"True classes": ", ".join(record[f"labels:{MAIN_TASK}"]), "Reference report": record["report"]},
            )
            for at, record in enumerate(self.steps.records.head(EXHIBITS).iter_rows(named=True))
        )

    def account(self) -> Account:
        recipe = self.recipe
        guide = (
            "condensed from the user's references, so model-written"
            if recipe.references
            else "built in and model-written"
        )
        english = "from a file, which the sample is drawn from" if recipe.translations else "by model-labelled rules"
        methods = {
            "Signal": described_signal(recipe.signal),
            "Input": recipe.input.describe(),
            "Classifier": f"{recipe.encoder.describe()}; {recipe.train.describe()}; the best validation AUROC is kept",
            "Reports": f"{len(self.steps.records):,} ECGs drawn at random, from the first seed's classifier",
            "Guide": "the user's own" if recipe.guide else f"{guide}, and not clinically reviewed",
            **{role.capitalize(): chat.describe() for role, chat in self.roles.items()},
            **({} if "translator" in self.roles else {"Translations": english}),
            "BERTScore": f"{(recipe.bertscore.text.name and recipe.bertscore.text.title()) or 'untrained'}, layer {recipe.bertscore.layer}",
        }
        return Account(
            title="Guide-grounded ECG reports",
            sources=(SOURCE,),
            methods=methods,
            usage="ecgclip explain classifier.safetensors ECG_FILE --out page.html",
            limitations=(
                "No clinician has read the reports. The judge's verdicts are model-labelled.",
                "Grad-CAM shows where the classifier found support, at the coarse scale of its last feature map. "
                "It does not show that a finding is there.",
                "The published reports were written by gemini-2.5-flash-lite. The guide won 62% of verdicts with Gemini "
                "as the judge, and 76% with GPT-4o-mini.",
            ),
            exhibits=self._exhibits if not self.private and self.done(*self.reports.written) else (),
        )
