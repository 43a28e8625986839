"""Tiles the usual way, with wfdb, SciPy, PyWavelets and Pillow."""

from __future__ import annotations

import numpy as np
import pywt
from PIL import Image

from ecgclip_core.signal.cleaning import Signal, clean


def _tiles(magnitudes: np.ndarray) -> np.ndarray:
    """[12, F, T] to [12, F, 75] bytes."""
    rows = np.log1p(magnitudes, dtype=np.float32).reshape(-1, magnitudes.shape[-1])
    small = np.asarray(Image.fromarray(rows).resize((75, len(rows)), Image.Resampling.BILINEAR)).reshape(12, -1, 75)
    small = small - small.min((1, 2), keepdims=True)
    return np.rint(255 * small / np.maximum(small.max((1, 2), keepdims=True), 1e-6)).astype(np.uint8)


def scalogram(leads: np.ndarray, rate_hz: float, precision: int = 12) -> np.ndarray:
    """12 is PyWavelets' default precision, and its fastest usable one."""
    scales = rate_hz / np.geomspace(40, 0.5, 32)
    return _tiles(np.abs(pywt.cwt(leads, scales, "cmor1.5-1.0", method="fft", precision=precision)[0]).swapaxes(0, 1))


def spectrogram(leads: np.ndarray, rate_hz: float) -> np.ndarray:
    """[12, T], or a batch of them, which spares SciPy's loop over frames."""
    from scipy.signal import ShortTimeFFT, get_window

    stft = ShortTimeFFT(get_window("hann", round(0.64 * rate_hz)) * 100 / rate_hz, round(0.08 * rate_hz), rate_hz)
    kept = np.flatnonzero((stft.f >= 0.5) & (stft.f <= 40))[::-1]
    magnitudes = np.abs(stft.stft(leads, p0=0, p1=125)[..., kept, :])
    return _tiles(magnitudes) if leads.ndim == 2 else np.stack([_tiles(record) for record in magnitudes])


def from_file(file: str, kind: str = "scalogram") -> np.ndarray:
    import wfdb

    leads = clean(wfdb.read_record(file, layout="uniform").signals.values.T.astype(np.float32), Signal())
    return scalogram(leads, 100) if kind == "scalogram" else spectrogram(leads, 100)
