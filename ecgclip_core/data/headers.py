"""List WFDB records whose headers carry age, sex and SNOMED CT codes, as PhysioNet's challenges write them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from ecgclip_core.data.files.wfdb_record import wfdb_comments
from ecgclip_core.data.labels import CODE, split_labels
from ecgclip_core.data.listing import SEXES, Listing, list_column
from ecgclip_core.data.snomed import SINUS_RHYTHM, CodeMapping, classes_of, mapping_notes, unmapped_codes
from ecgclip_core.data.tables import BLANKS
from ecgclip_core.errors import InputError


def list_headers(root: Path, headers: Mapping[str, Path], mapping: CodeMapping) -> Listing:
    """`headers` is by record id. Each record is a patient. One with no diagnosis is not scored."""
    ids = sorted(headers)
    stated = [_stated(headers[record]) for record in ids]
    codes = [[code for code in split_labels(facts.get("dx", "")) if code.casefold() not in BLANKS] for facts in stated]
    classes = [classes_of(held, mapping) for held in codes]
    labels = {"superclass": classes, "strict": [["NORM"] if held == [SINUS_RHYTHM] else [] for held in codes]}
    annotated = {task: tuple(name for name in mapping if any(name in held for held in labels[task])) for task in labels}
    garbled = "its #Dx line holds something other than SNOMED CT codes"
    records = pl.DataFrame(
        [
            pl.Series("record", ids, pl.String),
            pl.Series("file", [str(headers[record]) for record in ids], pl.String),
            pl.Series("age", [_age(facts.get("age", "")) for facts in stated], pl.Float64),
            pl.Series("sex", [SEXES.get(facts.get("sex", "").casefold()) for facts in stated], pl.String),
            pl.Series("scored", [bool(held) for held in codes], pl.Boolean),
            *(list_column(f"labels:{task}", held) for task, held in labels.items()),
            list_column("codes", codes),
            pl.Series("problem", [None if all(map(CODE.fullmatch, held)) else garbled for held in codes], pl.String),
        ]
    )
    return Listing(
        root=root,
        records=records,
        tasks={task: names for task, names in annotated.items() if names},
        mapping=mapping,
        unmapped=unmapped_codes(codes, mapping),
        notes=mapping_notes(codes, mapping),
    )


def _stated(header: Path) -> dict[str, str]:
    try:
        comments = wfdb_comments(header)
    except (OSError, InputError):
        return {}  # reading the record fails too, and gives the reason
    facts: dict[str, str] = {}
    for name, _, value in (comment.partition(":") for comment in comments):
        key = name.strip().casefold()
        facts[key] = f"{facts[key]},{value}" if key in facts else value.strip()
    return facts


def _age(text: str) -> float | None:
    """An age of 0 is unknown."""
    age = float(text) if re.fullmatch(r"\d+(\.\d*)?", text) else 0
    return age or None
