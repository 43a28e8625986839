import numpy as np
import pytest
import wfdb
from numpy.testing import assert_allclose
from scipy.io import savemat

from ecgclip_core.data.ecg import LEADS, windows
from ecgclip_core.data.files.read import UnreadableError, find_ecgs, read_ecg, record_files
from ecgclip_core.data.files.wfdb_record import wfdb_comments
from tests.core.data.ecg_samples import beats, real, write_wfdb

pytestmark = pytest.mark.filterwarnings("ignore:The base (time|date)")


def by_library(header):
    return wfdb.read_record(header, layout="uniform").signals.values.T[:12]


@pytest.mark.parametrize("fmt", ["16", "212", "24", "32"])
def test_a_record_reads_as_it_was_written_under_each_of_its_names(tmp_path, fmt):
    header = write_wfdb(tmp_path / "a", beats(), fmt=fmt, comments=["Age: 40", "Dx: 1,2"])
    for name in ("a", "a.hea", "a.dat"):
        assert_allclose(read_ecg(tmp_path / name).signal_mv, beats(), atol=0.0011)
        assert record_files(tmp_path / name) == [header, tmp_path / "a.dat"]
        assert wfdb_comments(tmp_path / name) == ["Age: 40", "Dx: 1,2"]


@pytest.mark.parametrize("seed", range(12))
def test_the_direct_path_equals_the_library(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    digital = (beats(seed=seed) * 900).round().astype("<i2")
    split = rng.integers(1, 12)
    savemat(tmp_path / "a.mat", {"val": digital[:split]}, format="4")
    digital[split:].T.tofile(tmp_path / "a.xyz")
    lines = ["a 12 100 1000"]
    for row, lead in enumerate(LEADS):
        storage = f"a.mat {'16x1+24' if seed % 2 else '16+24'}" if row < split else "a.xyz 16"
        gain = rng.choice(["1000", "1000/mv", "812.5(0)/mV", "2000.0(-31)/mV"])
        checksum = digital[row].sum() % 65536 - 65536 * rng.integers(2)
        lines.append(f"{storage} {gain} 16 {rng.integers(-50, 50)} {digital[row, 0]} {checksum} 0 {lead}")
    (tmp_path / "a.hea").write_text(("\r\n" if seed % 2 else "\n").join(lines))
    expected = by_library(tmp_path / "a.hea")
    monkeypatch.delattr(wfdb, "read_record")
    assert_allclose(read_ecg(tmp_path / "a.mat").signal_mv, expected, rtol=1e-6)


def test_samples_marked_missing_are_gaps(tmp_path):
    signal = beats()
    signal[3, 70:75] = np.nan
    ecg = read_ecg(write_wfdb(tmp_path / "a", signal))
    assert ecg.gap_samples == 5
    assert_allclose(ecg.signal_mv, beats(), atol=0.01)


def test_a_record_in_segments_is_joined(tmp_path):
    write_wfdb(tmp_path / "a_1", beats()[:, :400])
    write_wfdb(tmp_path / "a_2", beats()[:, 400:])
    (tmp_path / "a.hea").write_text("a/2 12 100 1000\na_1 400\na_2 600\n")
    assert_allclose(read_ecg(tmp_path / "a").signal_mv, beats(), atol=0.0011)
    assert set(record_files(tmp_path / "a")) == set(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fmt", "suffix", "damage", "cause"),
    [
        ("16", ".dat", lambda data: data[:-2], "shorter than its header says"),
        ("212", ".dat", lambda data: data[:-300], "cut short"),
        ("16", ".dat", lambda data: data[:50] + b"\x11\x11" + data[52:], "checksums"),
        ("16", ".dat", lambda data: b"", "empty"),
        ("16", ".hea", lambda data: data.replace(b"12 100 1000", b"12"), "no sampling rate"),
        ("16", ".hea", lambda data: data.replace(b"100 1000", b"100 99999999999"), "past the limit"),
        ("16", ".hea", lambda data: data.replace(b"12 100", b"11 100"), "malformed"),
        ("16", ".hea", lambda data: data.replace(b"SECRET.dat", b"other.dat"), "is missing"),
        ("16", ".hea", lambda data: data.replace(b"SECRET.dat", b"../SECRET.dat"), "another folder"),
        ("16", ".hea", lambda data: data.replace(b"dat 16 ", b"dat SECRET "), "malformed"),
        ("16", ".hea", lambda data: data.replace(b"500.0(", b"0("), "uncalibrated"),
        ("16", ".hea", lambda data: data.replace(b"/mV", b"/SECRET"), "unit"),
        ("16", ".hea", lambda data: bytes(range(256)), "malformed"),
    ],
)
def test_damage_is_refused_by_a_cause_that_identifies_nobody(tmp_path, fmt, suffix, damage, cause):
    header = write_wfdb(tmp_path / "SECRET", beats(), fmt=fmt)
    file = header.with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UnreadableError, match=cause) as caught:
        read_ecg(header)
    assert str(caught.value) == f"{header}: {caught.value.cause}"
    assert "SECRET" not in caught.value.cause


def test_real_records_from_other_hospitals_equal_the_library():
    headers = list(find_ecgs([real("other-sources")]))
    assert headers
    for header in headers:
        assert_allclose(read_ecg(header).signal_mv, by_library(header), rtol=1e-6)


def test_ptb_xl_record_1_is_the_same_signal_in_its_three_forms():
    low = read_ecg(real("ptb-xl/records100/00000/00001_lr.hea"))
    high = read_ecg(real("ptb-xl/records500/00000/00001_hr.hea"))
    assert_allclose(read_ecg(real("other-sources/challenge-2021/HR00001.mat")).signal_mv, high.signal_mv, atol=0.0011)
    # The published copies were resampled in another way, and differ from each other in their last 0.1 s.
    assert np.sqrt(np.mean((windows(high, 100, 10) - windows(low, 100, 10))[..., :990] ** 2)) < 0.015


def test_chapmans_malformed_header_is_refused_by_name():
    with pytest.raises(UnreadableError, match=r"JS01052\.hea: the WFDB header is malformed"):
        read_ecg(real("ecg-arrhythmia/WFDBRecords/01/019/JS01052.hea"))
