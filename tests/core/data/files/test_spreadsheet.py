import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ecgclip_core.data.ecg import LEADS
from ecgclip_core.data.files.read import UnreadableError, read_ecg
from tests.core.data.ecg_samples import beats

TRUTH = beats(250, 2)
TIMES_S = np.arange(500) / 250


def frame(**columns):
    return pd.DataFrame(columns | dict(zip(LEADS, TRUTH.round(3), strict=True)))


def read(tmp_path, text, **options):
    (tmp_path / "SECRET.csv").write_text(text)
    return read_ecg(tmp_path / "SECRET.csv", **options)


def assert_true(ecg):
    assert ecg.rate_hz == 250
    assert_allclose(ecg.signal_mv, TRUTH, atol=0.0011)


@pytest.mark.parametrize("seed", range(60))
def test_the_ways_of_saving_one_ecg_agree(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    separator, decimal = pick(",.", ";,", ";.", "\t.", "\t,", "|.")
    unit, per_mv, places = pick(("mV", 1, 3), ("uV", 1000, 0), ("\N{MICRO SIGN}V", 1000, 1), ("V", 0.001, 6))
    label = pick("{} ({})", "{} [{}]", "{}_{}", "{}/{}", None)  # None: units in a row of their own
    channels = [(lead, unit, TRUTH[row] * per_mv, places) for row, lead in enumerate(LEADS)]
    channels = pick(channels, channels[:2] + channels[6:], [*channels, ("Resp", "a.u.", TIMES_S, 2)])
    channels = [channels[at] for at in rng.permutation(len(channels))]
    channels.insert(0, pick(("Time", "s", TIMES_S + 7, 3), ("t", "ms", TIMES_S * 1000, 0)))
    case = pick(str, str.lower)
    table = [
        [
            *([case(label.format(name, unit))] if label else [case(name), unit]),
            *(f"{value:.{places}f}".replace(".", decimal) for value in values),
        ]
        for name, unit, values, places in channels
    ]
    lines = [separator.join(row) for row in pick(table, list(zip(*table, strict=True)))]
    lines.insert(rng.integers(len(lines)), pick("", separator * 3))
    lines = pick([], ["Resting ECG", ""], [f"Patient{separator}17{separator * 9}"]) + lines + pick([], ["End of file"])

    assert_true(read(tmp_path, pick("", "\ufeff") + pick("\n", "\r\n").join(lines)))


@pytest.mark.parametrize(
    "text",
    [
        frame(time=TIMES_S).to_csv(),
        frame(time=TIMES_S * 1000).to_csv(index=False),
        frame(timestamp=pd.Timestamp("2020-05-12 12:33:59") + pd.to_timedelta(TIMES_S, "s")).to_csv(index=False),
        frame(time=np.where(TIMES_S == 1, np.nan, TIMES_S)).to_csv(index=False),
        frame(time=TIMES_S).to_csv(index=False).replace("\n", "\ns" + ",-" * 12 + "\n", 1),
        frame(time=TIMES_S).to_csv(index=False) + "Total" + ",99" * 12,
        "Sampling rate (Hz):,250\nLeads: I, II, V1, V2\n" + frame().to_csv(index=False),
        "# fs = 250 Hz\n# units: uV\n" + (frame() * 1000).to_csv(index=False, header=False),
        ",".join(f"'{name}'" for name in ("Elapsed time", *LEADS))
        + "\n'hh:mm:ss.mmm'"
        + ",'mV'" * 12
        + "\n"
        + frame(time=[f"'0:{time:06.3f}'" for time in TIMES_S]).to_csv(index=False, header=False),
    ],
    ids=range(9),
)
def test_the_rate_is_taken_from_the_file(tmp_path, text):
    assert_true(read(tmp_path, text))


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("values", [TRUTH, TRUTH.T], ids=["rows", "columns"])
def test_the_numbers_that_pandas_gives_rows_and_columns_are_not_samples(tmp_path, values, header, index):
    assert_true(read(tmp_path, pd.DataFrame(values).to_csv(index=index, header=header), rate_hz=250))


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_numpys_text_files_are_read_by_their_header(tmp_path, delimiter):
    np.savetxt(tmp_path / "a.txt", TRUTH[::-1].T, delimiter=delimiter, header=delimiter.join(LEADS[::-1]))
    assert_true(read_ecg(tmp_path / "a.txt", 250))


def test_a_workbook_is_read(tmp_path):
    frame(time=TIMES_S).to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    assert_true(read_ecg(tmp_path / "a.xlsx"))


def test_rounded_times_give_the_whole_rate_and_empty_cells_are_gaps(tmp_path):
    table = frame(time=(np.arange(500) / 360).round(3))
    table.loc[100:102, "V6"] = np.nan
    ecg = read(tmp_path, table.to_csv(index=False))
    assert (ecg.rate_hz, ecg.gap_samples) == (360, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (frame().to_csv(), "rate is not stated"),
        (frame(time=range(500)).to_csv(), "rate is not stated"),
        (frame(time=TIMES_S).drop(250).to_csv(), "do not rise evenly"),
        (frame(sample=range(500)).to_csv(index=False) * 2, "several ECGs"),
        (frame().to_csv(index=False) * 2, "value 501 of lead I is not a number"),
        ("Sample rate: 500\n" + frame(time=TIMES_S).to_csv(), "two different sampling rates"),
        (frame().to_csv(index=False).replace(".", ","), "decimal commas in a comma-separated"),
        (frame().astype(object).assign(V2=[0, "SECRET"] * 250).to_csv(), "value 2 of lead V2 is not a number"),
        ((frame() * 1000).map("{:,.0f}".format).to_csv(sep=";"), "decimals or thousands"),
        ((frame() * 1000).map("{:,.0f}".format).to_csv(sep=";").replace(",", "."), "decimals or thousands"),
        (frame().rename(columns="SECRET{}".format).to_csv(index=False), "does not name the leads"),
        (frame(time=TIMES_S).drop(columns="V3").to_csv(), "missing: V3"),
        (frame(time=TIMES_S).rename(columns="{} (SECRET)".format).to_csv(), "unit is not one of"),
        (",".join(LEADS), "no samples"),
        ('I,II\n"SECRET', "quotation marks"),
        ("\n", "does not name the leads"),
        ("SECRET" + frame().to_csv(index=False, header=False), "value 1 of column 1 is not a number"),
    ],
    ids=range(17),
)
def test_an_ambiguous_table_is_refused_without_quoting_it(tmp_path, text, cause):
    with pytest.raises(UnreadableError, match=cause) as caught:
        read(tmp_path, text)
    assert "SECRET" not in caught.value.cause
