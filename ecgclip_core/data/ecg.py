"""The one ECG type, the one way to make it from an array, and the windows that a model reads."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ecgclip_core.errors import InputError

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
INDEPENDENT_LEADS = LEADS[:2] + LEADS[6:]

MIN_RATE_HZ = 100
MAX_RATE_HZ = 20_000
MAX_DURATION_S = 3600
MAX_SAMPLES = 4_000_000  # per lead
MAX_GAP_S = 0.1
MAX_GAP_SHARE = 0.05  # of one lead
FLAT_BELOW_MV = 0.005
# Of the median lead, peak to peak. PTB-XL lies within 0.3 to 10 mV, so a slip by a factor of 1,000 falls outside.
PLAUSIBLE_MV = (0.03, 50.0)
WINDOW_SLACK = 0.01  # a record within this share of a whole number of windows counts as that many

# Einthoven's and Goldberger's relations: each lead as weights of I and II.
_FROM_I_AND_II = {"III": (-1.0, 1.0), "aVR": (-0.5, -0.5), "aVL": (1.0, -0.5), "aVF": (-0.5, 1.0)}
# Keys are case-folded, which turns the micro sign into a Greek mu.
_MV_PER_UNIT = {
    **dict.fromkeys(("v", "volt", "volts"), 1e3),
    **dict.fromkeys(("mv", "millivolt", "millivolts"), 1.0),
    **dict.fromkeys(("uv", "\N{GREEK SMALL LETTER MU}v", "microvolt", "microvolts"), 1e-3),
    **dict.fromkeys(("nv", "nanovolt", "nanovolts"), 1e-6),
}
_LEAD_BY_KEY = {lead.casefold(): lead for lead in LEADS} | {"di": "I", "dii": "II", "diii": "III"}


@dataclass(frozen=True, eq=False)
class Ecg:
    signal_mv: np.ndarray  # [12, samples] float32, finite, in the order of LEADS
    rate_hz: float
    flat_leads: tuple[str, ...] = ()
    gap_samples: int = 0  # missing values that were interpolated, over all leads

    @property
    def duration_s(self) -> float:
        return self.signal_mv.shape[1] / self.rate_hz


@lru_cache(maxsize=256)
def lead_name(label: str) -> str | None:
    """The member of LEADS that a label such as "AVR", "Lead II" or "ECG_V1" names. "-aVR" is not aVR."""
    return _LEAD_BY_KEY.get(re.sub(r"^((mdc|ecg|lead)[-_]?)+", "", "".join(label.casefold().split())))


def mv_per_unit(unit: str) -> float | None:
    """None for anything that is not a unit of voltage."""
    return _MV_PER_UNIT.get("".join(unit.casefold().split()))


def check_length(samples: int, rate_hz: float | None) -> float:
    """The rate, if it and the length are within limits. Readers call this before they load the samples."""
    if rate_hz is None:
        raise InputError("the sampling rate is not stated. Give it in Hz")
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(f"the sampling rate must be from {MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz")
    if samples > min(MAX_SAMPLES, MAX_DURATION_S * rate_hz):
        raise InputError(
            f"the record is past the limit of {MAX_DURATION_S // 60} minutes or {MAX_SAMPLES:,} samples a lead. "
            "Cut it into parts"
        )
    return float(rate_hz)


def as_ecg(
    signal: ArrayLike,
    rate_hz: float | None,
    leads: Sequence[str] | None = None,
    units: str | Sequence[str | None] | None = None,
) -> Ecg:
    """An Ecg from [samples, leads] or [leads, samples]. No error quotes the input, so errors can be published.

    Without `leads`, 12 channels are LEADS and 8 are INDEPENDENT_LEADS. `units` is one unit or one for each
    channel; without it the values must be plausible as millivolts.
    """
    channels = _channels_first(signal, leads)
    rate_hz = check_length(channels.shape[1], rate_hz)
    rows = _rows_by_lead(leads if leads is not None else LEADS if len(channels) == 12 else INDEPENDENT_LEADS)
    scales = _scales(units, len(channels), list(rows.values()))

    signal_mv = np.zeros((len(LEADS), channels.shape[1]), np.float32)
    with np.errstate(over="ignore"):  # what overflows becomes a gap
        for (lead, row), scale in zip(rows.items(), scales, strict=True):
            signal_mv[LEADS.index(lead)] = channels[row] if scale == 1 else channels[row] * np.float64(scale)
    gap_samples = 0 if np.isfinite(signal_mv).all() else _fill_gaps(signal_mv, rate_hz)
    for lead, (of_i, of_ii) in _FROM_I_AND_II.items():
        if lead not in rows:
            signal_mv[LEADS.index(lead)] = of_i * signal_mv[0] + of_ii * signal_mv[1]

    spans_mv = np.ptp(signal_mv, axis=1).tolist()
    _check_amplitudes(spans_mv, stated=units is not None)
    if leads is None:
        _check_standard_order(signal_mv)
    flat = tuple(lead for lead, span in zip(LEADS, spans_mv, strict=True) if span < FLAT_BELOW_MV)
    return Ecg(signal_mv, rate_hz, flat, gap_samples)


def check_duration(ecg: Ecg, window_s: float) -> None:
    if ecg.duration_s < window_s * (1 - WINDOW_SLACK):
        raise InputError(f"the record is too short: it lasts {ecg.duration_s:.3g} s and the model reads {window_s:g} s")


def windows(ecg: Ecg, rate_hz: float, window_s: float) -> np.ndarray:
    """[windows, 12, samples] float32: the fewest evenly spaced windows that cover the record, at `rate_hz`."""
    length = round(rate_hz * window_s)
    check_duration(ecg, window_s)
    signal_mv = _resampled(ecg, rate_hz)
    if signal_mv.shape[1] < length:
        signal_mv = np.pad(signal_mv, ((0, 0), (0, length - signal_mv.shape[1])), mode="edge")
    count = math.ceil(signal_mv.shape[1] / length - WINDOW_SLACK)
    starts = np.linspace(0, signal_mv.shape[1] - length, count).round().astype(int)
    return np.stack([signal_mv[:, start : start + length] for start in starts])


def _resampled(ecg: Ecg, rate_hz: float) -> np.ndarray:
    ratio = Fraction(rate_hz / ecg.rate_hz).limit_denominator(2000)
    if ratio == 1:
        return ecg.signal_mv
    from scipy.signal import resample_poly

    # The filter's phases differ slightly in gain, which would turn an offset, or a flat lead, into ripple.
    offset_mv = ecg.signal_mv[:, :1]
    changed = resample_poly(ecg.signal_mv - offset_mv, ratio.numerator, ratio.denominator, axis=1, padtype="edge")
    return (changed + offset_mv).astype(np.float32, copy=False)


def _channels_first(signal: ArrayLike, leads: Sequence[str] | None) -> np.ndarray:
    try:
        values = np.asarray(signal)
        if values.dtype.kind == "O":
            values = values.astype(float)
    except (TypeError, ValueError):
        raise InputError("the signal is not a rectangular array of numbers") from None
    if values.dtype.kind not in "iuf":
        raise InputError("the signal is not an array of real numbers")
    if isinstance(signal, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(signal), np.nan, values)
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2:
        raise InputError(f"the signal has {values.ndim} dimensions. Give one ECG, as [samples, leads] or transposed")
    if values.shape[0] > values.shape[1]:
        values = values.T
    if values.shape[1] <= max(len(LEADS), len(leads) if leads is not None else 0):
        raise InputError("the record is too short: it has no more samples than leads")
    if leads is None and len(values) not in (8, 12):
        raise InputError(f"the signal has {len(values)} unnamed channels. Give 12 or 8, or name the leads")
    if leads is not None and len(values) != len(leads):
        raise InputError(f"the signal has {len(values)} channels and {len(leads)} lead names. Give one name for each")
    return values


def _rows_by_lead(labels: Sequence[str]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, label in enumerate(labels):
        if lead := lead_name(str(label)):
            if lead in rows:
                raise InputError(f"lead {lead} appears twice. Keep one")
            rows[lead] = row
    if missing := [lead for lead in INDEPENDENT_LEADS if lead not in rows]:
        raise InputError(f"leads are missing: {', '.join(missing)}. An ECG needs at least I, II and V1 to V6")
    return rows


def _scales(units: str | Sequence[str | None] | None, channels: int, rows: list[int]) -> list[float]:
    each = [units] * channels if units is None or isinstance(units, str) else list(units)
    if len(each) != channels:
        raise InputError(f"the signal has {channels} channels and {len(each)} units. Give one, or one for each")
    scales = [mv_per_unit(each[row] or "mV") for row in rows]
    if None in scales:
        raise InputError("a lead's unit is not one of V, mV, uV and nV")
    if any(not each[row] for row in rows) and set(scales) != {1.0}:
        raise InputError("some leads state a unit and others do not. State it for each")
    return [scale for scale in scales if scale]


def _fill_gaps(signal_mv: np.ndarray, rate_hz: float) -> int:
    missing = ~np.isfinite(signal_mv)
    for row in np.flatnonzero(missing.any(axis=1)):
        known, gaps = np.flatnonzero(~missing[row]), np.flatnonzero(missing[row])
        longest = np.diff(known, prepend=-1, append=missing.shape[1]).max() - 1
        if longest > MAX_GAP_S * rate_hz or len(gaps) > MAX_GAP_SHARE * missing.shape[1]:
            raise InputError(
                f"lead {LEADS[row]} has a gap of over {MAX_GAP_S} s or lacks over {MAX_GAP_SHARE:.0%} of its "
                "samples. Use an unbroken stretch"
            )
        signal_mv[row, gaps] = np.interp(gaps, known, signal_mv[row, known])
    return int(missing.sum())


def _check_amplitudes(spans_mv: list[float], stated: bool) -> None:
    moving = sorted(span for span in spans_mv if span > 0)
    if not moving:
        raise InputError("every lead is flat")
    typical_mv = moving[len(moving) // 2]
    if not PLAUSIBLE_MV[0] <= typical_mv <= PLAUSIBLE_MV[1]:
        size = "small" if typical_mv < PLAUSIBLE_MV[0] else "large"
        raise InputError(
            f"the amplitudes are too {size} for an ECG in the stated unit. Check the unit"
            if stated
            else f"no unit is stated and the amplitudes are too {size} for millivolts. Give the unit: V, mV or uV"
        )


def _check_standard_order(signal_mv: np.ndarray) -> None:
    """Unnamed limb leads betray their order, as each is a fixed sum of I and II."""
    moving = np.diff(signal_mv[:, :5000]).astype(float)
    weights = np.array(list(_FROM_I_AND_II.values()))

    def fits(rows: np.ndarray) -> bool:
        return bool(np.linalg.norm(rows[2:] - weights @ rows[:2]) < 0.1 * np.linalg.norm(rows))

    # Rows of I, II, III, aVR, aVL and aVF: aVF before aVL; independent leads first; chest leads first; Cabrera's.
    orders = ([0, 1, 2, 3, 5, 4], [0, 1, 8, 9, 10, 11], [6, 7, 8, 9, 10, 11], [1, 3, 5, 2, 0, 4])
    others = [moving[order] for order in orders]
    others[-1][3] *= -1  # Cabrera's order shows -aVR
    if not fits(moving[:6]) and any(map(fits, others)):
        raise InputError(f"the unnamed channels are not in the order {', '.join(LEADS)}. Reorder or name them")
