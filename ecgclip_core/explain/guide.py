"""The interpretation guide: the built-in one, a user's file, or a condensation of their reference texts."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from ecgclip_core.errors import InputError
from ecgclip_core.explain.chat import Request

DEFAULT_GUIDE = """\
This guide is model-written from standard criteria, and has not been clinically reviewed.
Scale. A small square is 40 ms by 0.1 mV. II, III and aVF are inferior; I, aVL, V5 and V6 lateral; V1 and V2 septal; \
V3 and V4 anterior. Read rate and rhythm, axis, intervals, P, QRS, ST and T, in that order.
A normal electrocardiogram has sinus rhythm at 60-100 per minute, PR of 120-200 ms, QRS under 110 ms and an axis from \
-30 to +90 degrees. R grows from V1 to V5, ST is level, and T is upright in I, II and V3-V6.
Myocardial infarction leaves Q waves of 30 ms and 0.1 mV, or a loss of R, in two neighbouring leads. ST elevation of \
0.1 mV there (0.15-0.25 mV in V2 and V3), with depression opposite, suggests that it is acute. Name the wall.
An ST/T change is level or falling ST depression of 0.05 mV, or a flat or inverted T wave, in two neighbouring leads. \
It suggests ischemia if it keeps to one wall, and is otherwise non-specific. QTc over 460 ms is long.
A conduction disturbance shows as a long PR or a wide QRS. PR over 200 ms is first degree AV block. Right bundle branch \
block has QRS of 120 ms, rSR' in V1 and a broad S in I and V6; left has QRS of 120 ms, a broad notched R in I and V6 \
and a deep S in V1. An axis beyond -45 degrees with qR in aVL is left anterior fascicular block. A short PR with a \
delta wave is pre-excitation.
Hypertrophy of the left ventricle shows as S in V1 plus R in V5 or V6 of 3.5 mV, or R in aVL of 1.1 mV. That of the \
right shows as R taller than S in V1, with a right axis. In II, a notched P of 120 ms suggests left atrial \
enlargement, and a P over 0.25 mV right.
Report only what the tracing shows, name the leads, and say so where it disagrees with the classifier."""

LONGEST_GUIDE = 6000  # characters, of a condensed guide and of each piece of text that is summarised
LONGEST_FILE = 20_000_000  # bytes
SUMMARY_TOKENS = 300
TASK = (
    "Summarise the criteria for interpreting a 12-lead ECG that this text gives: for each condition, the leads, shapes "
    "and limits. Leave out all else, and add nothing. Use at most 150 words."
)


def read_text(path: Path) -> str:
    try:
        if path.expanduser().stat().st_size > LONGEST_FILE:
            raise InputError(f"{path} is larger than {LONGEST_FILE // 10**6} MB. Keep the chapters on the ECG.")
        text = path.expanduser().read_text("utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        text = ""
    if not text or "\0" in text or text.startswith("%PDF"):
        raise InputError(f"{path} is empty, or is not plain text. Save it as UTF-8 text or Markdown.")
    return text


def pieces(texts: Sequence[str]) -> list[str]:
    return textwrap.wrap("\n".join(texts), LONGEST_GUIDE, replace_whitespace=False)


def condensed(texts: Sequence[str], replies: Callable[[list[Request]], list[str]]) -> str:
    """Summarises each piece, and then the summaries, until they fit."""
    while True:
        parts = pieces(texts)
        requests = [
            Request(purpose="summary", sections={"Text": part, "Task": TASK}, max_tokens=SUMMARY_TOKENS)
            for part in parts
        ]
        texts = [reply.strip()[: LONGEST_GUIDE // 3] for reply in replies(requests) if reply.strip()]
        if not texts:
            raise InputError("The condenser wrote nothing about the references. Name another model as the condenser.")
        if len(guide := "\n".join(texts)) <= LONGEST_GUIDE:
            return guide
