import numpy as np
import pytest

from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.source import source_at
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import DataAbsentError, InputError


@pytest.fixture
def listed(tmp_path):
    def listed(*lines):
        (tmp_path / "manifest.csv").write_text("\n".join(lines))
        return Manifest(path=tmp_path / "manifest.csv").listing(None, 100)

    return listed


def test_a_manifest_is_read_as_people_write_it(listed):
    records = listed(
        "File Name;Patient ID;Label;Report;Split;fs;Unit;Age;Gender;Ward;Record",
        "x\\b.csv;007;mi, cd;old mi;Val;500 Hz;uV;56,5;F;North;17",
        "./a.npy;P1;NORM;n/a;Training;;;>89;Male;;18",
    ).completed()
    assert records.drop("file", "scored", "problem").to_dict(as_series=False) == {
        "record": ["a.npy", "x/b.csv"],
        "patient": ["p1", "7"],
        "labels:superclass": [["NORM"], ["CD", "MI"]],
        "report": ["", "old mi"],
        "split": ["train", "validation"],
        "rate_hz": [None, 500],
        "units": [None, "uV"],
        "age": [90, 56.5],
        "sex": ["male", "female"],
        "ward": [None, "North"],
        "own_record": ["18", "17"],
    }


@pytest.mark.parametrize(
    "cell",
    ["MI;CD", "cd | mi", "MI CD", "MI+CD", "['MI', 'CD']", "['MI' 'CD']", "164865005,59118001", "164865005.0;CD"],
)
def test_two_labels_are_two_labels_however_written(listed, cell):
    assert listed("file,patient,labels", f'a,1,"{cell}"').records["labels:superclass"].to_list() == [["CD", "MI"]]


def test_own_classes_follow_the_superclasses_whatever_the_order_of_rows(listed):
    rows = ["a,1,low EF", "b,2,Amyloid;HYP", "c,3,Low ef", "d,4,", "e,5,unknown", "f,6,426783006"]
    listing = listed("file,patient,labels", *rows)
    assert listing.tasks == {"superclass": ("NORM", "HYP", "Amyloid", "Low ef")}
    assert listing.records["scored"].to_list() == [True, True, True, True, False, True]
    again = listed("file,patient,labels", *reversed(rows))
    assert again.tasks == listing.tasks and again.records.equals(listing.records)


def test_without_labels_nothing_is_scored(listed):
    listing = listed("file,patient,report", "a,1,sinus rhythm")
    assert listing.tasks == {} and not listing.records["scored"].any()


def test_patients_stay_together_and_adding_records_moves_nobody(listed):
    rows = [f"f{at},{patient}" for at, patient in enumerate(np.random.default_rng(0).integers(1000, size=2000))]
    few, many = (listed("file,patient", *rows[:count]).completed().select("patient", "split") for count in (500, 2000))
    assert set(few.rows()) <= set(many.rows()) and len(many.unique()) == many["patient"].n_unique()
    assert 0.75 < (many["split"] == "train").mean() < 0.85 and many["split"].n_unique() == 3


def test_spellings_of_one_patient_id_are_one_patient(listed):
    ids = ["1001", "01001", "1001.0", "1.001", "1 001"]
    assert set(listed("file,patient", *(f"f{at},{id}" for at, id in enumerate(ids))).records["patient"]) == {"1001"}


@pytest.mark.parametrize(
    ("column", "row", "message"),
    [
        ("sex", "b,2,1", "0 and 1 mean either"),
        ("age", "b,2,1961", "age is 1961"),
        ("labels", "b,2,1", "names no class"),
        ("labels", 'b,2,"164,865,005,591,180,000"', "names no class"),
        ("labels", "b,2,1.64865E+16", "names no class"),
        ("labels", "./a,1,MI", "in row 1 too"),
        ("labels", "b,1.23457E+11,MI", "rounded the patient id"),
    ],
)
def test_an_ambiguous_cell_is_refused_by_its_row(listed, column, row, message):
    with pytest.raises(InputError, match=f"row 2 under the header: .*{message}"):
        listed(f"file,patient,{column}", "a,1,", row)


def test_a_row_without_a_split_is_refused_when_others_have_one(listed):
    with pytest.raises(InputError, match="train, validation or test"):
        listed("file,patient,split", "a,1,test", "b,2,")


def test_unusable_rows_are_excluded_and_what_may_be_published_names_nobody(tmp_path, listed):
    generate(tmp_path, records=10, external_records=1)
    (tmp_path / "SECRET.xml").write_text("SECRET")
    good = "ptb-xl/records100/00000/0000"
    listed(
        "file,patient,labels",
        *(f"{good}1_lr,SECRET1,MI", f"{good}2_lr.dat,SECRET2,CD", f"{good}3_lr.hea,,CD"),
        *("SECRET.hea,SECRET4,MI", "SECRET.xml,SECRET5,MI", ",SECRET6,MI"),
    )
    source = source_at(tmp_path)
    with pytest.raises(DataAbsentError, match="--accept-partial own") as raised:
        open_cohort(source, None, rate_hz=100)
    cohort = open_cohort(source, None, rate_hz=100, accept_partial=True)
    assert cohort.private and (len(cohort.records), cohort.excluded["reason"].n_unique()) == (2, 4)
    published = [str(raised.value), cohort.name, cohort.title, *cohort.notes, *cohort.excluded["reason"]]
    assert "secret" not in " ".join(published).lower()
