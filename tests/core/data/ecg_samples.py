"""An ECG given by a formula, so that it can be sampled exactly at any rate, and a WFDB writer."""

import os
from pathlib import Path

import numpy as np
import pytest

from ecgclip_core.data.ecg import LEADS


def beats(rate_hz=100, seconds=10.0, seed=0):
    """[12, samples] millivolts, whose limb leads obey Einthoven's and Goldberger's relations."""
    rng = np.random.default_rng(seed)
    phase_s = (np.arange(round(rate_hz * seconds)) / rate_hz) % rng.uniform(0.8, 1.0)
    waves = np.stack([np.exp(-0.5 * ((phase_s - at) / width) ** 2) for at, width in ((0.25, 0.02), (0.5, 0.05))])
    i, ii, *chest = (rng.uniform(0.3, 1.5, (8, 2)) * rng.choice([-1, 1], (8, 2))) @ waves
    return np.stack([i, ii, ii - i, -(i + ii) / 2, i - ii / 2, ii - i / 2, *chest])


def write_wfdb(stem, signal_mv, rate_hz=100, fmt="16", leads=LEADS, comments=None):
    """Written by the wfdb library, in steps of 0.002 mV. Returns the header."""
    import wfdb

    count = len(leads)
    stem.parent.mkdir(parents=True, exist_ok=True)
    wfdb.write_signals(
        stem,
        signal_mv.T,
        fs=rate_hz,
        kind="physical",
        formats=fmt,
        channel_names=list(leads),
        units=["mV"] * count,
        adc_gain=[500.0] * count,
        baseline=[-7] * count,
        comments=comments,
    )
    return Path(f"{stem}.hea")


def real(relative):
    path = Path(os.environ.get("ECGCLIP_TEST_DATA", "")) / relative
    if "ECGCLIP_TEST_DATA" not in os.environ or not path.exists():
        pytest.skip(f"ECGCLIP_TEST_DATA does not hold {relative}")
    return path
