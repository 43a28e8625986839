"""Read a manifest's cells. What is ambiguous is refused by its row, counted from the header."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from ecgclip_core.data.labels import CODE, class_names, split_labels
from ecgclip_core.data.listing import MAX_AGE, OVER_89, SEXES, Listing, list_column
from ecgclip_core.data.snomed import CodeMapping, classes_of, mapping_notes, unmapped_codes
from ecgclip_core.data.tables import BLANKS, read_table, to_numbers
from ecgclip_core.errors import InputError

_ALSO_NAMED = {
    "file": "filename file_name filepath file_path path",
    "patient": "patient_id patientid subject subject_id",
    "labels": "label dx",
    "report": "report_text",
    "split": "partition",
    "rate": "rate_hz rate_(hz) fs sampling_rate sample_rate sampling_frequency",
    "units": "unit",
    "age": "age_years age_(years)",
    "sex": "gender",
}
_ALIASES = {alias: name for name, aliases in _ALSO_NAMED.items() for alias in aliases.split()}
_TAKEN = re.compile(r"record|rate_hz|waveform|scored|problem|labels:.*")  # names that a Cohort needs for itself
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SEXES: dict[str, str | None] = {**SEXES, **dict.fromkeys((*BLANKS, "u", "o", "x", "other", "diverse", "undisclosed"))}
_NO_FINDING = ("", "none", "-")
_ROUNDED = re.compile(r"\d[.,]\d+e\+\d+", re.IGNORECASE)  # what a spreadsheet makes of a long number


def list_manifest(path: Path, mapping: CodeMapping, patient_register: str) -> Listing:
    table = read_table(path, ("file", "patient"), _ALIASES)
    if table.is_empty():
        raise InputError(f"{path.name} has a header and no rows. Add a row for each ECG.")
    cells = {name: table[name].to_list() if name in table.columns else [""] * len(table) for name in _ALSO_NAMED}
    names = _file_names(path, cells["file"])
    patients = _patients(path, cells["patient"])
    labels = _labels(path, cells["labels"])
    coded = [held for held in labels if any(map(CODE.fullmatch, held))]
    codes = [list(filter(CODE.fullmatch, held)) for held in coded]
    found = [[*classes_of(held, mapping), *(name for name in held if not CODE.fullmatch(name))] for held in labels]
    classes = class_names(name for held in found for name in held)
    scored = [bool(classes) and cell.casefold() not in BLANKS.difference(_NO_FINDING) for cell in cells["labels"]]

    folder = path.parent.resolve()
    columns = [
        pl.Series("record", names),
        pl.Series("patient", patients),
        pl.Series("file", [str(folder / os.path.expanduser(name)) for name in names]),
        _numbers(path, "rate", cells["rate"], r"\s*hz$").alias("rate_hz"),
        pl.Series("units", [None if cell.casefold() in BLANKS else cell for cell in cells["units"]], pl.String),
        pl.Series("report", ["" if cell.casefold() in BLANKS else cell for cell in cells["report"]]),
        _ages(path, cells["age"]),
        _one_of(path, "sex", cells["sex"], _SEXES, "male, female or empty (0 and 1 mean either)"),
        pl.Series("scored", scored),
        list_column("labels:superclass", (sorted({classes[name.casefold()] for name in held}) for held in found)),
        pl.Series("problem", list(map(_problem, names, patients)), pl.String),
    ]
    if "split" in table.columns:
        columns.append(_one_of(path, "split", cells["split"], _SPLITS, "train, validation or test"))
    for column in table.drop(*_ALSO_NAMED, strict=False):
        columns.append(
            column.replace("", None).alias(f"own_{column.name}" if _TAKEN.fullmatch(column.name) else column.name)
        )

    empty = sum(is_scored and not held for is_scored, held in zip(scored, labels, strict=True))
    notes = (f"Records with no label, which count as negatives for every class: {empty:,}.",) if empty else ()
    return Listing(
        root=folder / path.name,
        records=pl.DataFrame(columns).sort("record", maintain_order=True),
        tasks={"superclass": tuple(classes.values())} if classes else {},
        remedy="Files are looked for from the manifest's folder. List the missing ones: ecgclip data check PATH",
        mapping=mapping if codes else {},
        unmapped=unmapped_codes(codes, mapping),
        notes=notes + (mapping_notes(codes, mapping) if codes else ()),
        patient_register=patient_register,
    )


def _refuse_first(path: Path, faults: Iterable[object], message: str) -> None:
    for row, fault in enumerate(faults, 1):
        if fault:
            raise InputError(f"{path.name}, row {row} under the header: {message.format(fault)}")


def _file_names(path: Path, cells: Sequence[str]) -> list[str]:
    names = [os.path.normpath(cell.replace("\\", "/")) if cell else "" for cell in cells]
    first_row = {name: row for row, name in reversed(list(enumerate(names, 1)))}
    repeats = (name and first_row[name] != row and first_row[name] for row, name in enumerate(names, 1))
    _refuse_first(path, repeats, "the file is in row {} too. List it once, with all its labels in one cell.")
    return names


def _patients(path: Path, cells: Sequence[str]) -> list[str]:
    """Spellings of one id are one patient, or that patient could be on both sides of a split."""
    message = "a spreadsheet has rounded the patient id. Format the column as text and enter the ids again."
    _refuse_first(path, map(_ROUNDED.fullmatch, cells), message)
    return [_plain_id(cell.casefold()) for cell in cells]


def _plain_id(text: str) -> str:
    if number := re.fullmatch(r"(\d+|\d{1,3}(?:[.,'\s]\d{3})+)(?:[.,]0)?", text):
        return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    return "" if text in BLANKS else text


def _problem(file: str, patient: str) -> str | None:
    return "its row names no file" if not file else "its row names no patient" if not patient else None


def _labels(path: Path, cells: Sequence[str]) -> list[list[str]]:
    parsed = {cell: [label for label in split_labels(cell) if label.casefold() not in BLANKS] for cell in set(cells)}
    numeric = {
        cell
        for cell, labels in parsed.items()
        if any(
            re.fullmatch(r"[-+\d. ]+(e\+\d+)?|true|false|yes|no", label, re.IGNORECASE) and not CODE.fullmatch(label)
            for label in labels
        )
    }
    message = (
        '"{}" names no class. Write the names of classes, or SNOMED CT codes with ";" between them '
        "in a column formatted as text."
    )
    _refuse_first(path, (cell in numeric and cell for cell in cells), message)
    return [parsed[cell] for cell in cells]


def _one_of(path: Path, name: str, cells: Sequence[str], meanings: Mapping[str, str | None], wanted: str) -> pl.Series:
    faults = (cell.casefold() not in meanings and f'"{cell}"' for cell in cells)
    _refuse_first(path, faults, f"{name} is {{}}. It must be {wanted}.")
    return pl.Series(name, [meanings[cell.casefold()] for cell in cells], pl.String)


def _numbers(path: Path, name: str, cells: Sequence[str], decoration: str) -> pl.Series:
    bare = [re.sub(decoration, "", cell.casefold()) for cell in cells]
    return pl.Series(name, to_numbers(bare, f"{path.name}, column {name},"), nan_to_null=True)


def _ages(path: Path, cells: Sequence[str]) -> pl.Series:
    # De-identified data gives the oldest as ">89" or "90+".
    cells = [re.sub(r"^(>\s*89|(>=?|\N{GREATER-THAN OR EQUAL TO})\s*90|90\s*\+)$", "90", cell) for cell in cells]
    ages = _numbers(path, "age", cells, r"\s*(y|yrs?|years?)$")
    faults = (age is not None and age != OVER_89 and not 0 <= age <= MAX_AGE and f"{age:g}" for age in ages.to_list())
    _refuse_first(path, faults, "age is {}. Give it in years, or leave it empty.")
    return ages
