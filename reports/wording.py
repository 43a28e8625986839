"""How numbers, cells and lists are written, so that every output agrees."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from orchestrator.records import Cell, Table
from reports.selection import ALPHA

MINUS = "\N{MINUS SIGN}"
SYNTHETIC = "These results are from synthetic ECGs and say nothing about real patients."


def number(value: float, cell: Cell | None = None, *, signed: bool = False) -> str:
    """With the digits of the cell's metric."""
    if cell and cell.metric == "seconds":
        return duration(value)
    return f"{value:{'+' * signed}.{cell.digits if cell else 3}f}".replace("-", MINUS)


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))


def interval(cell: Cell, *, signed: bool = False) -> str:
    if cell.low is None or cell.high is None:
        return ""
    return f"[{number(cell.low, cell, signed=signed)}, {number(cell.high, cell, signed=signed)}]"


def estimate(cell: Cell, value: float, *, signed: bool = False) -> str:
    return f"{number(value, cell, signed=signed)} {interval(cell, signed=signed)}".strip()


def p_value(p: float) -> str:
    if p < 0.001:
        return "< 0.001"
    # Rounded up to 0.050, a significant result would read as if it were not.
    return "< 0.050" if p < ALPHA <= round(p, 3) else f"{p:.3f}"


def p_clause(p: float) -> str:
    text = p_value(p)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def place(table: Table, cell: Cell) -> str:
    """Where a cell is in its table."""
    return f"{cell.row} / {cell.column}" if len(table.columns) > 1 else cell.row


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int | None = 12) -> str:
    """Each name once, in order."""
    unique = list(dict.fromkeys(names))
    separator = "; " if any(", " in name for name in unique) else ", "
    if most is not None and len(unique) > most:
        return f"{separator.join(unique[:most])} and {len(unique) - most:,} more"
    return separator.join(unique)


def sentence(text: str) -> str:
    text = text.strip()
    # A full stop after a command or a path would be copied with it.
    return text if not text or text[-1] in ".!?" or ": " in text else text + "."


def setting_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(setting_text, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
