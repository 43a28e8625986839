"""The protocol's counts, on the real records that ECGCLIP_TEST_DATA names."""

import os
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.data.leakage import find_leaks
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.snomed import CHALLENGE_MAPPING, unmapped_codes
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.sources.wfdb_folder import WfdbFolder
from ecgclip_core.data.tables import read_table

DATA = Path(os.environ.get("ECGCLIP_TEST_DATA", ""))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA.name, reason="ECGCLIP_TEST_DATA is not set")]


def needed(name):
    if not (DATA / name).exists():
        pytest.skip(f"ECGCLIP_TEST_DATA has no {name}")
    return DATA / name


@pytest.fixture(scope="module")
def ptb_xl():
    return open_cohort(PtbXl(), needed("ptb-xl"), rate_hz=100)


@pytest.fixture(scope="module")
def chapman():
    return open_cohort(Chapman(), needed("ecg-arrhythmia"), rate_hz=100, external=True, accept_partial=True)


def test_ptb_xl_has_the_protocols_counts(ptb_xl):
    assert (len(ptb_xl.records), len(ptb_xl.excluded), ptb_xl.partial, ptb_xl.synthetic) == (21_799, 0, False, False)
    train, validation, test = (ptb_xl.split(split).filter("scored") for split in ("train", "validation", "test"))
    assert (len(train), len(validation), len(test), test["patient"].n_unique()) == (17_084, 2_146, 2_158, 1_877)
    assert label_matrix(test, "superclass", SUPERCLASSES).sum(axis=0).tolist() == [963, 550, 521, 496, 262]
    assert [(test["sex"] == sex).sum() for sex in ("male", "female")] == [1_110, 1_048]
    assert [test["age"].is_between(*band).sum() for band in [(0, 50), (51, 65), (66, 90)]] == [558, 635, 965]
    assert set(test["labels:subclass"].explode()) == set(ptb_xl.tasks["subclass"])
    as_published = pl.read_csv(needed("ptb-xl/ptbxl_database.csv"), infer_schema=False)["report"].str.strip_chars()
    assert (as_published != ptb_xl.records["report"]).sum() == 571


def test_chapman_has_the_protocols_counts(chapman):
    assert "JS01052" in chapman.excluded["record"]
    if len(chapman.records) != 596:
        pytest.skip("The counts are those of a sample of 597 records")
    held = label_matrix(chapman.records, "superclass", SUPERCLASSES)
    assert held.sum(axis=0).tolist() == [278, 3, 157, 72, 88] and (~held.any(axis=1)).sum() == 67


def test_different_records_are_never_taken_for_one(ptb_xl, chapman):
    assert find_leaks(ptb_xl).is_empty() and find_leaks(ptb_xl, chapman).is_empty()


def test_every_500_hz_record_is_recognised_as_its_100_hz_copy(ptb_xl):
    fast = open_cohort(WfdbFolder(path=needed("ptb-xl/records500/00000")), None, rate_hz=500, external=True)
    leaks = find_leaks(replace(ptb_xl, records=ptb_xl.records.with_columns(split=pl.lit("train"))), fast)
    assert [f"{id:0>5}_hr" for id in leaks["training_record"]] == fast.records["record"].to_list()


def test_the_challenges_copy_of_ptb_xl_is_a_leak(ptb_xl):
    others = open_cohort(WfdbFolder(path=needed("other-sources")), None, rate_hz=100, external=True)
    assert find_leaks(ptb_xl, others).rows() == [("waveform", "challenge-2021/HR00001", "1")]


@pytest.mark.parametrize("table", ["dx_mapping_scored.csv", "dx_mapping_unscored.csv"])
def test_every_code_of_the_challenge_is_known(table):
    codes = read_table(needed(f"challenge-2021/{table}"), ["snomedctcode"])["snomedctcode"].to_list()
    assert len(codes) >= 30 and unmapped_codes([codes], CHALLENGE_MAPPING) == {}
