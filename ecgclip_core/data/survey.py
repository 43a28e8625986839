"""Read each record once, and remember what was found for as long as its files stay as they are."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ecgclip_core.data.files.digest import waveform_digest
from ecgclip_core.data.files.read import UnreadableError, read_ecg, record_files
from ecgclip_core.data.sketch import sketch

MISSING = "a file of the record is missing"
OnRead = Callable[[int, int], None]  # records read, records to read

_KEY = ["file", "rate_hz", "units"]
_FINDINGS = pl.Schema(
    {
        "waveform": pl.String,
        "sketch": pl.Binary,
        "found_rate_hz": pl.Float64,
        "duration_s": pl.Float64,
        "flat_leads": pl.Int64,
        "gap_samples": pl.Int64,
    }
)
_CACHED = pl.Schema(
    {"file": pl.String, "rate_hz": pl.Float64, "units": pl.String, "parts": pl.String, "stamp": pl.String} | _FINDINGS
)
_SAVE_EVERY = 4000  # records, so that an interrupted survey resumes


def cache_file(cache_dir: Path | None, root: Path) -> Path | None:
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
    return Path(cache_dir, f"survey-{name}.parquet") if cache_dir else None


def looked_up(records: pl.DataFrame, cache: Path | None) -> pl.DataFrame:
    """For each record, in order: a `problem` if a file is missing, and what the cache knows. Reads no signal."""
    known = records.select(*_KEY, "problem").join(
        _load(cache), on=_KEY, how="left", nulls_equal=True, maintain_order="left"
    )
    parts, stamps = known["parts"].to_list(), []
    for at, (file, stamp) in enumerate(known.select("file", "stamp").rows()):
        if stamp is None or _stamp(parts[at]) != stamp:
            parts[at] = "\0".join(_parts(file))
            stamp = _stamp(parts[at])
        stamps.append(stamp)
    now = pl.Series("stamp", stamps, dtype=pl.String)
    return known.with_columns(
        pl.when(pl.col("stamp") == now).then(pl.col(*_FINDINGS)),
        pl.coalesce("problem", pl.when(now.is_null()).then(pl.lit(MISSING))),
        pl.Series("parts", parts, dtype=pl.String),
        now,
    )


def surveyed(known: pl.DataFrame, cache: Path | None, progress: OnRead | None = None) -> pl.DataFrame:
    """Completes `looked_up` by reading. Failures are not cached, since their cause may pass."""
    known = known.with_row_index("row")
    unread = pl.col("problem").is_null() & pl.col("waveform").is_null()
    done, pending = [known.filter(~unread)], known.filter(unread)
    for start in range(0, len(pending), _SAVE_EVERY):
        batch, findings = pending.slice(start, _SAVE_EVERY), []
        for count, arguments in enumerate(batch.select(_KEY).iter_rows(), start + 1):
            findings.append(_read(*arguments))
            if progress:
                progress(count, len(pending))
        done.append(batch.with_columns(pl.DataFrame(findings, schema={"problem": pl.String} | _FINDINGS)))
        _save(cache, done[-1].filter(pl.col("problem").is_null()))
    return pl.concat(done).sort("row").select("problem", *_FINDINGS)


def _read(file: str, rate_hz: float | None, units: str | None) -> dict[str, Any]:
    try:
        ecg = read_ecg(file, rate_hz, units)
    except UnreadableError as error:
        return {"problem": error.cause}
    return {
        "waveform": waveform_digest(ecg),
        "sketch": sketch(ecg),
        "found_rate_hz": ecg.rate_hz,
        "duration_s": ecg.duration_s,
        "flat_leads": len(ecg.flat_leads),
        "gap_samples": ecg.gap_samples,
    }


def _parts(file: str) -> list[str]:
    exists = os.path.isfile(file)
    if file.endswith(".hea") and not exists:
        return [file]
    parts = [str(part) for part in record_files(file)]
    return [file] if exists and file not in parts else parts  # of a kind that reading will refuse, with the reason


def _stamp(parts: str) -> str | None:
    stamp = _reading_code()
    try:
        for part in parts.split("\0"):
            status = os.stat(part)
            stamp += f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"  # no program can set the last
    except OSError:
        return None
    return stamp


@cache
def _reading_code() -> str:
    here = Path(__file__).parent
    modules = [
        here / "ecg.py",
        here / "tables.py",
        here / "sketch.py",
        Path(__file__),
        *sorted(here.glob("files/*.py")),
    ]
    return hashlib.sha256(b"".join([np.__version__.encode(), *map(Path.read_bytes, modules)])).hexdigest()[:12]


def _load(cache: Path | None) -> pl.DataFrame:
    # A cache that is absent, damaged or of another layout only costs the time to read the records.
    if cache:
        with contextlib.suppress(OSError, pl.exceptions.PolarsError):
            known = pl.read_parquet(cache.read_bytes())
            if known.schema == _CACHED:
                return known
    return _CACHED.to_frame()


def _save(cache: Path | None, rows: pl.DataFrame) -> None:
    """Adds to what is there now. Of two writers at once one may lose its rows, which are then read again."""
    if cache is None or rows.is_empty():
        return
    aside = cache.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        try:
            aside.touch(0o600)  # it holds the names of a private cohort's files
            with aside.open("wb") as file:
                pl.concat([_load(cache), rows.select(*_CACHED)]).unique(_KEY, keep="last").write_parquet(file)
            aside.replace(cache)
        finally:
            aside.unlink(missing_ok=True)
