"""What is known of an ECG before any report is written. No label and no reference text is part of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from ecgclip_core.data.ecg import LEADS
from ecgclip_core.signal.paper import BASELINES_MM, DURATION_S, MM_PER_S, PANEL_S, PANELS, START_MM, WIDTH_MM
from ecgclip_core.text.prompts import CLASS_NAMES

HOT_LEADS = 3
NEAR_PEAK = 0.8  # a spot lasts while the heat is at least this share of its peak


class Spot(BaseModel):
    lead: str
    share: float  # of the mean heat, summed over the 12 leads
    start_s: float
    end_s: float

    def __str__(self) -> str:
        return f"{self.lead} at {self.start_s:.1f}-{self.end_s:.1f} s ({self.share:.0%})"


class Evidence(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    probabilities: dict[str, float]
    flagged: tuple[str, ...]  # the classes at or above their thresholds
    spots: dict[str, tuple[Spot, ...]]  # for each of the top classes, in order: its leads, hottest first
    sheet: bytes  # PNG, as are the overlays
    overlays: dict[str, bytes]

    def fact_pack(self) -> str:
        lines = [f"{name} ({class_name(name)}): {value:.2f}" for name, value in self.probabilities.items()]
        return "\n".join([*lines, f"Top classes: {', '.join(self.spots)}"])

    def hot_leads(self) -> set[str]:
        """Of the top class."""
        return {spot.lead for spot in next(iter(self.spots.values()))[:HOT_LEADS]}


def class_name(name: str) -> str:
    return CLASS_NAMES["superclass"].get(name, name).replace("st/t", "ST/T")


def located(heat: np.ndarray) -> tuple[Spot, ...]:
    """A sheet's heat [H, W] by lead. A pixel belongs to the nearest row, and lead II to the hotter of its two places."""
    y_mm, x_mm = ((np.arange(length) + 0.5) * WIDTH_MM / heat.shape[1] for length in heat.shape)
    rows, time_s = np.abs(y_mm[:, None] - np.array(BASELINES_MM)).argmin(1), (x_mm - START_MM) / MM_PER_S
    shown = (time_s >= 0) & (time_s < DURATION_S)
    leads, time_s = PANELS[:, (time_s[shown] / PANEL_S).astype(int)], time_s[shown]
    found: dict[str, tuple[float, float, float]] = {}
    for row, row_leads in enumerate(leads):
        profile = heat[rows == row].mean(0)[shown]
        for lead in np.unique(row_leads):
            own, times = profile[row_leads == lead], time_s[row_leads == lead]
            stretch = np.cumsum(own < NEAR_PEAK * own.max())
            near = times[(stretch == stretch[own.argmax()]) & (own >= NEAR_PEAK * own.max())]
            found[LEADS[lead]] = max(found.get(LEADS[lead], (0, 0, 0)), (float(own.mean()), near[0], near[-1]))
    total = sum(mean for mean, _, _ in found.values())
    spots = [Spot(lead=lead, share=mean / total, start_s=a, end_s=b) for lead, (mean, a, b) in found.items() if mean]
    return tuple(sorted(spots, key=lambda spot: -spot.share))


def leads_in(texts: Sequence[str]) -> list[str]:
    """Each lead that the texts name, as in "II, aVF", "V1-V4" or "v5,6"."""
    text = " ".join(texts).replace("\N{EN DASH}", "-")
    named = {word.lower() for word in re.findall(r"\b(?:I{1,3}|[aA][vV][rlfRLF])\b", text)}
    for first, joint, last in re.findall(r"\bv([1-6])(?:\s*(-|to|,)\s*v?([1-6]))?\b", text, re.IGNORECASE):
        ends = int(first), int(last or first)
        named |= {f"v{number}" for number in (ends if joint == "," else range(min(ends), max(ends) + 1))}
    return [lead for lead in LEADS if lead.lower() in named]
