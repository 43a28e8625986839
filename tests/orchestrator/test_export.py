"""An export loses nothing of the user's, leaks nothing, and predicts what the study's model did."""

import json
import sqlite3
import subprocess
import sys

import pytest

from ecgclip_core.errors import InputError
from orchestrator.experiment.export import export_models
from orchestrator.studies.clip.declaration import file_stems
from orchestrator.tracking.load import load_study
from orchestrator.tracking.sync import Sync
from reports.build import write_report
from sweeps.presets import DEMO
from tests.orchestrator.user_projects import in_project, leads, write
from tests.studies import QUICK, one_model, run

SMALL = QUICK.changed({"encoder": DEMO.resnet1d, "input": "Waveform", "train.epochs": 1})


def test_files_that_an_export_replaces_are_kept(trained, tmp_path):
    theirs = {"requirements.txt": b"numpy==1.0\n", "main.safetensors": b"last month's model"}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    said = []
    for _ in range(2):
        export_models(trained.plan.store, trained.journal(), tmp_path, said.append)
    assert sorted(file.read_bytes() for file in tmp_path.glob("*.earlier-*")) == sorted(theirs.values())
    assert len(said) == 2 and all("is kept as" in line for line in said)


def test_weights_that_were_trained_anew_are_not_exported_under_the_earlier_card(trained, tmp_path):
    steps = [{"id": node.id, "stamp": "earlier"} for node in trained.plan.nodes.values()]
    with pytest.raises(InputError, match="trained anew"):
        export_models(trained.plan.store, trained.journal() | {"steps": steps, "command": ""}, tmp_path)


def test_names_in_any_script_get_files_of_their_own():
    stems = file_stems(["心电图", "时间片", "A+", "A-", "a", "?", "One token"])
    assert len(set(stems.values())) == 7
    assert (stems["心电图"], stems["One token"]) == ("心电图", "one-token")


def studied(folder, generated, files, changes=None, variables=None):
    write(folder, files)
    with in_project(folder, variables):
        import lab

        recipe = SMALL.changed({"input": lab.INPUT} | (changes or {}))
        program = run(one_model(recipe), folder / "store", generated, only=("zero-shot",))
        return program, program.journal(), program.snapshot()


KEEPS = "kept = signal.clone()\nkept[:, {}:] = 0\nreturn kept.half()"


@pytest.mark.slow
def test_nothing_secret_or_local_is_published_and_the_file_that_a_model_needs_goes_with_it(tmp_path, generated):
    project, out = tmp_path / "Zqx home/project", tmp_path / "out"
    fields = f"file: Path = {str(project / 'leads.txt')!r}\nlicence: Path\napi_key: str = 'Zqx-key-1'\nnote: str"
    made = f"INPUT = Leads(licence={str(project / 'licence.txt')!r}, note='see {tmp_path}/Zqx/notes')"
    files = {"leads.txt": "3", "licence.txt": "Zqx"}
    files["lab.py"] = "KEYS = {'WANDB_KEY': 'Zqx-0123456789abcdef0123'}"
    files["lab.py"] += leads("len(KEYS)\n" + KEEPS.format("int(Path(self.file).read_text())"), fields) + made
    options = {"text.options": {"token": "Zqx-token", "cache_dir": str(project / "cache")}}
    program, journal, snapshot = studied(project, generated, files, options)
    store = program.plan.store
    Sync(store, "demo")(snapshot, "finished")
    write_report(load_study(store), out)
    export_models(store, journal, out)

    assert (out / "leads.txt").read_text() == "3" and not (out / "licence.txt").exists()
    published = [file for top in (out, store.local / "mlflow/artifacts") for file in top.rglob("*") if file.is_file()]
    assert [file.name for file in published if b"Zqx" in file.read_bytes()] == []
    with sqlite3.connect(store.local / "mlflow/mlflow.db") as database:
        assert "Zqx" not in str([database.execute(f"SELECT * FROM {name}").fetchall() for name in ("params", "tags")])
    assert not [
        file for top in ("results", "code") for file in (store.local / top).rglob("*.*") if b"Zqx-" in file.read_bytes()
    ]
    script = "from modeling_ecgclip import *; print(reference_embedding(from_pretrained('out/main.safetensors').clip))"
    found = subprocess.check_output(
        [sys.executable, "-c", f"import sys; sys.path.append('out'); {script}"], cwd=tmp_path
    )
    expected = store.manifest(journal["release"]["models"]["main.safetensors"]["scores"])["facts"]["reference"]
    assert json.loads(found) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_constant_from_the_environment_is_exported_with_its_value(tmp_path, generated):
    files = {"lab.py": "N = int(os.environ.get('LEADS', 12))" + leads(KEEPS.format("N")) + "INPUT = Leads()"}
    program, journal, _ = studied(tmp_path, generated, files, variables={"LEADS": "1"})
    export_models(program.plan.store, journal, tmp_path / "out")
    assert "    N = 1\n" in (tmp_path / "out/modeling_ecgclip.py").read_text()


@pytest.mark.slow
def test_a_variable_that_is_read_in_a_rare_branch_stops_the_export(tmp_path, generated):
    body = "if signal.max() > 1e9:\n    signal = signal * int(os.environ.get('LEADS', 0))\nreturn signal.half()"
    program, journal, _ = studied(
        tmp_path, generated, {"lab.py": leads(body) + "INPUT = Leads()"}, None, {"LEADS": "1"}
    )
    with pytest.raises(InputError, match="read the variable LEADS"):
        export_models(program.plan.store, journal, tmp_path / "out")


@pytest.mark.slow
def test_an_export_that_would_predict_something_else_is_refused(tmp_path, generated):
    files = {"lab.py": leads(KEEPS.format("self._n"), "_n: int = 12") + "INPUT = Leads()\nINPUT._n = 1"}
    program, journal, _ = studied(tmp_path, generated, files)
    with pytest.raises(InputError, match="gives other embeddings than the study's did"):
        export_models(program.plan.store, journal, tmp_path / "out")
    assert not (tmp_path / "out").exists()
