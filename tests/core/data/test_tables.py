import csv

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from ecgclip_core.data.tables import read_rows, read_table, to_numbers
from ecgclip_core.errors import InputError

ROWS = [["File", "Patient ID", "Report"], ["a", "007", 'mi, "old"; lvh'], ["b", "2", "zwei\nZeilen ä"], ["c", "3", ""]]
TABLE = {"file": ["a", "b", "c"], "patient_id": ["007", "2", "3"], "report": [row[2] for row in ROWS[1:]]}


def save(path, rows, separator=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


def columns(path):
    return read_table(path, ["file", "patient_id"]).to_dict(as_series=False)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("above", [[], [["Export of 3 May, ward 2"], [], ["", "", ""]]])
def test_separators_titles_and_empty_rows_change_nothing(tmp_path, separator, above):
    rows = [*above, *ROWS[:2], [], ROWS[0], *ROWS[2:]]
    assert columns(save(tmp_path / "t.csv", rows, separator, "utf-8-sig")) == TABLE


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "Cohort")
        for at, row in enumerate(ROWS):
            sheet.write_row(at + 2, 1, [int(cell) if cell in ("2", "3") else cell for cell in row])
    assert columns(tmp_path / "t.xlsx") == TABLE


def test_parquet_numbers_and_lists_become_text(tmp_path):
    pl.DataFrame({"File": ["a"], "patient_id": [7], "labels": [["MI", "CD"]]}).write_parquet(tmp_path / "t[1].parquet")
    assert columns(tmp_path / "t[1].parquet") == {"file": ["a"], "patient_id": ["7"], "labels": ["MI;CD"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"file,report\na,b\n", "no column named patient_id"),
        ("t.csv", b"file,patient_id\na,1\nb,2,3\nc,4\n", "row 2 .* 3 cells for 2"),
        ("t.csv", b'file,patient_id\n"a,1\nb,2\n', "quotation marks"),
        ("t.csv", b"file,patient_id,FILE\na,1,b\n", "more than one column"),
        ("t.csv", b"file,patient_id\n\xe4,1\n", "not UTF-8"),
        ("t.xlsx", b"file,patient_id\n", "not a readable workbook"),
        ("t.parquet", b"file,patient_id\n", "not a Parquet table"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        columns(tmp_path / name)


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (", ", "."), (";", ","), ("\t", ","), (" ", ".")])
@pytest.mark.parametrize("form", [".3f", ".6e", "g"])
def test_numbers_survive_any_separator_and_decimal_mark(tmp_path, separator, mark, form):
    values = np.random.default_rng(0).normal(size=(40, 12)).round(3)
    lines = [separator.join(format(value, form).replace(".", mark) for value in row) for row in values]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    cells = [cell for row in read_rows(tmp_path / "t.csv") for cell in row]
    np.testing.assert_allclose(to_numbers(cells, "t").reshape(40, 12), values)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "", "n/a", "\N{MINUS SIGN}2"], [1.5, np.nan, np.nan, -2]),
        (["1,234", "0,567"], [1.234, 0.567]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1\xa0234", "7"], [1234, 7]),
    ],
)
def test_other_values_settle_what_a_comma_means(cells, numbers):
    np.testing.assert_array_equal(to_numbers(cells, "t"), numbers)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1,234", "7"], "decimals or thousands"), (["1,5", "2.5"], "mixes"), (["1_0"], "not a number")],
)
def test_ambiguous_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=f"column x .*{message}"):
        to_numbers(cells, "column x")
