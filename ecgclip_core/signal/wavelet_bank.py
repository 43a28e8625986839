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
COLUMNS_PER_BLOCK = 16
NEGLIGIBLE = 1e-3  # of a wavelet's peak, in time and in frequency


@dataclass(frozen=True)
class Band:
    """Neighbouring scales that share transform lengths."""

    length: int  # of the forward transform
    bins: torch.Tensor  # [scales, M]: the part of the spectrum that each scale passes
    response: torch.Tensor  # [scales, M]
    inside: int  # the envelope's samples that fall in the window; the rest are padding
    shrink: tuple[
        tuple[slice, torch.Tensor], ...
    ]  # for each run of columns, the samples that it uses and their weights


def _kernels(wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, samples: int) -> np.ndarray:
    """[scales, 2 * samples - 1]: PyWavelets' response to an impulse, at every lag that a window can hold."""
    scales = pywt.frequency2scale(wavelet, np.array(frequencies_hz) / rate_hz)
    impulse = np.zeros(2 * samples - 1)
    impulse[samples - 1] = 1
    return pywt.cwt(impulse, scales, wavelet, method="fft", precision=WAVELET_PRECISION)[0]


def _envelope_weights(samples: int, columns: int, step: float) -> np.ndarray:
    """[M, columns]: the tile's filter, for an envelope that has a value every `step` samples."""
    nearest, offset = np.divmod(np.arange(samples) / step, 1)
    first = np.maximum(nearest.astype(int) - 1, 0)
    at = nearest + offset - first
    fine, weights = shrinking_weights(samples, columns), np.zeros((first[-1] + 4, columns))
    for point in range(4):  # cubic interpolation through the four nearest values
        share = np.prod([(at - other) / (point - other) for other in range(4) if other != point], axis=0)
        np.add.at(weights, first + point, share[:, None] * fine)
    return weights


@cache
def wavelet_bands(
    wavelet: str, frequencies_hz: tuple[float, ...], rate_hz: float, samples: int, columns: int, device: torch.device
) -> tuple[Band, ...]:
    lags = np.arange(1 - samples, samples)
    lengths = [next_fast_len(round(samples * factor), real=True) for factor in (1.28, 2.048)]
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
        # Taking the magnitude adds harmonics. These margins keep their aliases out of what a tile can show.
        needed = min(1.5 * width + 2.8 * columns * length / samples, 7 * width + 0.8 * columns * length / samples)
        size = min(
            n
            for n in (length, *(base << shift for base in (4, 5, 6) for shift in range(16)))
            if n >= min(needed, length)
        )
        bins = (peak + np.arange(size) - size // 2) % length
        rows.append((length, size, bins, response[bins] / length))

    bands = []
    for (length, size), group in groupby(rows, key=lambda row: row[:2]):
        _, _, passed, responses = zip(*group, strict=True)
        weights = _envelope_weights(samples, columns, length / size)
        # Most weights are zero, so a few narrow products cost less than one wide one.
        blocks = [
            (block, np.flatnonzero(block.any(1)))
            for block in np.array_split(weights, -(-columns // COLUMNS_PER_BLOCK), 1)
        ]
        shrink = [(slice(used[0], used[-1] + 1), block[used[0] : used[-1] + 1]) for block, used in blocks]
        bands.append(
            Band(
                length,
                torch.tensor(np.stack(passed), device=device),
                torch.tensor(np.stack(responses), dtype=torch.complex64, device=device),
                len(weights),
                tuple((used, torch.tensor(block, dtype=torch.float32, device=device)) for used, block in shrink),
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
        real, imaginary = torch.view_as_real(envelope)[:, :, : band.inside].unbind(-1)
        # Several times faster than abs() and log1p(), which guard against overflow and rounding that cannot matter here.
        logs = (real * real).addcmul_(imaginary, imaginary).sqrt_().add_(1).log_().flatten(0, 1)
        tiles.append(
            torch.cat([logs[:, used] @ weights for used, weights in band.shrink], 1).unflatten(0, (len(leads), -1))
        )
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
