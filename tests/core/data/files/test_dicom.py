import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ecgclip_core.data.files.read import UnreadableError, read_ecg
from tests.core.data.ecg_samples import beats

pydicom = pytest.importorskip("pydicom")
LEAD_NUMBERS = (1, 2, 61, 62, 63, 64, 3, 4, 5, 6, 7, 8)


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def group(signal_mv, rows=range(12), code="2:{}", **fields):
    """At 500 Hz, in steps of 2.5 uV x 0.8."""
    rows = list(rows)
    channels = [
        item(
            ChannelSourceSequence=[item(CodeValue=code.format(LEAD_NUMBERS[row]))],
            ChannelSensitivity=2.5,
            ChannelSensitivityCorrectionFactor=0.8,
            ChannelSensitivityUnitsSequence=[item(CodeValue="uV")],
        )
        for row in rows
    ]
    return item(
        NumberOfWaveformChannels=len(rows),
        NumberOfWaveformSamples=signal_mv.shape[1],
        SamplingFrequency=500,
        ChannelDefinitionSequence=channels,
        WaveformBitsAllocated=16,
        WaveformSampleInterpretation="SS",
        WaveformData=np.nan_to_num(signal_mv[rows].T * 500, nan=-32768).round().astype("<i2").tobytes(),
        **fields,
    )


def save(path, *groups):
    dataset = item(SOPClassUID="1.2.840.10008.5.1.4.1.1.9.1.1", SOPInstanceUID="1.2.3", WaveformSequence=list(groups))
    dataset.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


@pytest.mark.parametrize("code", ["2:{}", "5.6.3-9-{}"])
def test_the_recording_is_chosen_over_median_beats_and_rhythm_strips(tmp_path, code):
    median, strip = group(beats(500, 1.2, seed=1)), group(beats(500, 30, seed=2), rows=[1])
    ecg = read_ecg(save(tmp_path / "a.dcm", median, strip, group(beats(500), reversed(range(12)), code)))
    assert ecg.rate_hz == 500
    assert_allclose(ecg.signal_mv, beats(500), atol=0.0011)


def test_padding_is_a_gap(tmp_path):
    signal = beats(500)
    signal[6, :7] = np.nan
    assert read_ecg(save(tmp_path / "a.dcm", group(signal, WaveformPaddingValue=b"\x00\x80"))).gap_samples == 7


def test_pydicoms_example_from_a_real_cart_is_read_in_millivolts():
    dataset = pydicom.examples.waveform
    assert_allclose(read_ecg(dataset.filename).signal_mv, dataset.waveform_array(0).T / 1000, atol=1e-6)


def test_files_without_one_whole_recording_are_refused(tmp_path):
    with pytest.raises(UnreadableError, match="holds no waveform"):
        read_ecg(save(tmp_path / "a.dcm"))
    with pytest.raises(UnreadableError, match="several equally long"):
        read_ecg(save(tmp_path / "a.dcm", group(beats(500)), group(beats(500, seed=1))))
    path = save(tmp_path / "a.dcm", group(beats(500)))
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(UnreadableError, match="cut short"):
        read_ecg(path)


def test_without_pydicom_the_message_says_what_to_install(tmp_path, monkeypatch):
    path = save(tmp_path / "a.dcm", group(beats(500)))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnreadableError, match=r"ecgclip\[dicom\]"):
        read_ecg(path)
