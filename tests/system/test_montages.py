import json
import re
import sys

import numpy as np
import polars as pl
import pytest

from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.signal.representation import stored_inputs
from orchestrator.engine.store import Store
from orchestrator.steps.inputs import stored_windows
from sweeps.api import PtbXl, Scalogram, Signal, Waveform, montages
from tests.processes import ROOT

pytestmark = pytest.mark.slow


def test_the_manuals_dataset_holds_what_a_study_trains_on(start, tmp_path, generated, trained):
    example = re.search(r"as a Ray Dataset\n\n```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)[1]
    saving = "import numpy\nnumpy.savez('rows', **{row['record']: row['montage'] for row in dataset.take_all()})"
    (tmp_path / "example.py").write_text(example.replace("~/ecg", str(generated)) + saving)
    process = start([sys.executable, "example.py"])
    assert ", 1, 128, 225)" in process.wait()
    records, rows = trained.cohorts.usable()[0].split("validation")["record"], np.load(tmp_path / "rows.npz")
    (stored,) = (n.result for n in trained.plan.nodes.values() if n.step.kind == "inputs" and "validation" in n.name)
    tiles = stored_windows(stored).take(np.arange(len(records)))
    assert sorted(rows) == sorted(records) and tiles.shape[1:] == (12, Scalogram().scales, Scalogram().columns)
    for record, own in zip(records, tiles, strict=True):
        montage = np.block([[own[3 * row + column] for column in range(3)] for row in range(4)])
        np.testing.assert_array_equal(np.rint(255 * rows[record][0]), montage)


LONG = """
import json, sys
from pathlib import Path
from benchmarks.orchestration import computed
from ecgclip_core.data.opening import open_cohort
from orchestrator.cluster.execution import ray_cluster
from orchestrator.engine.store import Store
from orchestrator.steps.inputs import Inputs
from orchestrator.experiment.cohorts import files_of
from sweeps.api import *

class Broken(Representation):
    def compute(self, signal, rate_hz):
        return 1 / 0

records = files_of(open_cohort(Manifest(path="long.csv"), None, rate_hz=100, external=True), "test")
with ray_cluster(store := Store("store")) as cluster:
    (result,) = computed(store, cluster, [Inputs(label="", records=records, signal=Signal(), input=Waveform())])
    try:
        computed(store, cluster, [Inputs(label="", records=records, signal=Signal(), input=Broken())])
    except RuntimeError as error:
        Path("found.json").write_text(json.dumps([result.manifest["id"], str(error)]))
"""


def test_long_records_stay_whole_and_in_order_where_ray_data_splits_a_block(start, tmp_path, generated):
    files = sorted(generated.glob("ptb-xl/records100/*/*.hea"))[:36]
    signals = [np.tile(read_ecg(file).signal_mv, 330 if at % 4 else 1) for at, file in enumerate(files)]
    for at, signal in enumerate(signals):
        np.save(tmp_path / f"{at:02}.npy", signal.T)
    names = [f"{at:02}.npy" for at in range(len(files))]
    pl.DataFrame({"file": names, "patient": names, "rate": 100, "units": "mV"}).write_csv(tmp_path / "long.csv")
    (tmp_path / "long.py").write_text(LONG)
    start([sys.executable, "long.py"], env={"PYTHONPATH": str(ROOT)}).wait()
    result_id, error = json.loads((tmp_path / "found.json").read_text())
    windows = stored_windows(Store(tmp_path / "store").result(result_id))
    assert len(windows.shards) > 1 and error == "ZeroDivisionError: division by zero"
    assert np.bincount(windows.owners).tolist() == [signal.shape[1] // 1000 for signal in signals]
    firsts = stored_inputs(np.stack([signal[:, :1000] for signal in signals]), Signal(), Waveform())
    np.testing.assert_allclose(windows.take(np.arange(len(windows))), firsts[windows.owners], atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cohort": PtbXl}, "cohort must be"),
        ({"signal": {"rate_hz": 50}}, "signal must be"),
        ({"input": "Scalogram"}, "input must be"),
        ({"split": "fold 9"}, "no split"),
        ({}, "Pass data=DIR"),
    ],
)
def test_bad_arguments_are_named_as_python_spells_them(arguments, message):
    with pytest.raises(InputError, match=message):
        montages(**{"cohort": PtbXl(), "input": Scalogram()} | arguments)
