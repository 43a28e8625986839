"""What ecgclip 0.1.0 stored opens whole."""

import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ecgclip_core.inference import from_pretrained, zero_shot
from tests import format_1
from tests.processes import BIN, statuses

pytestmark = pytest.mark.slow
STUDY = [sys.executable, "study.py", "--store", "store", "--preset", "demo", "--only", "zero-shot", "--only", "inputs"]
SECRET = b"letmein"  # 0.1.0 published it


@pytest.fixture
def folder(tmp_path):
    return format_1.unpacked(tmp_path / "project")


def output_of(folder, *command):
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def cells(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def assert_predicts_the_same(folder, weights):
    model, signal = from_pretrained(weights), np.load(folder / "cohort/35.npy")
    expected = json.loads((folder / "predicted.json").read_text())
    assert zero_shot(model, signal, 100, units="uV") == pytest.approx(expected["own"], abs=1e-4)
    assert zero_shot(model, signal, 100, ["fast"], units="uV") == pytest.approx(expected["prompted"], abs=1e-4)


def test_only_what_ran_the_users_code_is_stale_and_dry_run_says_why(folder):
    steps = json.loads(output_of(folder, *STUDY, "--dry-run", "--json"))
    stale = {step["step"]: step["why"] for step in steps if step["state"] in ("stale", "to run")}
    assert stale and all("Slopes" in name for name in stale)
    assert "0.1.0 made it, and did not follow all that Slopes depends on" in next(iter(stale.values()))
    assert next(step for step in steps if step["step"] == "train Model")["state"] == "cached"


def test_vouching_for_that_code_gives_the_same_cells_and_runs_with_nothing_computed(folder):
    runs = statuses(folder / "store/mlflow/mlflow.db")
    assert "none to run" in output_of(folder, *STUDY, "--keep-edited", "Slopes", "--out", "again")
    again = [cell for cell in cells(folder / "again/cells.csv") if cell["table"] != "calibration"]
    for old, new in zip(cells(folder / "cells.csv"), again, strict=True):
        assert new == old or (old["row"] == "Whole study" and new == old | {"run_id": new["run_id"]})
    # The study has one more table now, so it gets a run of its own beside the earlier one.
    assert len(statuses(folder / "store/mlflow/mlflow.db")) == len(runs) + 1
    assert "--keep-edited Slopes" in (folder / "again/README.md").read_text()
    assert output_of(folder, BIN / "ecgclip", "gc", "--store", "store").startswith("0 items")


def read_only(folder):
    """A command's prefix under which it cannot write to the folder."""
    if os.geteuid():
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        return []
    prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("root can write anywhere, and may not mount here")
    return prefix


def test_a_read_only_store_at_a_new_path_gives_its_report_and_its_model_without_the_secret(folder):
    prefix = read_only(folder / "store")
    output_of(folder, *prefix, BIN / "ecgclip", "report", "--store", "store", "--out", "report")
    output_of(folder, *prefix, BIN / "ecgclip", "export", "--store", "store", "--out", "new")
    assert cells(folder / "report/cells.csv") == cells(folder / "cells.csv")
    for name in ("export", "new"):
        assert_predicts_the_same(folder, folder / name / "main.safetensors")
    assert SECRET in (folder / "export/main.safetensors").read_bytes()
    assert not [file for file in (folder / "new").rglob("*.*") if SECRET in file.read_bytes()]
