"""The texts that stand for each class."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field, field_validator

from ecgclip_core.settings import Settings

CLASS_NAMES = {
    "superclass": {
        "NORM": "normal electrocardiogram",
        "MI": "myocardial infarction",
        "STTC": "st/t change",
        "CD": "conduction disturbance",
        "HYP": "hypertrophy",
    },
    "subclass": {
        "AMI": "anterior myocardial infarction",
        "CLBBB": "complete left bundle branch block",
        "CRBBB": "complete right bundle branch block",
        "ILBBB": "incomplete left bundle branch block",
        "IMI": "inferior myocardial infarction",
        "IRBBB": "incomplete right bundle branch block",
        "ISCA": "anterior ischemia",
        "ISCI": "inferior ischemia",
        "ISC_": "non-specific ischemia",
        "IVCD": "non-specific intraventricular conduction disturbance",
        "LAFB/LPFB": "left anterior or posterior fascicular block",
        "LAO/LAE": "left atrial enlargement",
        "LMI": "lateral myocardial infarction",
        "LVH": "left ventricular hypertrophy",
        "NORM": "normal electrocardiogram",
        "NST_": "non-specific st changes",
        "PMI": "posterior myocardial infarction",
        "RAO/RAE": "right atrial enlargement",
        "RVH": "right ventricular hypertrophy",
        "SEHYP": "septal hypertrophy",
        "STTC": "t wave abnormality",
        "WPW": "wolff-parkinson-white syndrome",
        "_AVB": "atrioventricular block",
    },
}

# Class -> its phrases -> each phrase in every template.
PromptSet = dict[str, list[list[str]]]


class Prompts(Settings):
    templates: tuple[str, ...] = Field(
        default=("{}", "{}.", "findings consistent with {}.", "the tracing shows {}."), min_length=1
    )
    relative: bool = True  # each class against the others. After a sigmoid loss, a score means something alone
    phrases: dict[str, dict[str, tuple[str, ...]]] = {}  # task -> class -> phrases, in place of the class's name

    @field_validator("templates")
    @classmethod
    def _have_a_slot(cls, templates: tuple[str, ...]) -> tuple[str, ...]:
        if any("{}" not in template for template in templates):
            raise ValueError("Each of prompts.templates needs {} where the class's name goes.")
        return templates

    def filled(self, phrases: Sequence[str]) -> list[list[str]]:
        """In lower case, as captions are."""
        return [
            [" ".join(template.replace("{}", phrase).lower().split()) for template in self.templates]
            for phrase in phrases
        ]

    def of(self, task: str, classes: Sequence[str]) -> PromptSet:
        """A class with no known name, such as one from a user's manifest, stands for itself."""
        names, chosen = CLASS_NAMES.get(task, {}), self.phrases.get(task, {})
        return {name: self.filled(chosen.get(name) or [names.get(name, name)]) for name in classes}


def prompt_texts(prompts: PromptSet) -> list[str]:
    return [text for phrases in prompts.values() for texts in phrases for text in texts]
