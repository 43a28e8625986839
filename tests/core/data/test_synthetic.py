import numpy as np
import polars as pl
import pytest
import wfdb
from scipy.io import loadmat

from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.data.leakage import find_leaks
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import InputError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    generate(folder, records=240, external_records=30)
    return folder


@pytest.fixture(scope="module")
def cohort(folder):
    return open_cohort(PtbXl(), folder, rate_hz=100)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_class_can_be_scored_in_every_slice(cohort):
    assert cohort.synthetic and len(cohort.records) == 240 and set(cohort.records["fold"]) == set(range(1, 11))
    assert cohort.records["patient"].n_unique() < 240 and find_leaks(cohort).is_empty()
    for split in ("validation", "test"):
        held = label_matrix(cohort.split(split), "subclass", cohort.tasks["subclass"])
        assert held.shape[1] == 23 and held.any(axis=0).all() and not held.all(axis=0).any()
    groups = cohort.split("test").group_by("sex", (pl.col("age") > 50).cast(int) + (pl.col("age") > 65))
    assert [label_matrix(group, "superclass", SUPERCLASSES).any(axis=0).all() for _, group in groups] == [True] * 6


def test_classes_can_be_told_from_coarse_spectra_of_standardised_leads(folder, cohort):
    def features(records):
        signals = np.stack(
            [read_ecg(file).signal_mv[:, :: int(read_ecg(file).rate_hz) // 100] for file in records["file"]]
        )
        spectra = np.abs(np.fft.rfft(signals / signals.std(axis=2, keepdims=True)))[..., :400]
        return np.log1p(spectra.reshape(len(records), 12, 10, 40).max(axis=3)).reshape(len(records), -1)

    train = cohort.split("train")
    seen, labels = features(train), label_matrix(train, "superclass", SUPERCLASSES)
    seen -= seen.mean(axis=0)
    weights = np.linalg.solve(seen.T @ seen + 10 * np.eye(seen.shape[1]), seen.T @ labels)  # ridge regression
    for test in (cohort.split("test"), open_cohort(Chapman(), folder, rate_hz=100, external=True).records):
        for scores, held in zip(
            (features(test) @ weights).T, label_matrix(test, "superclass", SUPERCLASSES).T, strict=True
        ):
            assert (scores[held, None] > scores[~held]).mean() > 0.85


def test_other_libraries_read_the_same_samples(folder):
    slow, fast = (
        wfdb.read_record(folder / "ptb-xl" / name, layout="uniform").signals.values
        for name in ("records100/00000/00001_lr.hea", "records500/00000/00001_hr.hea")
    )
    np.testing.assert_array_equal(slow, np.asarray(fast)[::5])
    record = folder / "ecg-arrhythmia/WFDBRecords/01/010/JS00001.mat"
    np.testing.assert_allclose(loadmat(record)["val"] / 1000, read_ecg(record).signal_mv, atol=1e-6)


def test_the_files_follow_from_the_arguments_alone(tmp_path):
    generate(tmp_path / "a", records=12, external_records=5, seed=1)
    earlier = contents(tmp_path / "a")
    for name in "ab":
        generate(tmp_path / name, records=10, external_records=3)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert all(earlier[name] != content for name, content in contents(tmp_path / "a").items() if name.suffix == ".dat")


def test_real_data_is_never_overwritten(tmp_path):
    (tmp_path / "ecg-arrhythmia").mkdir()
    (tmp_path / "ecg-arrhythmia/RECORDS").write_text("real")
    with pytest.raises(InputError, match="not generated"):
        generate(tmp_path)
    assert list(contents(tmp_path).values()) == [b"real"]
