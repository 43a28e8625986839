"""DICOM waveforms, read by pydicom."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.data.ecg import LEADS, check_length
from ecgclip_core.data.files.recording import Recording, checked_size
from ecgclip_core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

# SCP-ECG's lead numbers. DICOM writes them as "5.6.3-9-61" (scheme SCPECG) or as "2:61" (scheme MDC).
_LEAD_BY_NUMBER = dict(zip((1, 2, 61, 62, 63, 64, 3, 4, 5, 6, 7, 8), LEADS, strict=True))
_LEAD_CODE = re.compile(r"(?:5\.6\.3-9-|2:)(\d+)")


def read_dicom(path: Path) -> Recording:
    try:
        import pydicom
    except ImportError:
        raise InputError("reading DICOM needs pydicom. Install it: pip install 'ecgclip[dicom]'") from None
    checked_size(path)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # warnings quote the patient's fields
        try:
            return _rhythm(pydicom.dcmread(file))
        except InputError:
            raise
        except Exception as error:  # pydicom's errors have no common type
            raise InputError("the DICOM file is malformed or cut short") from error


def _rhythm(dataset: Dataset) -> Recording:
    from pydicom.waveforms import multiplex_array

    groups = dataset.get("WaveformSequence")
    if not groups:
        raise InputError("the DICOM file holds no waveform. A picture or PDF of an ECG cannot be read")
    # Beside the recording, a file may hold median beats and single-lead rhythm strips.
    ranks = [
        (group.NumberOfWaveformChannels >= 8, group.NumberOfWaveformSamples / float(group.SamplingFrequency))
        for group in groups
    ]
    longest = [index for index, rank in enumerate(ranks) if rank == max(ranks)]
    chosen = [index for index in longest if groups[index].get("WaveformOriginality") == "ORIGINAL"] or longest
    if len(chosen) > 1:
        raise InputError("the DICOM file holds several equally long waveforms. Export one simultaneous 12-lead ECG")
    group = groups[chosen[0]]
    rate_hz = check_length(group.NumberOfWaveformSamples, float(group.SamplingFrequency))
    if group.WaveformSampleInterpretation in ("MB", "AB"):
        raise InputError("the DICOM waveform is companded like audio. Export it with linear samples")

    signal = multiplex_array(dataset, chosen[0], as_raw=False)
    padding = group.get("WaveformPaddingValue") or b""
    if any(padding):  # a padding of 0 cannot be told from a sample of 0
        raw = multiplex_array(dataset, chosen[0], as_raw=True)
        signal[raw == np.frombuffer(padding, raw.dtype)[0]] = np.nan
    channels = group.ChannelDefinitionSequence
    return Recording(signal, rate_hz, [_lead(channel) for channel in channels], [_unit(c) for c in channels])


def _lead(channel: Dataset) -> str:
    for source in channel.get("ChannelSourceSequence") or ():
        if code := _LEAD_CODE.fullmatch(source.get("CodeValue", "")):
            return _LEAD_BY_NUMBER.get(int(code[1]), "")
        return str(channel.get("ChannelLabel") or source.get("CodeMeaning", ""))
    return str(channel.get("ChannelLabel", ""))


def _unit(channel: Dataset) -> str | None:
    units = channel.get("ChannelSensitivityUnitsSequence")
    return str(units[0].CodeValue) if units else None
