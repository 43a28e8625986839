import json

import pytest
import typer
from typer.testing import CliRunner

from sweeps.cli.check import check, generate

app = typer.Typer()
app.command()(check)
app.command()(generate)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def data(tmp_path):
    assert "synthetic" in run("generate", tmp_path / "data", "--records", 20, "--external-records", 6)
    return tmp_path / "data"


def test_every_cohort_is_accounted_for(data):
    folder = data / "ecg-arrhythmia/WFDBRecords/01/010"
    (folder / "JS00002.hea").write_text("JS00002 12 500 500000/mV 16 0 15 31255 0 I\n")
    (folder / "JS00003.hea").write_text((folder / "JS00003.hea").read_text().replace("#Dx: ", "#Dx: 999999001,"))
    chapman, ptb_xl = json.loads(run("check", data, "--json"))
    assert (chapman["kept"], chapman["excluded"], chapman["total"]) == (5, 1, 6)
    assert chapman["unmapped_codes"] == {"999999001": 1} and chapman["rates_hz"] == {"500": 5}
    assert sum(group["records"] for name, group in ptb_xl["groups"].items() if name.startswith("fold")) == 20
    assert ptb_xl["shortfall"] is None and ptb_xl["lengths_s"]["longest"] == 10
    text = run("check", data)
    for part in ("5 kept + 1 excluded = 6 total", "malformed", "JS00002", "999999001", "fold 10", "--accept-partial"):
        assert part in text


def test_leaks_are_named_and_a_manifests_text_stays_text(data, tmp_path):
    file = "data/ptb-xl/records500/00000/0000{}_hr"
    rows = [f"{file.format(1)},7,train,[bold]x[/y]", f"{file.format(2)},7,test,MI", "gone\x1b[2J,8,test,MI"]
    (tmp_path / "own.csv").write_text("\n".join(["file,patient,split,labels", *rows]).replace("[bold]", "a[bold]"))
    text = run("check", tmp_path / "own.csv", data / "ptb-xl")
    assert f"Leak: {file.format(2)} has the patient of training record {file.format(1)}\n" in text
    assert f"Leak: 1 has the waveform of training record {file.format(1)} in {tmp_path}/own.csv" in text
    assert "a[bold]x[/y]" in text and "gone?[2J" in text and "Not assessed" in text


def test_a_cohort_with_nothing_usable_is_still_reported(data):
    assert "0 kept + 20 excluded = 20 total" in run("check", data / "ptb-xl", "--window", 30)
