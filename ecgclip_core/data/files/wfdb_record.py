"""WFDB records. Plain 16-bit records are read directly, which is much faster; the wfdb library reads the rest."""

from __future__ import annotations

import os
import re
import warnings
from itertools import groupby
from pathlib import Path

import numpy as np

from ecgclip_core.data.ecg import check_length, lead_name
from ecgclip_core.data.files.recording import Recording, checked_size
from ecgclip_core.errors import InputError

SIGNAL_SUFFIXES = (".dat", ".mat")
MAX_HEADER_MB = 1
_MISSING = -32768  # format 16's mark for a sample that was not recorded
_NUMBER = r"\d+(?:\.\d*)?"
_RECORD_LINE = re.compile(
    rf"\S+?(?P<segments>/\d{{1,18}})?\s+(?P<signals>\d{{1,18}})"
    rf"(?:\s+(?P<rate>{_NUMBER})(?:/\S+)?(?:\s+(?P<samples>\d{{1,18}})(?:\s.*)?)?)?"
)
_PLAIN_SIGNAL_LINE = re.compile(
    rf"(?P<file>[\w.-]+) 16(?:x1)?(?:\+(?P<offset>\d{{1,18}}))? (?P<gain>{_NUMBER})(?:\((?P<baseline>-?\d{{1,18}})\))?"
    r"(?:/(?P<unit>\S+))? \d+ (?P<zero>-?\d{1,18}) -?\d+ (?P<checksum>-?\d{1,18}) 0 (?P<lead>.+)"
)
_ZERO_GAIN = re.compile(r"\S+\s+\S+\s+0(\.0*)?[(/\s]")
_TRUNCATED = "the signal file is shorter than its header says. Copy or fetch the record again"


def header_path(path: str | Path) -> Path:
    """The header of a record that is named by its header, by its signal file or without a suffix."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == ".hea":
        return Path(path)
    return Path(f"{stem if suffix.lower() in SIGNAL_SUFFIXES else path}.hea")


def wfdb_comments(path: str | Path) -> list[str]:
    """The header's comment lines, without the "#"."""
    return [line.lstrip("#").strip() for line in _lines(header_path(path)) if line.startswith("#")]


def wfdb_files(path: str | Path) -> list[Path]:
    """The header and the files that it names, whether or not they exist."""
    header = header_path(path)
    try:
        first, *rest = _fields(header)
    except (OSError, InputError):
        return [header]
    names = dict.fromkeys(line.split()[0] for line in rest)
    files = [header.parent / name for name in names if name != "~"]
    if "/" in first.split()[0]:  # the lines name segments, each a record of its own
        files = [header_path(file) for file in files]
        files += [header.parent / name for file in files for name in _segment_file_names(file)]
    return list(dict.fromkeys([header, *files]))


def read_wfdb(path: str | Path) -> Recording:
    header = header_path(path)
    try:
        first, *rest = _fields(header)
    except FileNotFoundError:
        raise InputError("there is no such WFDB header (.hea)") from None
    record = _RECORD_LINE.fullmatch(first)
    if not record or not rest or (not record["segments"] and int(record["signals"]) != len(rest)):
        raise InputError("the WFDB header is malformed: its first line does not describe the lines below it")
    if not record["rate"]:  # WFDB would assume 250 Hz
        raise InputError("the WFDB header states no sampling rate. Add it to the first line")
    if any(re.match(r"\S*[/\\]", line) for line in rest):
        raise InputError("the WFDB header names a file in another folder. Keep a record's files together")
    samples = int(record["samples"] or 0)
    rate_hz = check_length(samples, float(record["rate"]))
    plain = [match for line in rest if (match := _PLAIN_SIGNAL_LINE.fullmatch(line)) and float(match["gain"])]
    try:
        if samples and len(plain) == len(rest):
            return _read_plain(header, plain, samples, rate_hz)
        if any(_ZERO_GAIN.match(line) and lead_name(line.split()[-1]) for line in rest):  # WFDB would assume 200
            raise InputError("a lead is uncalibrated: its gain in the WFDB header is 0. State the gain")
        return _read_with_library(header)
    except FileNotFoundError:
        raise InputError("a signal file that the WFDB header names is missing") from None


def _lines(header: Path) -> list[str]:
    checked_size(header, MAX_HEADER_MB)
    text = header.read_bytes().decode("utf-8-sig", "replace").replace("\0", "")  # no file name can hold a NUL
    return [line.strip() for line in text.splitlines()]


def _fields(header: Path) -> list[str]:
    return [line for line in _lines(header) if line and not line.startswith("#")] or ["?"]


def _segment_file_names(header: Path) -> list[str]:
    try:
        return [name for line in _fields(header)[1:] if (name := line.split()[0]) != "~"]
    except (OSError, InputError):
        return []


def _read_plain(header: Path, signals: list[re.Match[str]], samples: int, rate_hz: float) -> Recording:
    blocks = []
    for name, group in groupby(signals, key=lambda signal: signal["file"]):
        in_file = list(group)
        file = os.path.join(os.path.dirname(header), name)
        offset, count = int(in_file[0]["offset"] or 0), samples * len(in_file)
        if checked_size(file) < offset + 2 * count:
            raise InputError(_TRUNCATED)
        blocks.append(np.fromfile(file, "<i2", count, offset=offset).reshape(samples, -1).T)
    digital = np.ascontiguousarray(np.concatenate(blocks))

    # Writers that do not compute a checksum put 0.
    totals = digital.sum(axis=1, dtype=np.int16).tolist()
    stated = (int(signal["checksum"]) for signal in signals)
    if any(checksum and (checksum - total) % 65536 for checksum, total in zip(stated, totals, strict=True)):
        raise InputError(
            "the samples do not match the WFDB header's checksums. Copy or fetch the record again or, "
            "if it was edited on purpose, set the checksums to 0"
        )

    physical = digital.astype(np.float32)
    physical -= np.array([[int(signal["baseline"] or signal["zero"])] for signal in signals], np.float32)
    physical /= np.array([[float(signal["gain"])] for signal in signals], np.float32)
    if digital.min() == _MISSING:
        physical[digital == _MISSING] = np.nan
    return Recording(physical, rate_hz, [s["lead"] for s in signals], [s["unit"] or "mV" for s in signals])


def _read_with_library(header: Path) -> Recording:
    import wfdb

    for file in wfdb_files(header):
        checked_size(file)
    try:
        # An absolute path, because the library would fetch one that looks like an address.
        with warnings.catch_warnings(action="ignore"):  # of odd dates, and they quote the header
            record = wfdb.read_record(header.absolute(), layout="uniform")
    except OSError:
        raise
    except Exception as error:  # the library's errors have no common type, and quote the file
        raise InputError("the WFDB record is malformed, or its signal file is cut short") from error
    signals = record.metadata.signals
    return Recording(
        record.signals.values, record.metadata.fs, [s.name or "" for s in signals], [s.units or "mV" for s in signals]
    )
