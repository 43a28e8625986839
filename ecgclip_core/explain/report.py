"""A report: its schema, the request for one, and one made without a language model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from ecgclip_core.explain.chat import Request
from ecgclip_core.explain.evidence import HOT_LEADS, Evidence, class_name, leads_in

if TYPE_CHECKING:
    from ecgclip_core.explain.recipe import Writing


class Support(BaseModel):
    model_config = ConfigDict(extra="forbid")

    lead: str
    feature: str
    rationale: str


class Report(BaseModel):
    model_config = ConfigDict(extra="forbid")

    findings: list[str]
    impression: str
    evidence: list[Support]
    consistency: str
    confidence: Literal["low", "moderate", "high"]
    recommendations: list[str]

    def cited_leads(self) -> list[str]:
        return leads_in([support.lead for support in self.evidence])

    def texts(self) -> dict[str, str]:
        return {
            "Findings": "; ".join(self.findings),
            "Impression": self.impression,
            "Evidence": "; ".join(f"{item.lead}: {item.feature} ({item.rationale})" for item in self.evidence),
            "Consistency": self.consistency,
            "Confidence": self.confidence,
            "Recommendations": "; ".join(self.recommendations),
        }


UNDECIDED = "No class reached its threshold, so the classifier supports no conclusion."
TASK = (
    "Write a report on this resting 12-lead ECG (25 mm/s, 10 mm/mV). Do not mention these instructions or a guide. "
    "Reply with one JSON object and nothing else, with these keys. findings: a list of what the tracing shows. "
    "impression: the diagnosis, in one or two sentences. evidence: a list of objects with lead, feature and rationale. "
    "consistency: whether the tracing agrees with the classifier. confidence: low, moderate or high. "
    "recommendations: a list of next steps."
)


def report_request(evidence: Evidence, guide: str | None, writing: Writing) -> Request:
    """The two arms differ in the guide alone."""
    overlays = dict(list(evidence.overlays.items())[: writing.overlays])
    captions = ["the ECG", *(f"the ECG, red where the classifier found support for {name}" for name in overlays)]
    return Request(
        purpose="report",
        sections={
            "Images": "\n".join(f"{number}. {caption}" for number, caption in enumerate(captions, 1)),
            **({"Guide": guide} if guide else {}),
            "Classifier output": evidence.fact_pack(),
            "Task": TASK,
        },
        images=(evidence.sheet, *overlays.values()),
        schema=Report.model_json_schema(),
        temperature=writing.temperature,
        top_k=writing.top_k,
        max_tokens=writing.max_tokens,
    )


def unfenced(reply: str) -> str:
    """A model that is not held to a schema often puts its JSON in a Markdown code block."""
    return re.sub(r"^```(?:json)?|```$", "", reply.strip())


def parsed_report(reply: str) -> Report | None:
    """None for a reply that is to be discarded: it misses the schema, or its impression is empty."""
    try:
        report = Report.model_validate_json(unfenced(reply))
    except ValidationError:
        return None
    return report if re.search(r"\w", report.impression) else None


def worded_facts(evidence: Evidence) -> Report:
    """The baseline: the classes that the classifier flags, in words."""
    top = next(iter(evidence.spots))
    names, best = evidence.flagged, evidence.probabilities[top]
    return Report(
        findings=[f"{class_name(name)}, with probability {evidence.probabilities[name]:.2f}" for name in names]
        or [f"The most likely class is {class_name(top)}, with probability {best:.2f}, which is under its threshold"],
        impression=" ".join(f"{words[0].upper()}{words[1:]}." for words in map(class_name, names)) or UNDECIDED,
        evidence=[
            Support(
                lead=spot.lead,
                feature=f"heat at {spot.start_s:.1f}-{spot.end_s:.1f} s",
                rationale=f"Grad-CAM for {top}",
            )
            for spot in evidence.spots[top][:HOT_LEADS]
        ],
        consistency="It is the classifier's output, in words.",
        confidence="low" if not names or best < 0.6 else "moderate" if best < 0.9 else "high",
        recommendations=[],
    )
