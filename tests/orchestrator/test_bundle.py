import runpy
import zipfile

from ecgclip_core.data.files.read import find_ecgs, read_ecg
from ecgclip_core.inference import from_pretrained, zero_shot
from orchestrator.engine.bundle import bundled
from orchestrator.engine.sources import source_file
from orchestrator.engine.symbols import symbol_of
from orchestrator.experiment.export import export_models
from tests.bundles import loaded


def test_the_bundled_module_scores_as_the_package_does(released_model, generated, tmp_path, monkeypatch):
    code = released_model.with_name("modeling_ecgclip.py").read_text()
    assert "import ecgclip_core" not in code and "from ecgclip_core" not in code
    alone = loaded(code, tmp_path, "modeling_alone", monkeypatch)
    signal = read_ecg(next(find_ecgs([generated]))).signal_mv
    for prompts in (None, ["hypertrophy"]):
        found = alone.zero_shot(alone.from_pretrained(released_model), signal, 500, prompts)
        assert found == zero_shot(from_pretrained(released_model), signal, 500, prompts)


USER = """
import numpy as np
import gains
from gains import TABLE as LEADS
from ecgclip_core.data.ecg import as_ecg as checked

TABLE_SIZE = 1
TABLE_SIZE += 1
study = print("not part of the component")

def answer(study=0):
    from gains import doubled
    ecg = checked(np.sin(np.ones((8, 1)) * np.arange(1000)), 100, "I II V1 V2 V3 V4 V5 V6".split(), "mV")
    return doubled(LEADS["a"]) + gains.TABLE["b"] + TABLE_SIZE + study + ecg.rate_hz
"""


def test_a_users_files_are_bundled_with_only_what_they_use_and_names_do_not_clash(tmp_path, monkeypatch):
    (tmp_path / "gains.py").write_text("TABLE = {'a': 10}\nTABLE['b'] = 3\ndef doubled(x):\n    return 2 * x\n")
    module = loaded(USER, tmp_path, "users_file", monkeypatch)
    code = bundled([symbol_of(module.answer)], "")
    (tmp_path / "gains.py").unlink()
    (tmp_path / "whole.py").write_text(code.replace("\n\n\n_define_own_components()", "\n    return answer\n"))
    assert runpy.run_path(tmp_path / "whole.py")["_define_own_components"]()() == 125
    assert "not part of the component" not in code and "gains import" not in code


def test_a_library_is_not_followed_wherever_it_is_installed(tmp_path, monkeypatch):
    for folder, name in (
        ("other/site-packages", "layered_library"),
        ("target", "targeted_library"),
        ("project", "own_module"),
    ):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / f"{name}.py").touch()
        monkeypatch.syspath_prepend(tmp_path / folder)
    (tmp_path / "target/targeted_library-1.dist-info").mkdir()
    assert [bool(source_file(name)) for name in ("layered_library", "targeted_library", "own_module")] == [
        False,
        False,
        True,
    ]


def test_ray_uploads_no_exported_weights_and_the_users_own_rules_stay(trained, tmp_path):
    from ray._private.runtime_env.packaging import create_package

    (tmp_path / "project/out").mkdir(parents=True)
    (tmp_path / "project/out/.rayignore").write_text("notes.txt")
    (tmp_path / "project/out/notes.txt").touch()
    for _ in range(2):
        export_models(trained.plan.store, trained.journal(), tmp_path / "project/out")
    create_package(str(tmp_path / "project"), tmp_path / "upload.zip", include_gitignore=True)
    names = zipfile.ZipFile(tmp_path / "upload.zip").namelist()
    assert sorted(names) == ["out/.rayignore", "out/modeling_ecgclip.py", "out/requirements.txt"]
