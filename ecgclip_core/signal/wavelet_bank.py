"""PyWavelets' continuous transform as a bank of short inverse FFTs.

A wavelet is narrow in frequency, so its output is fully described by a few bins of the signal's spectrum. Transforming
only those bins gives the same envelope at a lower rate, which is all that a 75-column tile needs.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import pywt
import torch
from scipy.fft import next_fast_len

from ecgclip_core.signal.representation import shrinking_weights, signed_log1p

# At PyWavelets' default of 12 the sampled wavelet is a staircase at large scales, and leaks QRS energy into them.
WAVELET_PRECISION = 18
NEGLIGIBLE = 1e-3  # of a wavelet's peak, in time and in frequency


@dataclass(frozen=True)
class Band:
    """Neighbouring scales that share transform lengths."""

    length: int  # of the forward transform
    bins: torch.Tensor  # [scales, M]: the part of the spectrum that each scale passes
    response: torch.Tensor  # [scales, M]
    shrink: torch.Tensor  # [M, columns]


def _kernels(wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, samples: int) -> np.ndarray:
    """[scales, 2 * samples - 1]: PyWavelets' response to an impulse, at every lag that a window can hold."""
    scales = pywt.frequency2scale(wavelet, np.array(frequencies_hz) / rate_hz)
    impulse = np.zeros(2 * samples - 1)
    impulse[samples - 1] = 1
    return pywt.cwt(impulse, scales, wavelet, method="fft", precision=WAVELET_PRECISION)[0]


@cache
def wavelet_bands(
    wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, samples: int, columns: int, device: torch.device
) -> tuple[Band, ...]:
    lags = np.arange(1 - samples, samples)
    lengths = [next_fast_len(round(samples * factor), real=True) for factor in (1.2, 2)]
    rows = []
    for kernel in _kernels(wavelet, frequencies_hz, rate_hz, samples):
        reach = np.abs(lags[np.abs(kernel) > NEGLIGIBLE * np.abs(kernel).max()]).max()
        length = next(n for n in lengths if n >= samples + reach)
        near = np.abs(lags) <= length - samples
        circular = np.zeros(length, complex)
        circular[lags[near]] = kernel[near]
        response = np.fft.fft(circular)
        peak = np.abs(response).argmax()
        passes = np.roll(np.abs(response) > 3 * NEGLIGIBLE * np.abs(response).max(), -peak)
        width = length if passes.all() else 2 * max(passes.argmin(), passes[::-1].argmin())
        # Taking the magnitude adds harmonics. This margin keeps their aliases out of what a tile can show.
        needed = 1.6 * width + 2.5 * columns * length / samples
        size = min(
            n for n in (length, *(base << shift for base in (2, 3) for shift in range(16))) if n >= min(needed, length)
        )
        bins = (peak + np.arange(size) - size // 2) % length
        rows.append((length, size, bins, response[bins] / length))

    bands = []
    for (length, size), group in groupby(rows, key=lambda row: row[:2]):
        _, _, passed, responses = zip(*group, strict=True)
        # The tile's filter, resampled to the rate at which this band's envelope comes out.
        shrink = np.fft.irfft(np.fft.rfft(shrinking_weights(samples, columns), length, axis=0), size, axis=0)
        bands.append(
            Band(
                length,
                torch.tensor(np.stack(passed), device=device),
                torch.tensor(np.stack(responses), dtype=torch.complex64, device=device),
                torch.tensor(shrink, dtype=torch.float32, device=device),
            )
        )
    return tuple(bands)


def log_scalogram(signal: torch.Tensor, bands: tuple[Band, ...]) -> torch.Tensor:
    """[..., T] to log1p of the transform's magnitude, [..., scales, columns]."""
    leads = signal.reshape(-1, signal.shape[-1])
    spectra = {length: torch.fft.fft(leads, length) for length in {band.length for band in bands}}
    tiles = []
    for band in bands:
        passed = spectra[band.length].gather(1, band.bins.view(1, -1).expand(len(leads), -1))
        envelope = torch.fft.ifft(passed.view(-1, *band.bins.shape).mul_(band.response), norm="forward")
        power = torch.view_as_real(envelope).square_()
        # Several times faster than abs() and log1p(), which guard against overflow and rounding that cannot matter here.
        tiles.append((power[..., 0] + power[..., 1]).sqrt_().add_(1).log_() @ band.shrink)
    return torch.cat(tiles, 1).unflatten(0, signal.shape[:-1])


@cache
def _real_responses(wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, samples: int) -> np.ndarray:
    centred = np.pad(_kernels(wavelet, frequencies_hz, rate_hz, samples).real, ((0, 0), (1, 0)))
    return np.fft.rfft(np.fft.ifftshift(centred, -1)).astype(np.complex64)


def signed_scalogram(
    signal: torch.Tensor, wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, columns: int
) -> torch.Tensor:
    """[..., T] to the transform's real part, [..., scales, columns]. Phase needs the full rate, so no band is cut short."""
    samples = signal.shape[-1]
    responses = torch.from_numpy(_real_responses(wavelet, frequencies_hz, rate_hz, samples)).to(signal.device)
    waves = torch.fft.irfft(torch.fft.rfft(signal, 2 * samples)[..., None, :] * responses)[..., :samples]
    return signed_log1p(waves) @ signal.new_tensor(shrinking_weights(samples, columns))
