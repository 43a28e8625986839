import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ecgclip_core.data import survey
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import DataAbsentError


@pytest.fixture
def data(tmp_path):
    generate(tmp_path / "data", records=20, external_records=10)
    return tmp_path / "data"


def opened(data, **options):
    """The cohort, and how many records were read for it."""
    reads = []
    options = {"rate_hz": 100, "cache_dir": data.parent / "cache"} | options
    return open_cohort(PtbXl(), data, progress=lambda *_: reads.append(1), **options), len(reads)


def signal_file(records, at=0):
    return Path(records["file"][at]).with_suffix(".dat")


def test_only_what_changed_is_read_again(data, monkeypatch):
    assert opened(data, splits=["train"])[1] == 12
    cold, reads = opened(data)
    assert reads == 8
    warm, reads = opened(data)
    assert reads == 0 and warm.records.equals(cold.records) and warm.sketches.equals(cold.sketches)

    first, second = signal_file(cold.records, 0), signal_file(cold.records, 1)
    first.write_bytes(second.read_bytes())
    first.with_suffix(".hea").write_text(second.with_suffix(".hea").read_text().replace(second.stem, first.stem))
    changed, reads = opened(data)
    assert reads == 1 and changed.records["waveform"][0] == cold.records["waveform"][1]
    assert "Records whose samples repeat another record's: 1." in changed.notes

    monkeypatch.setattr(survey, "_reading_code", lambda: "edited")
    assert opened(data)[1] == 20


def test_a_damaged_cache_and_two_writers_do_no_harm(data):
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(opened, [data, data])
    (cache,) = (data.parent / "cache").iterdir()
    assert opened(data)[1] == 0
    cache.write_bytes(cache.read_bytes()[:200])
    assert opened(data)[0].records.equals(one[0].records) and one[0].records.equals(other[0].records)


def test_the_records_do_not_depend_on_where_the_files_are(data, tmp_path):
    before = opened(data)[0].records
    assert opened(data.rename(tmp_path / "moved"))[0].records.drop("file").equals(before.drop("file"))


def test_other_splits_are_not_touched(data, monkeypatch):
    test_files = {Path(file).stem for file in opened(data)[0].split("test")["file"]}
    touched, stat = set(), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: touched.add(Path(path).stem) or stat(path, **options))
    cohort, reads = opened(data, splits=["train", "validation"], cache_dir=None)
    assert reads == cohort.expected == 16 and len(touched) >= 16 and not touched & test_files


def test_one_bad_record_in_over_a_hundred_is_excluded_but_not_one_in_a_small_split(tmp_path):
    data = tmp_path / "data"
    generate(data, records=200, external_records=1)
    whole = opened(data)[0]
    signal_file(whole.split("train")).write_bytes(b"cut")
    cohort = opened(data)[0]
    assert len(cohort.records) == 199 and not cohort.partial
    assert cohort.excluded.select("record", "split").rows() == [(whole.split("train")["record"][0], "train")]
    assert "shorter than its header" in cohort.excluded["reason"][0]

    signal_file(whole.split("test")).unlink()
    with pytest.raises(DataAbsentError, match="1 of 40 test records"):
        opened(data)


def test_half_a_download_is_refused_before_any_reading_unless_accepted(data):
    for file in sorted(data.glob("ptb-xl/records500/*/*.dat"))[:5]:
        file.unlink()
    (data / "ptb-xl/synthetic.json").rename(data / "marker")
    with pytest.raises(DataAbsentError) as raised:
        open_cohort(PtbXl(), data, rate_hz=500, progress=lambda *_: pytest.fail("a record was read"))
    for part in ("21,784 of 21,799", "ecgclip data fetch ptb-xl --rate 500", "--accept-partial ptb-xl"):
        assert part in str(raised.value)
    assert "/" not in str(raised.value)
    cohort = opened(data, rate_hz=500, accept_partial=True)[0]
    assert (cohort.partial, len(cohort.records), len(cohort.excluded), cohort.expected) == (True, 15, 5, 21_799)


def test_nothing_usable_is_absent_even_if_accepted(data):
    for options, message in [({"rate_hz": 1000}, "never upsampled"), ({"window_s": 12}, "shorter than the 12 s")]:
        with pytest.raises(DataAbsentError, match=message):
            opened(data, accept_partial=True, **options)
    shutil.rmtree(data / "ptb-xl/records500")
    with pytest.raises(DataAbsentError, match="20 of 20"):
        opened(data, rate_hz=500, accept_partial=True)


def test_chapman_is_all_test_when_external_and_short_in_every_split_when_partial(data):
    assert open_cohort(Chapman(), data, rate_hz=100, external=True).records["split"].to_list() == ["test"] * 10
    (data / "ecg-arrhythmia/synthetic.json").unlink()
    with pytest.raises(DataAbsentError, match="10,237 of 10,247"):
        open_cohort(Chapman(), data, rate_hz=100, external=True)
    with pytest.raises(DataAbsentError, match="--accept-partial chapman"):
        open_cohort(Chapman(), data, rate_hz=100, splits=["train"])
