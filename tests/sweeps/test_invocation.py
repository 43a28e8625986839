import json
import subprocess
import sys

import polars as pl
import pytest

from sweeps.cli.invocation import commands, overrides
from tests.processes import ROOT


def test_set_reads_numbers_words_and_collections():
    given = ["a=1e-4", "b=10", "c=null", "d=false", "e=resnet18.a1_in1k", "f=[16, 32]", "g={sex: male}"]
    assert list(overrides(given).values()) == [1e-4, 10, None, False, "resnet18.a1_in1k", [16, 32], {"sex": "male"}]


def test_the_published_command_holds_no_path_and_no_password(monkeypatch):
    arguments = [
        "--data=/home/someone",
        "--external",
        "ward=/x/smith.csv",
        "--store",
        "s3://key:secret@bucket",
        "--only",
        "vit*",
    ]
    monkeypatch.setattr(sys, "argv", ["/home/someone/smith.py", *arguments])
    typed, public = commands(built_in=False)
    assert public == "ecgclip run STUDY.py --data DATA --external EXTERNAL --only 'vit*'"
    assert "/x/smith.csv" in typed and "secret" not in typed


@pytest.mark.slow
def test_an_own_cohort_trains_or_validates_but_not_on_the_training_records(
    trained, generated, released_model, tmp_path
):
    records = trained.cohorts.usable()[0].records.filter("scored")
    records.select("file", "patient", "report", labels=pl.col("labels:superclass").list.join(";")).write_csv(
        tmp_path / "own.csv"
    )

    def planned(*options):
        command = [
            sys.executable,
            ROOT / "sweeps/ablations.py",
            "--preset",
            "demo",
            "--store",
            "store",
            "--dry-run",
            "--json",
        ]
        return subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)

    steps = [step["step"] for step in json.loads(planned("--cohort", "own.csv", "--init-from", released_model).stdout)]
    assert [step for step in steps if step.startswith("train")] == ["train Fine-tuned"]
    assert "inputs Scalogram, 100 Hz, own test" in steps
    leaking = planned("--data", generated, "--external", "own.csv")
    assert leaking.returncode == 2 and "waveform" in leaking.stderr
