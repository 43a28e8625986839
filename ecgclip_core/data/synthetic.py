"""Generate small cohorts in PTB-XL's and Chapman-Shaoxing's layouts, so that a demo runs the real readers."""

from __future__ import annotations

import csv
import io
import itertools
import json
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecgclip_core.data.cohort import SUPERCLASSES
from ecgclip_core.data.ecg import LEADS
from ecgclip_core.data.listing import SYNTHETIC_MARKER
from ecgclip_core.data.sources.ptb_xl import split_of_fold
from ecgclip_core.data.synthetic_ecg import FINDINGS, RATE_HZ, Finding, draw_ecg
from ecgclip_core.errors import InputError

RECORDS_RANGE = (10, 100_000)
EXTERNAL_RECORDS_RANGE = (1, 10_000)
_AGE_BANDS = ((18, 51), (51, 66), (66, 90))
_PHRASES = {"MI": "myocardial infarction", "STTC": "st/t change", "CD": "conduction disturbance", "HYP": "hypertrophy"}
_SNOMED = {"MI": "164865005", "STTC": "164934002", "CD": "59118001", "HYP": "55827005"}

Files = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class _Case:
    patient: int
    age: int
    female: bool
    findings: tuple[Finding, ...]
    beats_per_min: float

    @property
    def rhythm(self) -> tuple[str, str]:
        """Its name and its SNOMED CT code."""
        return ("sinus bradycardia", "426177001") if self.beats_per_min < 60 else ("sinus rhythm", "426783006")


def generate(folder: Path, *, records: int = 600, external_records: int = 150, seed: int = 0) -> None:
    """Writes `folder`/ptb-xl and `folder`/ecg-arrhythmia. From 240 records, folds 9 and 10 hold every subclass."""
    for what, count, (least, most) in [
        ("records", records, RECORDS_RANGE),
        ("external records", external_records, EXTERNAL_RECORDS_RANGE),
    ]:
        if not least <= count <= most:
            raise InputError(f"The number of {what} to generate must be from {least} to {most:,}, not {count:,}.")
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    cohorts = {
        Path(folder, "ptb-xl"): _ptb_xl(records, np.random.default_rng([seed, 0])),
        Path(folder, "ecg-arrhythmia"): _chapman(external_records, np.random.default_rng([seed, 1])),
    }
    try:
        for top in cohorts:
            if top.exists() and any(top.iterdir()) and not (top / SYNTHETIC_MARKER).exists():
                raise InputError(f"{top} holds data that was not generated, and is left alone. Name another folder.")
        for top, files in cohorts.items():
            _write(top, files)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Name another folder.") from None


def _write(top: Path, files: Files) -> None:
    """Files that are already right are not touched, so a study that is reading them is not disturbed."""
    stale = {path for pattern in ("WFDBRecords/*/*/JS*", "records[15]00/*/*_[lh]r.*") for path in top.glob(pattern)}
    for name, content in files:
        path = top / name
        stale.discard(path)
        if not (path.exists() and path.read_bytes() == content):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    for path in stale:
        path.unlink()


def _cases(count: int, rng: np.random.Generator) -> list[_Case]:
    """Patients take turns through the superclasses, sexes and age bands: any 30 in a row hold every combination."""
    cases: list[_Case] = []
    for patient in range(count):
        kin = [finding for finding in FINDINGS if finding.superclass == SUPERCLASSES[patient % 5]]
        findings = [kin[patient // 5 % len(kin)]]
        other = FINDINGS[rng.integers(1, len(FINDINGS))]
        if patient % 5 and other not in kin and rng.random() < 0.3:
            findings.append(other)
        if patient % 53 == 52:
            findings = []
        age = int(rng.integers(*_AGE_BANDS[patient % 3]))
        cases.append(_Case(patient, age, patient % 2 == 1, tuple(findings), rng.uniform(54, 90)))
        if patient % 7 == 0:
            cases.append(replace(cases[-1], beats_per_min=rng.uniform(54, 90)))
    return cases[:count]


def _report(case: _Case, rng: np.random.Generator) -> str:
    sentences = [case.rhythm[0]]
    for finding in case.findings:
        if finding.abbreviation and rng.random() < 0.4:
            sentences.append(finding.abbreviation)
        else:
            sentences.append(": ".join(filter(None, [_PHRASES.get(finding.superclass), finding.name])))
    tail = f" Edit: {case.findings[0].code} 100" if case.findings and rng.random() < 0.03 else ""
    return f"{'. '.join(sentences)}.{tail}"


def _ptb_xl(records: int, rng: np.random.Generator) -> Files:
    fifth = records // 5
    folded = [(1 + case.patient % 8, case) for case in _cases(records - 2 * fifth, rng)]
    folded += [(fold, case) for fold in (9, 10) for case in _cases(fifth, rng)]
    yield _marker(Counter(split_of_fold(fold) for fold, _ in folded))

    rows: list[Sequence[object]] = [
        ("ecg_id", "patient_id", "age", "sex", "report", "scp_codes", "strat_fold", "filename_lr", "filename_hr")
    ]
    ids = (number for number in itertools.count(1) if number % 137)  # PTB-XL's ids have gaps
    for ecg_id, at in zip(ids, rng.permutation(records), strict=False):
        fold, case = folded[at]
        signal_uv = draw_ecg(case.findings, case.beats_per_min, rng)
        stem = f"{ecg_id // 1000 * 1000:05d}/{ecg_id:05d}"
        names = (f"records100/{stem}_lr", f"records500/{stem}_hr")
        yield from _record(f"{names[0]}.dat", signal_uv[:, :: RATE_HZ // 100], 100)
        yield from _record(f"{names[1]}.dat", signal_uv, RATE_HZ)
        codes = {finding.code: 100.0 for finding in case.findings} | {"SR": 0.0}
        patient = float(10 * case.patient + fold)
        rows.append((ecg_id, patient, float(case.age), int(case.female), _report(case, rng), codes, fold, *names))
    yield "ptbxl_database.csv", _csv(rows)

    statements: list[Sequence[object]] = [
        ("", "description", "diagnostic", "form", "rhythm", "diagnostic_class", "diagnostic_subclass"),
        *((finding.code, finding.name, 1.0, "", "", finding.superclass, finding.subclass) for finding in FINDINGS),
        ("SR", "sinus rhythm", "", "", 1.0, "", ""),
    ]
    yield "scp_statements.csv", _csv(statements)


def _chapman(records: int, rng: np.random.Generator) -> Files:
    yield _marker(Counter(test=records))
    for number, case in enumerate(_cases(records, rng), 1):
        codes = [_SNOMED[finding.superclass] for finding in case.findings if finding.superclass in _SNOMED]
        codes = [case.rhythm[1], *codes] if case.findings else ["164889003"]  # atrial fibrillation is in no class
        comments = [f"Age: {case.age}", f"Sex: {'Female' if case.female else 'Male'}", f"Dx: {','.join(codes)}"]
        group = 10 + (number - 1) // 100
        name = f"WFDBRecords/{group // 10:02d}/{group:03d}/JS{number:05d}.mat"
        yield from _record(name, draw_ecg(case.findings, case.beats_per_min, rng), RATE_HZ, comments)


def _record(name: str, signal_uv: np.ndarray, rate_hz: int, comments: Sequence[str] = ()) -> Files:
    """A WFDB record in format 16. A .mat file is the same samples behind MATLAB's version 4 header."""
    path = Path(name)
    prefix = struct.pack("<5i4s", 30, *signal_uv.shape, 0, 4, b"val") if path.suffix == ".mat" else b""
    layout = f"16+{len(prefix)}" if prefix else "16"
    checksums = signal_uv.sum(axis=1, dtype=np.int16).tolist()
    lines = [f"{path.stem} 12 {rate_hz} {signal_uv.shape[1]}"]
    for lead, first, checksum in zip(LEADS, signal_uv[:, 0].tolist(), checksums, strict=True):
        lines.append(f"{path.name} {layout} 1000.0(0)/mV 16 0 {first} {checksum} 0 {lead}")
    yield name, prefix + signal_uv.T.tobytes()
    yield str(path.with_suffix(".hea")), "\n".join([*lines, *(f"#{comment}" for comment in comments), ""]).encode()


def _marker(sizes: Counter[str]) -> tuple[str, bytes]:
    return SYNTHETIC_MARKER, json.dumps({"about": "Generated by ecgclip. Not real ECGs.", "records": sizes}).encode()


def _csv(rows: Sequence[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
