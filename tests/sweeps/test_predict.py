import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from ecgclip_core.data.ecg import LEADS
from ecgclip_core.errors import InputError
from ecgclip_core.inference import from_pretrained, zero_shot
from sweeps.cli.predict import BATCH_FILES, predict
from tests.core.data.ecg_samples import beats, real, write_wfdb


@pytest.fixture
def run(released_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(predict)
    return lambda *given: CliRunner().invoke(app, [str(released_model), *map(str, given)], catch_exceptions=False)


def scores(result):
    return np.array([list(item["scores"].values()) for item in json.loads(result.stdout)])


def test_one_ecg_scores_the_same_in_every_format_and_from_python(run, released_model, tmp_path):
    signal = (beats(500) * 500).round() / 500
    write_wfdb(tmp_path / "a", signal[::-1], 500, leads=LEADS[::-1])
    np.save("b.npy", signal.T)
    pd.DataFrame(signal.T * 1000, columns=[f"{lead} (uV)" for lead in LEADS]).to_csv("c.csv", sep=";", decimal=",")
    result = run(".", "--rate", 500, "--json")
    expected = zero_shot(from_pretrained(released_model), signal, 500)
    assert result.exit_code == 0
    assert [item["scores"] for item in json.loads(result.stdout)] == [pytest.approx(expected, abs=1e-3)] * 3
    assert "research only" in result.stderr


def test_bad_files_cost_only_their_own_rows(run, released_model):
    count, bad = BATCH_FILES + 3, {1: beats()[:, :500], BATCH_FILES: beats() * 1000}
    signals = [bad.get(seed, beats(seconds=10 + 7 * (seed % 3), seed=seed)) for seed in range(count)]
    for seed, signal in enumerate(signals):
        np.save(f"{seed:02}.npy", signal)
    result = run(".", "absent.hea", "--rate", 100, "--json")
    items, model = json.loads(result.stdout), from_pretrained(released_model)

    assert result.exit_code == 1
    assert f"3 of {count + 1} files" in result.stderr
    assert [item["file"] for item in items] == [f"{seed:02}.npy" for seed in range(count)] + ["absent.hea"]
    assert "too short" in items[1]["error"] and "--units" in items[BATCH_FILES]["error"]
    assert all(("scores" in item) != ("error" in item) for item in items)
    for seed in (0, 2, BATCH_FILES - 1, BATCH_FILES + 1):
        assert items[seed]["scores"] == pytest.approx(zero_shot(model, signals[seed], 100), abs=1e-5)


def test_table_csv_and_json_agree_and_count_flat_leads_and_gaps(run):
    signal = beats()
    signal[11], signal[0, 5:8] = 0, np.nan
    np.save("a.npy", signal)
    table, as_csv, as_json = (run("a.npy", "--rate", 100, *form).stdout for form in ([], ["--csv"], ["--json"]))
    [item], [row] = json.loads(as_json), csv.DictReader(io.StringIO(as_csv))
    assert (item["flat_leads"], item["gap_samples"], row["flat_leads"], row["gap_samples"]) == (["V6"], 3, "V6", "3")
    assert {name: float(row[name]) for name in item["scores"]} == item["scores"]
    assert all(f"{score:.3f}" in table for score in item["scores"].values())
    assert "research only" in table and "flat: V6; interpolated samples: 3" in table


@pytest.mark.slow
def test_prompts_replace_the_classes_and_stay_text(run, released_model):
    prompts = ["=1+1", 'atrial, "fast"\nfibrillation \x1b[2J$\\x{$']
    np.save("@a.npy", beats())
    arguments = ["@a.npy", "--rate", 100, "--prompt", prompts[0], "--prompt", prompts[1]]
    [item] = json.loads(run(*arguments, "--json").stdout)
    assert item["scores"] == pytest.approx(zero_shot(from_pretrained(released_model), beats(), 100, prompts), abs=1e-5)
    header, row = csv.reader(io.StringIO(run(*arguments, "--csv").stdout))
    assert (header[1], row[0]) == ("'=1+1", "'@a.npy")
    assert header[2].startswith('atrial, "fast"\nfibrillation')
    table = run(*arguments, "--plot", "a.svg").stdout
    assert "\x1b" not in table and "not calibrated" in table


@pytest.mark.slow
def test_records_of_one_name_each_get_their_own_figure(run, tmp_path):
    write_wfdb(tmp_path / "x/a", beats())
    write_wfdb(tmp_path / "y/a", beats(seconds=25, seed=1))
    assert run("x", "y", "--plot", "figures").exit_code == 0
    first, second = (np.asarray(Image.open(tmp_path / "figures" / name)) for name in ("a.png", "a-2.png"))
    assert (first != second).mean() > 0.01


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["."], "no ECG was found"),
        (["a", "--csv", "--json"], "not both"),
        (["a", "--rate", "50"], "from 100"),
        (["a", "--units", "cm"], "--units must be"),
        (["a", "--prompt", " "], "needs some text"),
        (["a", "b", "--plot", "a.png"], "Give --plot a folder"),
        (["a", "--code", "absent.py"], "not a Python file"),
    ],
)
def test_wrong_options_are_refused(run, arguments, cause):
    with pytest.raises(InputError, match=cause):
        run(*arguments)


def test_a_model_with_ones_own_component_loads_with_code(run, released_model, tmp_path):
    own = type(from_pretrained(released_model).spec.input)
    with safe_open(released_model, "pt") as file:
        header = file.metadata()["ecgclip"].replace(f'"{own.__name__}"', '"MyOwnInput"')
    save_file(load_file(released_model), "own.safetensors", {"ecgclip": header})
    (tmp_path / "own.py").write_text(
        f"from {own.__module__} import {own.__name__} as Base\nclass MyOwnInput(Base): ..."
    )
    np.save("a.npy", beats())
    arguments = ["a.npy", "--rate", "100", "--json"]
    app = typer.Typer()
    app.command()(predict)
    assert "MyOwnInput" in str(CliRunner().invoke(app, ["own.safetensors", *arguments]).exception)
    with_code = CliRunner().invoke(app, ["own.safetensors", *arguments, "--code", "own.py"], catch_exceptions=False)
    assert with_code.stdout == run(*arguments).stdout


def test_importing_the_commands_imports_no_slow_library():
    code = "import sys, sweeps.cli.predict, sweeps.cli.fetch; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "matplotlib", "requests"} & set(loaded)


def test_every_record_from_other_hospitals_predicts(run):
    folder = real("other-sources")
    result = run(folder, "--json")
    assert result.exit_code == 0
    assert len(scores(result)) == len(list(folder.rglob("*.hea"))) > 0


def test_ptb_xl_record_1_agrees_with_itself(run):
    names = (
        "ptb-xl/records100/00000/00001_lr",
        "ptb-xl/records500/00000/00001_hr",
        "other-sources/challenge-2021/HR00001",
    )
    low, high, challenge = scores(run(*(real(f"{name}.hea") for name in names), "--json"))
    assert challenge == pytest.approx(high, abs=0.002)
    assert low == pytest.approx(high, abs=0.03)
