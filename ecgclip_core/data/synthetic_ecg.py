"""Drawn 12-lead ECGs with planted findings. They look like ECGs and are easy to learn; they are not physiology."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

RATE_HZ = 500
SAMPLES = 10 * RATE_HZ


class Finding(NamedTuple):
    code: str  # as in PTB-XL's scp_codes
    superclass: str
    subclass: str
    name: str
    abbreviation: str = ""


FINDINGS = (
    Finding("NORM", "NORM", "NORM", "normal ecg"),
    Finding("AMI", "MI", "AMI", "anterior myocardial infarction", "anterior mi"),
    Finding("IMI", "MI", "IMI", "inferior myocardial infarction", "inferior mi"),
    Finding("LMI", "MI", "LMI", "lateral myocardial infarction"),
    Finding("PMI", "MI", "PMI", "posterior myocardial infarction"),
    Finding("ISCAN", "STTC", "ISCA", "ischemia in anterior leads"),
    Finding("ISCIN", "STTC", "ISCI", "ischemia in inferior leads"),
    Finding("ISC_", "STTC", "ISC_", "non-specific ischemia"),
    Finding("NST_", "STTC", "NST_", "non-specific st changes"),
    Finding("NDT", "STTC", "STTC", "t wave abnormality"),
    Finding("CLBBB", "CD", "CLBBB", "complete left bundle branch block", "complete lbbb"),
    Finding("CRBBB", "CD", "CRBBB", "complete right bundle branch block", "complete rbbb"),
    Finding("ILBBB", "CD", "ILBBB", "incomplete left bundle branch block", "incomplete lbbb"),
    Finding("IRBBB", "CD", "IRBBB", "incomplete right bundle branch block", "incomplete rbbb"),
    Finding("IVCD", "CD", "IVCD", "non-specific intraventricular block"),
    Finding("LAFB", "CD", "LAFB/LPFB", "left anterior fascicular block", "lafb"),
    Finding("WPW", "CD", "WPW", "wolff-parkinson-white syndrome"),
    Finding("1AVB", "CD", "_AVB", "atrioventricular block"),
    Finding("LAO/LAE", "HYP", "LAO/LAE", "left atrial enlargement"),
    Finding("LVH", "HYP", "LVH", "left ventricular hypertrophy", "lvh"),
    Finding("RAO/RAE", "HYP", "RAO/RAE", "right atrial enlargement"),
    Finding("RVH", "HYP", "RVH", "right ventricular hypertrophy"),
    Finding("SEHYP", "HYP", "SEHYP", "septal hypertrophy"),
)

# A beat is five bumps: P, Q, R, S and T. Heights are for the leads I, II and V1-V6.
_CENTRES_S = np.array([-0.16, -0.025, 0.0, 0.028, 0.26])
_WIDTHS_S = np.array([0.022, 0.010, 0.012, 0.011, 0.050])
_HEIGHTS_MV = np.array(
    [
        [0.08, 0.13, 0.05, 0.06, 0.06, 0.06, 0.06, 0.06],
        [-0.05, -0.07, 0.0, 0.0, 0.0, -0.04, -0.08, -0.09],
        [0.70, 1.05, 0.22, 0.50, 0.85, 1.35, 1.30, 1.00],
        [-0.12, -0.18, -0.90, -1.25, -0.85, -0.50, -0.25, -0.12],
        [0.20, 0.28, 0.06, 0.42, 0.42, 0.38, 0.30, 0.22],
    ]
)
# Standardising a lead removes its size, and a magnitude image removes its sign. So each class also has a ripple.
_RIPPLES = {"MI": (18.0, [2, 3, 4]), "STTC": (9.0, [5, 6, 7]), "CD": (33.0, [0, 1]), "HYP": (26.0, [3, 5, 7])}
_SUBCLASS_RIPPLES_HZ = (13.0, 22.0, 37.0)
_TIME_S = np.arange(SAMPLES, dtype=np.float32) / RATE_HZ
_BEAT_S = np.arange(-150, 250) / RATE_HZ


def draw_ecg(findings: Sequence[Finding], beats_per_min: float, rng: np.random.Generator) -> np.ndarray:
    """[12, samples] int16, in microvolts at 500 Hz. Little lies above 50 Hz, so it can be thinned to 100 Hz."""
    superclasses = sorted({finding.superclass for finding in findings})
    beat = _beat(superclasses, rng)
    padded = np.zeros((8, SAMPLES + 2 * beat.shape[1]), np.float32)
    starts = np.cumsum(rng.normal(1, 0.03, 30) * 60 / beats_per_min * RATE_HZ) - rng.uniform(0, RATE_HZ)
    for start in starts[(starts >= 0) & (starts < SAMPLES + beat.shape[1])].astype(int):
        padded[:, start : start + beat.shape[1]] += beat
    signal = padded[:, beat.shape[1] : -beat.shape[1]]

    ripples = [(*_RIPPLES[name], 0.13) for name in superclasses if name in _RIPPLES]
    ripples += [(_SUBCLASS_RIPPLES_HZ[at // 8], [at % 8], 0.08) for at in map(FINDINGS.index, findings) if at]
    wander = (rng.uniform(0.1, 0.3), list(range(8)), 0.06)
    for frequency_hz, leads, height_mv in (*ripples, wander):
        wave = height_mv * rng.uniform(0.4, 1.2) * np.sin(2 * np.pi * frequency_hz * _TIME_S + rng.uniform(0, 6.3))
        for lead in leads:
            signal[lead] += wave
    for lead, start in enumerate(rng.integers(len(_noise_mv()) - SAMPLES, size=8)):
        signal[lead] += _noise_mv()[start : start + SAMPLES]

    first, second = signal[:2]
    limb = [second - first, -(first + second) / 2, first - second / 2, second - first / 2]
    return np.rint(1000 * np.vstack([first, second, *limb, signal[2:]])).astype("<i2")


def _beat(superclasses: Sequence[str], rng: np.random.Generator) -> np.ndarray:
    centres, widths = _CENTRES_S.copy(), _WIDTHS_S * rng.uniform(0.9, 1.1, 5)
    heights = _HEIGHTS_MV * rng.uniform(0.75, 1.25, _HEIGHTS_MV.shape)
    if "MI" in superclasses:  # deep Q waves and a loss of R
        heights[1] -= 0.35
        heights[2] *= 0.5
    if "STTC" in superclasses:  # inverted T waves
        heights[4] *= -1.5
    if "CD" in superclasses:  # a wide QRS
        centres[1:4] *= 2.2
        widths[1:4] *= 2.2
    if "HYP" in superclasses:  # high voltage
        heights[2:4] *= 1.8
    return (heights.T @ np.exp(-0.5 * ((_BEAT_S - centres[:, None]) / widths[:, None]) ** 2)).astype(np.float32)


@cache
def _noise_mv() -> np.ndarray:
    """Records cut their noise from one long stretch, which is far cheaper than drawing it."""
    kernel = np.hanning(21)
    white = np.random.default_rng(0).standard_normal(200_000)
    return (0.015 * np.convolve(white, kernel / np.linalg.norm(kernel), "valid")).astype(np.float32)
