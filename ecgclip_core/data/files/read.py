"""Find ECG files and read them. Training, `predict` and `data check` all read through here."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ecgclip_core.data.ecg import Ecg, as_ecg, lead_name, mv_per_unit
from ecgclip_core.data.files.dicom import read_dicom
from ecgclip_core.data.files.npy import read_npy
from ecgclip_core.data.files.recording import Recording
from ecgclip_core.data.files.spreadsheet import read_spreadsheet
from ecgclip_core.data.files.wfdb_record import SIGNAL_SUFFIXES, header_path, read_wfdb, wfdb_files
from ecgclip_core.errors import InputError

_READERS: dict[str, Callable[[Path], Recording]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), read_spreadsheet),
    ".npy": read_npy,
    ".dcm": read_dicom,
}


class UnreadableError(InputError):
    """`cause` holds no name, id or content of the file, so it can be counted and shown for a private cohort."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def read_ecg(path: str | Path, rate_hz: float | None = None, units: str | None = None) -> Ecg:
    """`rate_hz` and `units` are for a file that does not state them. It is an error to contradict the file."""
    try:
        recording = _reader(path)(Path(path))
        return as_ecg(recording.signal, _rate(recording, rate_hz), recording.leads, _units(recording, units))
    except InputError as error:
        raise UnreadableError(path, str(error)) from error
    except OSError as error:
        raise UnreadableError(path, f"the file cannot be read: {error.strerror or 'input error'}") from error


def record_files(path: str | Path) -> list[Path]:
    """The files that hold the record, whether or not they exist."""
    return [Path(path)] if _suffix(path) in _READERS else wfdb_files(path)


def find_ecgs(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Each record once: files as given, a WFDB record by its header, and folders searched in order of name."""
    given = [Path(path) for path in paths]
    seen: set[Path] = set()  # the files given and the folders entered, so memory does not grow with a folder's files
    for path in given:
        if os.path.isdir(path):
            yield from _search(path, seen)
            continue
        if _suffix(path) not in _READERS and os.path.isfile(header_path(path)):
            path = header_path(path)
        folder = Path(os.path.realpath(path.parent))
        if folder / path.name not in seen and not (folder in seen and _is_record(path) and os.path.exists(path)):
            seen.add(folder / path.name)
            yield path


def _search(folder: Path, seen: set[Path]) -> Iterator[Path]:
    real = Path(os.path.realpath(folder))
    if real in seen:
        return
    seen.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UnreadableError(folder, f"the folder cannot be read: {error.strerror}") from error
    for name in names:
        path = folder / name
        if not name.startswith(".") and os.path.isdir(path):
            yield from _search(path, seen)
        elif _is_record(path) and real / name not in seen:
            yield path


def _is_record(path: Path) -> bool:
    # In a folder, a .txt is far more often a licence or a list of checksums than an ECG.
    return not path.name.startswith(".") and _suffix(path) in {".hea", *_READERS} - {".txt"}


def _suffix(path: str | Path) -> str:
    return os.path.splitext(path)[1].lower()


def _reader(path: str | Path) -> Callable[[Path], Recording]:
    suffix = _suffix(path)
    if suffix in _READERS:
        return _READERS[suffix]
    if suffix in (".hea", *SIGNAL_SUFFIXES) or os.path.exists(header_path(path)):
        return read_wfdb
    if not os.path.exists(path):
        raise InputError("there is no such file")
    raise InputError(f"the kind of file is not known. Give a WFDB record (.hea) or one of {', '.join(_READERS)}")


def _rate(recording: Recording, given_hz: float | None) -> float | None:
    if recording.rate_hz is None:
        return given_hz
    if given_hz is not None and not math.isclose(given_hz, recording.rate_hz, rel_tol=1e-3):
        raise InputError(f"the file states a rate of {recording.rate_hz:g} Hz, not the {given_hz:g} Hz given")
    return recording.rate_hz


def _units(recording: Recording, given: str | None) -> str | Sequence[str | None] | None:
    if recording.units is None or not any(recording.units):
        return given
    if given is None:
        return recording.units
    leads = recording.leads
    stated = [unit for at, unit in enumerate(recording.units) if unit and (leads is None or lead_name(leads[at]))]
    if any(mv_per_unit(unit) != mv_per_unit(given) for unit in stated):
        raise InputError("the file states a unit other than the one given")
    return given
