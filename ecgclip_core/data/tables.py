"""Tables as people and spreadsheets save them: CSV, TSV, Excel and Parquet, read as text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *EXCEL_SUFFIXES)
MAX_TABLE_BYTES = 2**30
BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"})
_SAMPLED_ROWS = 200
_NUMBER = r"(?:[-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|nan)"
_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it may be a decimal mark


def read_rows(path: Path) -> list[list[str]]:
    """The cells of a text table, or of a workbook's first filled sheet, stripped. Empty rows are dropped."""
    return next((rows for rows in _sheets(Path(path)) if rows), [])


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Text columns, "" where empty, under the first row that names all of `required`.

    Names are in lower case, with underscores for spaces. `aliases` gives other names that a column may go by.
    """
    path = Path(path)
    tables, nearest = [], list(required)
    for rows in _sheets(path):
        for at, row in enumerate(rows[:_SAMPLED_ROWS]):
            names = _column_names(row, aliases or {})
            lacking = [name for name in required if name not in names]
            nearest = min(nearest, lacking, key=len)
            if not lacking:
                tables.append(_frame(path, names, [cells for cells in rows[at + 1 :] if cells != row]))
                break
    if not tables:
        raise InputError(f"{path.name} has no column named {nearest[0]}. Its header needs: {', '.join(required)}.")
    if len(tables) > 1:
        raise InputError(f"{path.name} has {len(tables)} sheets with these columns. Join them, or keep only one.")
    return tables[0]


def to_numbers(values: Sequence[str], where: str) -> np.ndarray:
    """Floats from text with decimal points or decimal commas. Blanks are NaN. `where` names the values in errors."""
    text = "\n".join(values)
    if "_" not in text:  # Python would read 1_0 as 10
        try:
            return np.array(values, dtype=np.float64)
        except ValueError:
            pass
    decimal = _decimal_mark(text, where)
    group = ",.".replace(decimal, "")
    grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}([{group}' \xa0\u202f]\d{{3}})+([{decimal}]\d*)?")
    numbers = np.full(len(values), np.nan)
    for at, value in enumerate(values):
        if value.casefold() in BLANKS:
            continue
        digits = value.replace("\N{MINUS SIGN}", "-")
        if grouped.fullmatch(digits):
            digits = re.sub(rf"[{group}'\s]", "", digits)
        if group in digits:
            raise InputError(f'{where} mixes decimal points and decimal commas, as in "{value}". Use one of them.')
        try:
            numbers[at] = float(digits.replace(",", ".").replace("_", "?"))
        except ValueError:
            raise InputError(f'{where} holds "{value}", which is not a number. Correct it or leave it empty.') from None
    return numbers


def _decimal_mark(text: str, where: str) -> str:
    if "," not in text or re.search(r",\d{3}\.", text):
        return "."
    if re.search(r",(?!\d{3}(?![\deE]))|(?<!\d)0,|\d{4},|\.\d{3},|(?<!\d),", text):
        return ","
    if re.search(r"\.(?!\d{3}(?!\d))|(?<!\d)0\.|,\d{3},", text):
        return "."
    example = next(value for value in text.split("\n") if "," in value)
    raise InputError(
        f'{where} holds "{example}", in which the comma may mark decimals or thousands. '
        "Save numbers with a decimal point and no thousands mark."
    )


def _sheets(path: Path) -> Iterator[list[list[str]]]:
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path.name} is larger than the limit for a table, 1 GiB. Drop the columns not needed.")
        sheets = _workbook(path) if suffix in EXCEL_SUFFIXES else [(_parquet if suffix == ".parquet" else _text)(path)]
        for sheet in sheets:
            yield [cells for row in sheet if any(cells := list(map(str.strip, row)))]
    except OSError as error:
        raise InputError(f"{path.name} cannot be opened: {error.strerror}.") from None


def _text(path: Path) -> Iterator[Sequence[str]]:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\0", "")  # fixed-width exports pad with NUL
    except UnicodeDecodeError:
        raise InputError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from None
    reader = csv.reader(io.StringIO(text), delimiter=_separator(text[:100_000]), skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{path.name}, line {reader.line_num}: {error}. Check the quotation marks.") from None


def _separator(sample: str) -> str:
    """The separator under which most rows have one width."""

    def agreeing_rows(separator: str) -> int:
        rows = islice(csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True), _SAMPLED_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    last_line = sample.rstrip().rsplit("\n", 2)[-2:][0]  # the very last may be cut short
    if re.fullmatch(rf" *(?:{_NUMBER} +)+{_NUMBER} *", last_line, re.IGNORECASE):
        return " "  # as numpy.savetxt writes
    return max(_SEPARATORS, key=agreeing_rows)


def _workbook(path: Path) -> list[Iterator[Sequence[str]]]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = [book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names]
        return [sheet.to_polars().fill_null("").iter_rows() for sheet in sheets if sheet.visible == "visible"]
    except fastexcel.FastExcelError:
        raise InputError(f"{path.name} is not a readable workbook. Save it again as .xlsx or CSV.") from None


def _parquet(path: Path) -> Iterator[Sequence[str]]:
    import polars as pl

    try:
        table = pl.read_parquet(path, glob=False)
        lists = pl.selectors.list()
        table = table.with_columns(lists.cast(pl.List(pl.String)).list.join(";")).cast(pl.String).fill_null("")
    except pl.exceptions.PolarsError:
        raise InputError(f"{path.name} is not a Parquet table of text, numbers, dates and lists of them.") from None
    yield table.columns
    yield from table.iter_rows()


def _column_names(header: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in header]
    return [aliases[name] if name in aliases and aliases[name] not in names else name for name in names]


def _frame(path: Path, names: list[str], rows: list[list[str]]) -> pl.DataFrame:
    import polars as pl

    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise InputError(f'{path.name} has more than one column that means "{repeated[0]}". Rename all but one.')
    width = len(names)
    for at, row in enumerate(rows):
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{path.name}: row {at + 1} under the header has {len(row)} cells for {width} columns. "
                    "Put quotation marks around a cell that holds the separator."
                )
            rows[at] = (row + [""] * width)[:width]
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pl.DataFrame(
        pl.Series(name or f"column_{at + 1}", cells, dtype=pl.String)
        for at, (name, cells) in enumerate(zip(names, columns, strict=True))
        if name or any(cells)
    )
