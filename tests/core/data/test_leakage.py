import numpy as np
import pytest
from scipy.signal import resample_poly

from ecgclip_core.data.ecg import Ecg
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.data.leakage import SAME_WAVEFORM_COSINE, _near, find_leaks, refuse_leaks
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.sketch import sketch
from ecgclip_core.data.sources.chapman import Chapman
from ecgclip_core.data.sources.manifest import Manifest
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.data.sources.wfdb_folder import WfdbFolder
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import DataAbsentError, InputError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaks")
    generate(folder, records=30, external_records=10)
    return folder


def record(data, number, rate_hz=100):
    return data / f"ptb-xl/records{rate_hz}/00000/{number:05d}_{'lr' if rate_hz == 100 else 'hr'}.hea"


def cohort_of(path, rows, external=False, **settings):
    path.write_text("\n".join(["file,patient,split", *(",".join(map(str, row)) for row in rows)]))
    return open_cohort(Manifest(path=path, **settings), None, rate_hz=100, external=external)


def test_a_copy_at_another_rate_under_other_names_is_found_and_nothing_else(data):
    training = open_cohort(PtbXl(), data, rate_hz=100)
    refuse_leaks(training, [open_cohort(Chapman(), data, rate_hz=100, external=True)])
    copy = open_cohort(WfdbFolder(path=data / "ptb-xl/records500"), None, rate_hz=100, external=True)
    seen = [*training.split("train")["record"], *training.split("validation")["record"]]
    assert set(find_leaks(training, copy).rows()) == {("waveform", f"00000/{id:0>5}_hr", id) for id in seen}
    with pytest.raises(InputError, match="24 with the same waveform") as raised:
        refuse_leaks(training, [copy])
    assert not isinstance(raised.value, DataAbsentError)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(("patient", "number", "shared"), [("secret", 2, "patient"), ("other", 1, "waveform")])
def test_a_leak_within_a_manifest_stops_the_run_and_names_nobody(data, tmp_path, split, patient, number, shared):
    rows = [(record(data, 1), "SECRET", split), (record(data, number, 500), patient, "test")]
    with pytest.raises(InputError, match=f": 1 with the same {shared}\\.") as raised:
        refuse_leaks(cohort_of(tmp_path / "m.csv", rows))
    assert "secret" not in str(raised.value).lower() and "0000" not in str(raised.value)


def test_patient_ids_are_compared_only_within_one_register(data, tmp_path):
    training = cohort_of(tmp_path / "a.csv", [(record(data, 1), 5, "train")])
    rows = [(record(data, 2), 5, "train")]
    with pytest.raises(InputError, match="same patient"):
        refuse_leaks(training, [cohort_of(tmp_path / "b.csv", rows, external=True)])
    elsewhere = cohort_of(tmp_path / "b.csv", rows, external=True, patient_register="another hospital")
    assert find_leaks(training, elsewhere).is_empty()


@pytest.mark.parametrize("rate_hz", [128, 257, 360, 1000])
def test_a_sketch_ignores_rate_gain_offset_and_what_follows_ten_seconds(data, rate_hz):
    ecg = read_ecg(record(data, rate_hz % 29, 500))
    changed = resample_poly(np.tile(ecg.signal_mv, 2), rate_hz, 500, axis=1) * 5 + 1
    one, other = (np.frombuffer(sketch(each), np.int8) for each in (ecg, Ecg(changed.astype(np.float32), rate_hz)))
    assert np.corrcoef(one, other)[0, 1] > 0.995


def test_the_pruned_search_finds_what_comparing_all_pairs_finds():
    rng = np.random.default_rng(0)
    known, queries = rng.normal(size=(2, 2000, 64))
    queries[::2] = known[:1000] + 0.12 * queries[::2]
    known, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (known, queries))
    everything = set(zip(*np.nonzero(queries @ known.T >= SAME_WAVEFORM_COSINE), strict=True))
    assert len(everything) > 990 and set(zip(*_near(queries, known), strict=True)) == everything
