import copy
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ecgclip_core.data.ecg import LEADS
from ecgclip_core.data.files.read import UnreadableError, find_ecgs, read_ecg, record_files
from tests.core.data.ecg_samples import beats, write_wfdb


@pytest.mark.parametrize(
    ("values", "units"),
    [
        (beats(), None),
        (beats().T.astype(">f4"), None),
        (beats()[None], None),
        (beats()[[0, 1, *range(6, 12)]], "mV"),
        ((beats() * 1000).round().astype(np.int16), "uV"),
        (np.rec.fromarrays(beats()[::-1], names=LEADS[::-1]), None),
    ],
)
def test_an_array_reads_in_any_layout(tmp_path, values, units):
    np.save(tmp_path / "a.npy", values)
    assert_allclose(read_ecg(tmp_path / "a.npy", 100, units).signal_mv, beats(), atol=0.0006)


def test_a_pickle_in_an_array_is_not_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(tmp_path / "a.npy", np.array([Marker()]))
    with pytest.raises(UnreadableError, match="array of numbers"):
        read_ecg(tmp_path / "a.npy", 100)
    assert not (tmp_path / "ran").exists()


def test_options_may_repeat_the_file_but_not_contradict_it(tmp_path):
    header = write_wfdb(tmp_path / "a", beats())
    assert_allclose(read_ecg(header, 100, "mv").signal_mv, beats(), atol=0.0011)
    with pytest.raises(UnreadableError, match="states a rate of 100 Hz, not the 500 Hz given"):
        read_ecg(header, rate_hz=500)
    with pytest.raises(UnreadableError, match="states a unit other"):
        read_ecg(header, units="uV")


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("a.npy", None, "No such file"),
        ("a", None, "no such file"),
        ("a.mat", 10, "no such WFDB header"),
        ("a.pdf", 10, "kind of file is not known"),
        ("a.npy", 0, "empty"),
        ("a.npy", 10, "not a whole .npy"),
        ("a.npy", 256_000_001, "limit of 256 MB"),
        ("a.csv", 32_000_001, "limit of 32 MB"),
    ],
)
def test_absent_empty_unknown_and_huge_files_are_refused(tmp_path, name, size, cause):
    if size is not None:
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, size)
    with pytest.raises(UnreadableError, match=cause) as caught:
        read_ecg(tmp_path / name, 100)
    sent = copy.copy(caught.value)  # rebuilt as it would be in another process
    assert (sent.path, sent.cause) == (tmp_path / name, caught.value.cause)


def test_each_record_is_found_once(tmp_path):
    for name in ("b/r.hea", "b/r.dat", "b/._r.hea", "b/LICENSE.txt", "a.CSV", "c/d/e.npy", ".git/f.npy"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c/loop").symlink_to(tmp_path)
    given = ["b/r.dat", "b/r", ".", "c", "a.CSV", "b/LICENSE.txt", "absent.npy"]
    found = [path.relative_to(tmp_path).as_posix() for path in find_ecgs(tmp_path / name for name in given)]
    assert found == ["b/r.hea", "a.CSV", "c/d/e.npy", "b/LICENSE.txt", "absent.npy"]


@pytest.mark.parametrize("suffix", [".hea", ".csv", ".npy"])
def test_random_damage_gives_a_finite_ecg_or_a_cause(tmp_path, suffix):
    path = write_wfdb(tmp_path / "a", beats(seconds=0.3)).with_suffix(suffix)
    np.save(tmp_path / "a.npy", beats(seconds=0.3))
    table = np.c_[np.arange(30) / 100, beats(seconds=0.3).T]
    np.savetxt(tmp_path / "a.csv", table, "%.3f", ",", header=",".join(("time", *LEADS)))
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    pieces = [b"", b"\n", b" ", b",", b";", b"0", b"-", b"#", b'"', b"/", b":", b"\x00", b"\xff", b"e99", b"9" * 30]
    refused = 0
    for _ in range(150):
        data = whole
        for at in rng.integers(200, size=rng.integers(1, 4)):
            data = data[:at] + pieces[rng.integers(len(pieces))] + data[at + rng.choice([0, 1, 2, 30, 10_000]) :]
        path.write_bytes(data)
        try:
            assert np.isfinite(read_ecg(path, 100).signal_mv).all()
        except UnreadableError:
            refused += 1
        assert record_files(path)[0] == path
    assert refused
