import numpy as np
import pytest
import pywt
import torch
from PIL import Image
from scipy.signal import ShortTimeFFT, get_window

from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.signal.cleaning import Signal, clean
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.spectrogram import Spectrogram


def tile(magnitude):
    small = np.asarray(Image.fromarray(np.log1p(magnitude).astype("f")).resize((75, len(magnitude)), Image.BILINEAR))
    return (small - small.min()) / np.ptp(small)


def record(folder, rate_hz, number=1):
    name = f"records{rate_hz}/00000/{number:05}_{'lr' if rate_hz == 100 else 'hr'}"
    return read_ecg(folder / "ptb-xl" / name).signal_mv[None]


def first_record(folder, rate_hz):
    return record(folder, rate_hz, int(min((folder / "ptb-xl/records100/00000").glob("*.hea")).name[:5]))


def tone(hz, rate_hz):
    return np.tile(np.sin(2 * np.pi * hz * np.arange(10 * rate_hz) / rate_hz), (1, 12, 1)).astype("f")


def scalogram_error(signal_mv, rate_hz):
    signal = Signal(rate_hz=rate_hz)
    scales = rate_hz / np.geomspace(40, 0.5, 32)
    leads = clean(signal_mv, signal)[0].astype(float)
    magnitudes = np.abs(pywt.cwt(leads, scales, "cmor1.5-1.0", method="fft", precision=18)[0]).swapaxes(0, 1)
    return np.abs(stored_inputs(signal_mv, signal, Scalogram())[0] / 255 - [tile(lead) for lead in magnitudes]).max()


@pytest.mark.parametrize("rate_hz", [100, 500])
def test_the_scalogram_is_pywavelets_to_one_percent(generated, rate_hz):
    assert scalogram_error(first_record(generated, rate_hz), rate_hz) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("rate_hz", [100, 500])
def test_so_it_is_on_real_records(real_ecgs, rate_hz):
    assert max(scalogram_error(record(real_ecgs, rate_hz, number), rate_hz) for number in range(100, 110)) < 0.01


@pytest.mark.parametrize(("rate_hz", "window_s"), [(100, 0.64), (100, 1.28), (500, 0.64), (100, 0.33)])
def test_the_spectrogram_is_scipys_to_one_percent(generated, rate_hz, window_s):
    signal, signal_mv = Signal(rate_hz=rate_hz), first_record(generated, rate_hz)
    stft = ShortTimeFFT(get_window("hann", round(window_s * rate_hz)), round(0.08 * rate_hz), rate_hz)
    magnitudes = np.abs(stft.stft(clean(signal_mv, signal)[0], p0=0, p1=125))[:, (stft.f >= 0.5) & (stft.f <= 40)]
    expected = [tile(lead[::-1] * 100 / rate_hz) for lead in magnitudes]
    assert np.abs(stored_inputs(signal_mv, signal, Spectrogram(window_s=window_s))[0] / 255 - expected).max() < 0.01


@pytest.mark.parametrize(
    ("representation", "row_hz"),
    [(Scalogram(), np.geomspace(40, 0.5, 32)), (Spectrogram(), np.arange(25, 0, -1) / 0.64)],
)
def test_a_10_hz_tone_lands_in_the_same_row_at_100_and_500_hz(representation, row_hz):
    rows = [stored_inputs(tone(10, hz), Signal(rate_hz=hz), representation)[0, 0].mean(1).argmax() for hz in (100, 500)]
    assert rows[0] == rows[1]
    assert row_hz[rows[0]] == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("rate_hz", [100, 500])
@pytest.mark.parametrize(("hz", "least", "most"), [(0.05, 0, 0.01), (10, 0.99, 1.01), (40, 0.97, 1.01), (50, 0, 0.01)])
def test_cleaning_removes_drift_and_mains_and_keeps_the_rest(rate_hz, hz, least, most):
    wave = np.cos(2 * np.pi * hz * np.arange(10 * rate_hz) / rate_hz)
    middle = clean(wave, Signal(rate_hz=rate_hz, standardise=False))[3 * rate_hz : 7 * rate_hz]
    assert least <= np.abs(middle).max() <= most


def test_a_flat_lead_gives_a_blank_tile_in_its_place_of_the_montage():
    signal_mv = tone(10, 100)
    signal_mv[0, 5] = 0.3
    montage = Scalogram().decode(torch.from_numpy(stored_inputs(signal_mv, Signal(), Scalogram())))[0, 0]
    peaks = montage.reshape(4, 32, 3, 75).amax((1, 3))
    assert peaks.flatten().tolist() == [1] * 5 + [0] + [1] * 6


def test_a_band_above_nyquist_is_refused():
    with pytest.raises(InputError, match="does not fit in a 100 Hz signal"):
        Scalogram(high_hz=80).check(Signal())


def test_a_signed_scalogram_is_the_real_part_of_pywavelets(generated):
    leads = clean(first_record(generated, 100), Signal())
    scalogram = Scalogram(scales=6, low_hz=1.5, high_hz=30, columns=1000, signed=True)
    real = pywt.cwt(leads[0].astype(float), 100 / np.geomspace(30, 1.5, 6), "cmor1.5-1.0", method="fft", precision=18)[
        0
    ].real
    expected = np.sign(real) * np.log1p(np.abs(real))
    np.testing.assert_allclose(scalogram.maps(torch.from_numpy(leads), 100)[0], expected.swapaxes(0, 1), atol=1e-3)


@pytest.mark.parametrize("kind", [Scalogram, Spectrogram])
def test_amplitude_and_polarity_survive_only_when_asked_for(generated, kind):
    signal_mv, signal = first_record(generated, 100), Signal(standardise=False)

    def change(factor, **settings):
        before, after = (
            stored_inputs(x, signal, kind(columns=400, **settings)).astype(int) for x in (signal_mv, factor * signal_mv)
        )
        return np.abs(after - before).mean(), after.mean() - before.mean()

    assert change(-1, keep_amplitude=True)[0] == 0
    assert change(-1, keep_amplitude=True, signed=True)[0] > 10
    assert change(2, keep_amplitude=True)[1] > 10 > abs(change(2)[1])
