import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ecgclip_core.data.ecg import LEADS, Ecg, as_ecg, windows
from ecgclip_core.errors import InputError
from tests.core.data.ecg_samples import beats

PER_MV = {"mV": 1, "mv": 1, "uV": 1e3, "\N{MICRO SIGN}V": 1e3, "\N{GREEK SMALL LETTER MU}V": 1e3, "V": 1e-3}


@pytest.mark.parametrize("seed", range(40))
def test_order_case_extra_leads_units_and_layout_change_nothing(seed):
    rng = np.random.default_rng(seed)
    truth = beats(seed=seed)
    kept = [row for row in range(12) if not 2 <= row < 6 or (seed % 3 and rng.random() < 0.7)]
    spellings = [str.upper, str.lower, "Lead {}".format, " {} ".format]
    channels = []
    for row in kept:
        unit = rng.choice(list(PER_MV))
        channels.append((spellings[rng.integers(4)](LEADS[row]), unit, truth[row] * PER_MV[unit]))
    channels += [(name, "mmHg", np.full(1000, np.nan)) for name in ["vx", "V4R", "-aVR"][: rng.integers(4)]]
    leads, units, values = zip(*(channels[i] for i in rng.permutation(len(channels))), strict=True)
    layout = [np.array, np.transpose, lambda rows: np.transpose(rows).tolist()][rng.integers(3)]

    ecg = as_ecg(layout(values), 100, leads, units)

    assert ecg.signal_mv.dtype == np.float32
    assert_allclose(ecg.signal_mv, truth, atol=1e-6)
    assert (ecg.flat_leads, ecg.gap_samples) == ((), 0)


@pytest.mark.parametrize("rate_hz", [100, 128, 250, 257, 360, 499.7, 500, 1000, 2000])
@pytest.mark.parametrize("target_hz", [100, 500])
def test_any_rate_gives_the_signal_sampled_at_the_target(rate_hz, target_hz):
    cut = windows(as_ecg(beats(rate_hz) + 3, rate_hz), target_hz, 10)
    assert cut.dtype == np.float32
    assert_allclose(cut, beats(target_hz)[None] + 3, atol=0.02)


def test_a_tone_above_the_new_nyquist_rate_does_not_alias():
    tone = np.sin(2 * np.pi * 90 * np.arange(5000) / 500)
    cut = windows(as_ecg(np.tile(tone, (8, 1)), 500), 100, 10)
    assert np.abs(cut[..., 20:-20]).max() < 0.01


@pytest.mark.parametrize(("samples", "count"), [(1000, 1), (1011, 2), (2000, 2), (4771, 5)])
def test_windows_are_untouched_stretches_that_cover_the_record(samples, count):
    ramp = np.tile(np.arange(samples, dtype=np.float32), (12, 1))
    cut = windows(Ecg(ramp, 100), 100, 10)
    assert cut.shape == (count, 12, 1000)
    assert (np.diff(cut) == 1).all()
    assert set(cut[:, 0].ravel()) == set(range(samples))


def test_a_few_samples_short_is_padded_and_more_is_refused():
    assert_allclose(windows(as_ecg(beats()[:, :995], 100), 100, 10)[0, :, :995], beats()[:, :995], atol=1e-6)
    with pytest.raises(InputError, match=r"too short: it lasts 9\.8 s"):
        windows(as_ecg(beats()[:, :980], 100), 100, 10)


def test_a_flat_lead_is_named_and_stays_flat_when_resampled():
    signal = beats(257)
    signal[8] = 2.5
    ecg = as_ecg(signal, 257)
    assert ecg.flat_leads == ("V3",)
    assert_array_equal(windows(ecg, 500, 10)[0, 8], 2.5)


@pytest.mark.parametrize("masked", [False, True])
def test_short_gaps_are_interpolated_and_counted_without_changing_the_input(masked):
    signal = beats()
    hidden = np.zeros(signal.shape, bool)
    hidden[7, 24:27] = hidden[0, 0] = True
    given = np.ma.array(signal, mask=hidden) if masked else np.where(hidden, np.nan, signal).astype(np.float32)
    ecg = as_ecg(given, 100)
    assert ecg.gap_samples == 4
    assert_allclose(ecg.signal_mv[7, 23:28], np.linspace(signal[7, 23], signal[7, 27], 5), atol=1e-6)
    assert masked or np.isnan(given).sum() == 4


def without(samples):
    signal = beats()
    signal[6, samples] = np.nan
    return signal


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rate_hz": None}, "rate is not stated"),
        ({"rate_hz": 99}, "from 100 to"),
        ({"rate_hz": float("nan")}, "from 100 to"),
        ({"signal": beats() * 1000}, "no unit is stated and the amplitudes are too large"),
        ({"signal": beats() / 1000}, "no unit is stated and the amplitudes are too small"),
        ({"units": "uV"}, "too small for an ECG in the stated unit"),
        ({"units": "cm"}, "not one of V, mV"),
        ({"units": ["uV"] + [None] * 11}, "some leads state a unit"),
        ({"units": ["mV"] * 3}, "3 units"),
        ({"leads": (*LEADS[:11], "V7")}, "missing: V6"),
        ({"leads": (*LEADS[:11], "v5")}, "V5 appears twice"),
        ({"leads": LEADS[:8]}, "8 lead names"),
        ({"signal": beats()[:9]}, "9 unnamed channels"),
        ({"signal": beats()[:, :8]}, "too short"),
        ({"signal": beats()[0]}, "1 dimensions"),
        ({"signal": [[1, 2], [3]]}, "not a rectangular array"),
        ({"signal": beats().astype(complex)}, "real numbers"),
        ({"signal": np.ones((12, 1000))}, "every lead is flat"),
        ({"signal": without(slice(100, 111))}, "V1 has a gap"),
        ({"signal": without(slice(None, None, 2))}, "V1 has a gap"),
        ({"signal": without(slice(None))}, "V1 has a gap"),
        ({"signal": np.broadcast_to(0.0, (12, 360_001))}, "past the limit"),
        ({"signal": beats()[[0, 1, 2, 3, 5, 4, *range(6, 12)]]}, "not in the order"),
        ({"signal": beats()[[0, 1, *range(6, 12), 2, 3, 4, 5]]}, "not in the order"),
        ({"signal": beats()[[*range(6, 12), *range(6)]]}, "not in the order"),
        ({"signal": (beats() * np.c_[[1, 1, 1, -1, *[1] * 8]])[[4, 0, 3, 1, 5, 2, *range(6, 12)]]}, "not in the order"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        as_ecg(**{"signal": beats(), "rate_hz": 100} | change)
