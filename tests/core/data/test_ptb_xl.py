import subprocess
import sys

import pytest

from ecgclip_core.data.source import Source, source_at, sources_at
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.ptb_xl import PtbXl, without_label_tail
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.settings import plain

DATABASE = """ecg_id,patient_id,age,sex,report,scp_codes,strat_fold,filename_lr,filename_hr
12,7.0,300.0,1,"mi. Edit: IMI 100","{'IMI': 0.0, 'AMI': 50.0, 'LAO/LAE': 100.0, 'SR': 0.0}",10,lr/12,hr/12
3,5.0,41.0,0,sinus rhythm,{'SR': 0.0},9,lr/3,hr/3
"""


@pytest.fixture
def data(tmp_path):
    generate(tmp_path / "data", records=10, external_records=2)
    return tmp_path / "data"


def test_a_worked_example_gives_the_protocols_labels(data):
    (data / "ptb-xl/ptbxl_database.csv").write_text(DATABASE)
    records = PtbXl().listing(data, 100).completed()
    assert records.select("record", "patient", "split", "report", "age", "sex", "scored").rows() == [
        ("3", "5", "validation", "sinus rhythm", 41, "male", False),
        ("12", "7", "test", "mi.", 90, "female", True),
    ]
    assert records["labels:superclass"].to_list() == [[], ["HYP", "MI"]]
    assert records["labels:subclass"].to_list() == records["statements"].to_list() == [[], ["AMI", "IMI", "LAO/LAE"]]
    assert records["file"][0].endswith("lr/3.hea")
    assert PtbXl().listing(data, 250).records["file"][0].endswith("hr/3.hea")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",10,", ",11,", "strat_fold"),
        ("3,5.0", "12,5.0", "ecg_id"),
        ("7.0", "", "patient_id"),
        ("'AMI'", "'X'", "define X"),
    ],
)
def test_a_damaged_database_is_refused(data, old, new, message):
    (data / "ptb-xl/ptbxl_database.csv").write_text(DATABASE.replace(old, new))
    with pytest.raises(InputError, match=message):
        PtbXl().listing(data, 100)


def test_label_codes_are_cut_from_a_report():
    assert without_label_tail("normal ecg. Edit: NORM 100, (NORM 100)") == "normal ecg."
    assert without_label_tail("t flatteningconsensus label derived from: NDT") == "t flattening"
    assert without_label_tail("edited by hand") == "edited by hand"


@pytest.mark.parametrize(
    ("source", "generated", "place"),
    [
        (PtbXl(), "ptb-xl", ""),
        (PtbXl(), "ptb-xl", "any name"),
        (PtbXl(), "ptb-xl", "physionet.org/files/ptb-xl/1.0.3"),
        (PtbXl(), "ptb-xl", "ptb-xl/ptb-xl-a-large-publicly-available-electrocardiography-dataset-1.0.3"),
        (Chapman(), "ecg-arrhythmia", "physionet.org/files/ecg-arrhythmia/1.0.0"),
        (Chapman(), "ecg-arrhythmia", "a-large-scale-12-lead-electrocardiogram-database-for-arrhythmia-study-1.0.0"),
    ],
)
def test_a_data_set_is_found_as_downloads_leave_it(data, tmp_path, source, generated, place):
    top = tmp_path / "downloads"
    (top / place).parent.mkdir(parents=True, exist_ok=True)
    (data / generated).rename(top / place)
    assert source.listing(top, 100).root == top / place
    assert source_at(top) == type(source)(path=top / place)


def test_a_missing_folder_or_another_data_set_is_absent_and_no_path_is_told(data):
    for folder, message in [
        (None, "--data"),
        (data / "nowhere", "does not exist"),
        (data / "ecg-arrhythmia", "another"),
    ]:
        with pytest.raises(DataAbsentError, match=f"{message}.*ecgclip data fetch ptb-xl") as raised:
            PtbXl().listing(folder, 100)
        assert str(data) not in str(raised.value)


def test_nothing_is_chosen_among_several_cohorts(data):
    assert {source.name for source in sources_at(data)} == {"ptb-xl", "chapman"}
    with pytest.raises(InputError, match="several cohorts"):
        source_at(data)
    generate(data / "more", records=10, external_records=1)
    (data / "more/ptb-xl").rename(data / "copy")
    with pytest.raises(InputError, match="copy and ptb-xl"):
        PtbXl().listing(data, 100)


def test_a_source_survives_json():
    source = Chapman(mapping={"AF": ("164889003",)})
    assert Source.model_validate(plain(source)) == source


def test_sources_import_without_the_table_libraries():
    modules = ", ".join(
        f"ecgclip_core.data.sources.{name}" for name in ("ptb_xl", "chapman", "manifest", "wfdb_folder")
    )
    code = f"import sys, {modules}; print([name for name in ('polars', 'numpy', 'wfdb') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
