import pytest

from ecgclip_core.data.snomed import CHALLENGE_MAPPING, NO_CLASS_CODES
from ecgclip_core.data.source import source_at
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.wfdb_folder import WfdbFolder
from ecgclip_core.errors import DataAbsentError, InputError

HEADERS = {
    "JS00001": "#Age: 0\n#Sex: Male\n#Dx: 426783006",
    "JS00002": "# Age: 61\n# Sex: F\n# Dx: 426177001, 427393009",
    "JS00003": "#Age: NaN\n#Sex: Unknown\n#Dx: 426783006,164889003",
    "JS00004": "#Dx: 426783006,55827005,59931005",
    "JS00005": "#Dx: 713427006,999999001",
    "JS00006": "#Dx: Unknown",
    "JS10647": "#Dx: 426783006",
}


@pytest.fixture
def folder(tmp_path):
    inner = tmp_path / "Smith/WFDBRecords/01/010"
    inner.mkdir(parents=True)
    for name, comments in HEADERS.items():
        (inner / f"{name}.hea").write_text(f"{name} 12 500 5000\n{comments}\n")
    return tmp_path / "Smith"


def test_chapman_follows_the_protocol_and_leaves_out_ningbo(folder):
    listing = Chapman().listing(folder, 100)
    assert listing.completed().select("labels:superclass", "labels:strict", "scored", "age", "sex").rows() == [
        (["NORM"], ["NORM"], True, None, "male"),
        (["NORM"], [], True, 61, "female"),
        ([], [], True, None, None),
        (["STTC", "HYP"], [], True, None, None),
        ([], [], True, None, None),
        ([], [], False, None, None),
    ]
    assert listing.tasks == {"superclass": ("NORM", "STTC", "HYP"), "strict": ("NORM",)}
    assert "only a proxy, in 1 of its 1" in " ".join(listing.notes)


def test_a_wfdb_folder_is_private_and_knows_the_challenges_codes(folder):
    source = source_at(folder / "WFDBRecords/01")
    assert isinstance(source, WfdbFolder) and source.private and (source.name, source.title) == ("own", "Own cohort")
    listing = source.listing(None, 100)
    assert listing.records["record"].to_list() == [f"010/{name}" for name in HEADERS]
    assert listing.tasks["superclass"] == ("NORM", "STTC", "CD", "HYP")
    assert listing.unmapped == {"999999001": 1}


def test_a_users_mapping_replaces_the_default(folder, tmp_path):
    (tmp_path / "map.csv").write_text("Class;Code\nAF;164889003\ncd;713427006\nCD;59931005\n")
    for mapping in (tmp_path / "map.csv", {"AF": [164889003], "CD": ["713427006", "59931005"]}):
        listing = Chapman(mapping=mapping).listing(folder, 100)
        assert listing.tasks == {"superclass": ("CD", "AF")}
        assert listing.records["labels:superclass"].to_list() == [[], [], ["AF"], ["CD"], ["CD"], []]
    with pytest.raises(InputError, match="6 to 18 digits"):
        Chapman(mapping={"HYP": ["6.7741E+13"]}).listing(folder, 100)


def test_no_code_is_in_two_places():
    codes = [*NO_CLASS_CODES, *(code for members in CHALLENGE_MAPPING.values() for code in members)]
    assert len(codes) == len(set(codes))


def test_a_missing_folder_is_absent_and_not_named(tmp_path):
    with pytest.raises(DataAbsentError) as raised:
        WfdbFolder(path=tmp_path / "Smith").listing(None, 100)
    assert "Smith" not in str(raised.value)
