"""Rules in place of a language model, so that a demo runs every step without a download or a key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from ecgclip_core.explain.chat import Chat, Request
from ecgclip_core.explain.evidence import class_name
from ecgclip_core.explain.report import Report, Support
from ecgclip_core.text.normalising import normalised


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _report(sections: dict[str, str]) -> str:
    """The top class and, with a guide, the first sentence there that names it."""
    name = class_name(sections["Classifier output"].rpartition("Top classes: ")[2].split(", ")[0])
    sentences = re.split(r"(?<=\.)\s", sections.get("Guide", ""))
    criterion = next((" ".join(sentence.split()) for sentence in sentences if name.lower() in sentence.lower()), "")
    return Report(
        findings=[criterion or name],
        impression=f"{name}. {criterion}".strip(),
        evidence=[Support(lead="II", feature=name, rationale="A fixed rule; no image was read.")],
        consistency="It repeats the classifier's top class.",
        confidence="low",
        recommendations=[],
    ).model_dump_json()


def _verdict(sections: dict[str, str]) -> str:
    reference, first, second = (_words(sections[name]) for name in ("Reference", "Report A", "Report B"))
    return json.dumps({"winner": "A" if len(reference & first) >= len(reference & second) else "B"})


class StandIn(Chat):
    def identity(self) -> None:
        return None

    def replies(self, requests: Sequence[Request], device: str) -> Iterator[tuple[int, str]]:
        rules = {
            "report": _report,
            "verdict": _verdict,
            "translation": lambda sections: normalised(sections["Translate to English"].lower()),
            "summary": lambda sections: " ".join(re.findall(r"(?m)^[^.\n]+\.", sections["Text"]))[:800],
        }
        return enumerate(rules[request.purpose](dict(request.sections)) for request in requests)

    def describe(self) -> str:
        return "fixed rules that stand in for a language model"
