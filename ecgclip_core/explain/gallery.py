"""One ECG's sheet, overlays, probabilities and reports, as the gallery and `ecgclip explain` show them."""

from __future__ import annotations

import base64
from collections.abc import Mapping

from ecgclip_core.explain.evidence import HOT_LEADS, Evidence, class_name
from ecgclip_core.explain.report import Report
from ecgclip_core.explain.worked_example import WorkedExample


def _checked(report: Report, evidence: Evidence) -> dict[str, str]:
    """The report, and the heat that lies on each lead that it cites."""
    top, spots = next(iter(evidence.spots.items()))
    of_lead = {spot.lead: str(spot) for spot in spots}
    cited = "; ".join(of_lead.get(lead, f"{lead}: none") for lead in report.cited_leads())
    texts = report.texts() | {f"Heat for {top} on the cited leads": cited or "It cites no lead."}
    return {name: text for name, text in texts.items() if text}


def worked_example(
    title: str, evidence: Evidence, reports: Mapping[str, Report | None], known: Mapping[str, str] | None = None
) -> WorkedExample:
    images = {"12-lead sheet": evidence.sheet}
    for name, overlay in evidence.overlays.items():
        hottest = "; ".join(map(str, evidence.spots[name][:HOT_LEADS])) or "nothing on the sheet speaks for it"
        images[f"Grad-CAM for {name}: {hottest}"] = overlay
    probabilities = {
        f"{name} ({class_name(name)})": f"{value:.2f}{', above its threshold' * (name in evidence.flagged)}"
        for name, value in sorted(evidence.probabilities.items(), key=lambda item: -item[1])
    }
    discarded = {"Discarded": "The reply missed the schema, or its impression was empty."}
    return WorkedExample(
        title=title,
        images={caption: base64.b64encode(image).decode() for caption, image in images.items()},
        panels={"Classifier": probabilities | dict(known or {})}
        | {arm: _checked(report, evidence) if report else discarded for arm, report in reports.items()},
    )
