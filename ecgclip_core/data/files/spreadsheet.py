"""An ECG in CSV, TSV or Excel: a lead to each column or to each row, perhaps with times, units and a title."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ecgclip_core.data.ecg import MAX_RATE_HZ, lead_name, mv_per_unit
from ecgclip_core.data.files.recording import Recording, checked_size
from ecgclip_core.data.tables import BLANKS, read_rows, to_numbers
from ecgclip_core.errors import InputError

Rows = list[list[str]]

MAX_SPREADSHEET_MB = 32
_MAX_TITLE_ROWS = 200
_MAX_FOOTER_ROWS = 10
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "microseconds"), 1e-6),
}
_TIME_NAMES = {"t", "time", "times", "timestamp", "elapsed time", "elapsed_time", *_SECONDS_PER_UNIT}
_COUNTER_NAMES = {"sample", "samples", "sample #", "index"}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,' \xa0\u202f]*(e[-+]?\d+)?", re.IGNORECASE)
_TITLE_RATE = re.compile(
    r"\b(?:sampl\w*[ _]?(?:rate|frequency)|fs)(?:\W+hz|_hz)?\W+([1-9]\d+)(?:[.,](\d\d?))?(?![.,]?\d| *khz)", re.I
)
_TITLE_UNIT = re.compile(r"\bunits?\W+(\w+)[ ;]*$", re.IGNORECASE | re.MULTILINE)


def read_spreadsheet(path: Path) -> Recording:
    checked_size(path, MAX_SPREADSHEET_MB)
    try:
        rows = read_rows(path)
    except InputError as error:
        raise InputError("the file" + str(error).removeprefix(path.name).rstrip(".")) from None
    title, header, body = _layout(rows)
    if not body:
        raise InputError("the table holds no samples")
    title_text = "\n".join(" ; ".join(row) for row in title)
    rate_hz, unit = _title_rate_hz(title_text), _title_unit(title_text)
    if header is None:
        signal = _unnamed(body)
        return Recording(signal, rate_hz, None, [unit] * min(signal.shape))

    names, units = map(list, zip(*map(_label, header), strict=True))
    leads = [at for at, name in enumerate(names) if lead_name(name)]
    first = _cells(body[0], range(len(header)))
    if not any(map(_is_number, _cells(first, leads))) and (_has_text(_cells(first, leads)) or not _is_number(first[0])):
        units = [cell.strip("'()[] ") if _has_text([cell]) else unit for cell, unit in zip(first, units, strict=True)]
        body = body[1:]
    clocks = [at for at, name in enumerate(names) if name.casefold() in _TIME_NAMES | _COUNTER_NAMES]
    if clocks:  # only they can tell a header that is repeated on each page from the start of another ECG
        body = [row for row in body if row != header]
    columns = _columns(_without_footer(body, leads), len(header), leads[-1] + 1)
    for at in clocks:
        timed_hz = _rate_hz(columns[at], names[at].casefold(), units[at])
        if rate_hz and timed_hz and abs(timed_hz / rate_hz - 1) > 0.01:
            raise InputError("the table states two different sampling rates, in its title or its times. Keep one")
        rate_hz = rate_hz or timed_hz
    signal = _numbers([columns[at] for at in leads], [f"lead {lead_name(names[at])}" for at in leads])
    return Recording(signal, rate_hz, [names[at] for at in leads], [units[at] or unit for at in leads])


def _layout(rows: Rows) -> tuple[Rows, list[str] | None, Rows]:
    """Title, header and a row for each sample. Without a header, the rows may be leads instead."""
    top = [row[1:] if row[0] == "#" and len(row) > len(rows[-1]) else row for row in rows[:_MAX_TITLE_ROWS]]
    headers = [at for at, row in enumerate(top) if sum(_is_lead(cell) for cell in row[:100]) > 1]
    if headers:
        samples = (at for at in range(headers[0], len(top)) if sum(map(_is_number, top[at])) > len(top[at]) / 2)
        first_sample = next(samples, len(top))
        header = max(at for at in headers if at <= first_sample)  # a title may list the leads too
        return rows[:header], top[header], rows[header + 1 :]
    labelled = [at for at, row in enumerate(top) if _is_lead(row[0])]
    if len(labelled) > 1:
        clocks = [at for at, row in enumerate(top) if _label(row[0])[0].casefold() in _TIME_NAMES and any(row[9:])]
        first, *body = map(list, zip_longest(*(rows[at] for at in clocks + labelled), fillvalue=""))
        return rows[: labelled[0]], first, [row for row in body if any(row)]
    start = next((at for at, row in enumerate(top) if sum(map(_is_number, row)) >= 8), None)
    if start is None or (start and sum(map(bool, rows[start - 1])) >= 8):
        raise InputError("the table does not name the leads. Head its columns I, II, III, aVR, aVL, aVF and V1 to V6")
    return rows[:start], None, rows[start:]


@lru_cache(maxsize=256)
def _label(cell: str) -> tuple[str, str | None]:
    """The name and the unit in "V1", "V1 (mV)", "V1_uV" or "time/ms"."""
    text = unicodedata.normalize("NFKC", cell[:100]).lstrip("#").strip("' ")
    if bracketed := re.fullmatch(r"([^(\[]+)[(\[]([^)\]]+)[)\]]", text):
        return bracketed[1].strip(" _"), bracketed[2].strip()
    name, unit = re.split(r"[ _/.](?=\w+$)|$", text, maxsplit=1)
    if mv_per_unit(unit) or unit.casefold() in _SECONDS_PER_UNIT:
        return name.strip(" _/"), unit
    return text, None


def _is_lead(cell: str) -> bool:
    return lead_name(_label(cell)[0]) is not None


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _has_text(cells: Sequence[str]) -> bool:
    return any(cell.casefold() not in BLANKS and not _is_number(cell) for cell in cells)


def _cells(row: list[str], columns: Sequence[int]) -> list[str]:
    return [row[at] if at < len(row) else "" for at in columns]


def _without_footer(body: Rows, leads: Sequence[int]) -> Rows:
    """Notes and totals under the samples start with a word where the samples start with a number."""
    for _ in range(min(_MAX_FOOTER_ROWS, len(body) - 1)):
        is_total = _has_text(body[-1][:1]) and _is_number(body[0][0])
        is_note = sum(map(bool, body[-1])) <= 2 and _has_text(body[-1]) and not any(_cells(body[-1], leads[2:]))
        if is_total or is_note:
            body = body[:-1]
    return body


def _columns(body: Rows, most: int, least: int) -> list[Sequence[str]]:
    for at, row in enumerate(body):
        if len(row) < least or any(row[most:]):
            raise InputError(
                f"row {at + 1} of the samples has {len(row)} cells, not {most}. "
                "Check for a lost cell, or for decimal commas in a comma-separated file"
            )
    columns: list[Sequence[str]] = list(zip_longest(*body, fillvalue=""))
    return (columns + [[""] * len(body)] * most)[:most]


def _unnamed(body: Rows) -> np.ndarray:
    body = _without_footer(body, range(len(body[0])))
    columns = [column for column in _columns(body, len(body[0]), len(body[0])) if any(column)]
    signal = _numbers(columns, [f"column {at + 1}" for at in range(len(columns))])
    for _ in range(2):  # pandas numbers the rows and the columns
        if len(signal) > 1 and signal.shape[1] > 2 and (np.diff(signal[0, 1:]) == 1).all():
            signal = signal[1:]
        signal = signal.T
    return signal


def _numbers(columns: Sequence[Sequence[str]], names: Sequence[str]) -> np.ndarray:
    """[columns, rows]. They are converted together, as one column alone may not show which mark is the decimal."""
    cells = [cell for column in columns for cell in column]
    try:
        signal = to_numbers(cells, "the signal")
    except InputError:  # its text quotes the file
        for name, column in zip(names, columns, strict=True):
            for at, cell in enumerate(column):
                if _has_text([cell]):
                    raise InputError(f"value {at + 1} of {name} is not a number. Correct it or empty it") from None
        signal = None
    if signal is None or _points_may_mark_thousands("\n".join(cells)):
        raise InputError("commas or points may mark decimals or thousands. Use a decimal point and no thousands mark")
    return signal.reshape(len(columns), -1)


def _points_may_mark_thousands(text: str) -> bool:
    """Whole numbers up to 999 beside 1.000 and above, and nothing with a fraction below 1."""
    return "." in text and not re.search(r",|\b0\.|\.(?!\d{3}\b)", text) and bool(re.search(r"(?m)^-?\d{3}$", text))


def _rate_hz(cells: Sequence[str], name: str, unit: str | None) -> float | None:
    """None if the column only counts the samples."""
    if len(cells) < 2 or not any(cells):
        return None
    scale_s = _SECONDS_PER_UNIT.get((unit or name).casefold())
    if ":" in cells[0]:
        scale_s = 1.0
    times = _times(cells, in_seconds=scale_s == 1)
    rows = np.flatnonzero(np.isfinite(times))
    if len(rows) < 2:
        return None
    elapsed, rows = times[rows] - times[rows[0]], rows - rows[0]
    step = elapsed[-1] / rows[-1]
    # Rounded times pass. One lost row puts some time about half a step out.
    if not np.abs(elapsed - step * rows).max() < 0.45 * step:
        raise InputError(
            "the times or sample numbers do not rise evenly: rows are lost, out of order or from several ECGs. "
            "If the times are only rounded, remove them and give the rate"
        )
    if name in _COUNTER_NAMES or (scale_s is None and step == 1):
        return None
    # Within the allowed rates, no step fits both seconds and milliseconds.
    rate_hz = float(1 / step / (scale_s or (1.0 if step < 999 / MAX_RATE_HZ else 1e-3)))
    return float(round(rate_hz)) if abs(rate_hz - round(rate_hz)) * len(times) < 0.5 * rate_hz else rate_hz


def _times(cells: Sequence[str], in_seconds: bool) -> np.ndarray:
    try:
        if ":" in cells[0]:
            return np.array([_clock_s(cell) for cell in cells])
        # "7,004" is 7.004 s or 7004 ms: no ECG has a step of 4 s or of 0.004 ms.
        if all(re.fullmatch(r"-?\d+(,\d{3})?", cell) for cell in cells):
            cells = [cell.replace(",", "." if in_seconds else "") for cell in cells]
        return to_numbers(cells, "the times")
    except ValueError:
        raise InputError("the times are not all numbers or clock times. Correct or remove them") from None


def _clock_s(cell: str) -> float:
    """Seconds in "0:01.002", or since midnight in "2020-05-12 12:33:59.002"."""
    parts = re.split("[ T]", cell.strip("'[]Z").replace(",", "."))[-1].split(":")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))


def _title_rate_hz(title: str) -> float | None:
    stated = _TITLE_RATE.search(title)
    return float(f"{stated[1]}.{stated[2] or 0}") if stated else None


def _title_unit(title: str) -> str | None:
    return next((unit for unit in _TITLE_UNIT.findall(title) if mv_per_unit(unit)), None)
