"""Statistics of the reports of one sample of ECGs. Those that take `counted` are over the ECGs that it marks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ecgclip_core.evaluation.bootstrap import Drawn, Resampler
from ecgclip_core.explain.evidence import Evidence
from ecgclip_core.explain.mentions import PATTERNS, asserted_classes
from ecgclip_core.explain.report import Report

Reports = Sequence[Report | None]  # None: it was discarded


def valid(*arms: Reports) -> np.ndarray:
    return np.all([[report is not None for report in reports] for reports in arms], 0)


def agreement(
    resampler: Resampler, reports: Reports, counted: np.ndarray, labels: Sequence[Sequence[str]], metric: str
) -> Drawn | None:
    """Micro precision, recall or F1 of the classes that the impressions assert."""
    true = [set(own) & PATTERNS.keys() for own in labels]
    said = [asserted_classes(report.impression) if report else set() for report in reports]
    hits, claims, truths = np.array([(len(a & b), len(a), len(b)) for a, b in zip(said, true, strict=True)]).T
    return resampler.ratio(hits, {"precision": claims, "recall": truths, "f1": (claims + truths) / 2}[metric], counted)


def citing_percent(resampler: Resampler, reports: Reports, counted: np.ndarray) -> Drawn | None:
    return resampler.mean(100 * np.array([bool(report and report.cited_leads()) for report in reports]), counted)


def hot_percent(
    resampler: Resampler,
    reports: Reports,
    counted: np.ndarray,
    evidence: Sequence[Evidence],
    *,
    by_chance: bool = False,
) -> Drawn | None:
    """Of the leads that the reports cite."""
    cited = [set(report.cited_leads()) if report else set() for report in reports]
    hot = [
        len(leads) * len(one.hot_leads()) / 12 if by_chance else len(leads & one.hot_leads())
        for leads, one in zip(cited, evidence, strict=True)
    ]
    return resampler.ratio(100 * np.array(hot), np.array(list(map(len, cited))), counted)


def win_percent(resampler: Resampler, won: np.ndarray) -> Drawn | None:
    """`won` is [ecgs, rounds], and NaN without a verdict."""
    counts = np.isfinite(won).sum(1)
    return resampler.ratio(100 * np.nansum(won, 1), counts, counts > 0)
