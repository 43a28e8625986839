"""The language and explanation studies as a user first runs them: on Ray, with two workers, offline."""

import csv
import json
import subprocess
import sys

import polars as pl
import pytest

from tests.processes import BIN, ROOT, cells, documented_study, statuses

pytestmark = pytest.mark.slow


def by_place(report):
    return {(c["table"], c["row"], c["column"], c["metric"]): c for c in cells(report)}


def test_the_language_demo_finds_a_gain_only_where_the_signal_is_needed(start, tmp_path):
    command = [sys.executable, ROOT / "sweeps/language.py", "--store", tmp_path / "store"]
    assert "stands in for the pretrained language model" in start([*command, "--export", "out"]).wait()
    report = tmp_path / "store/reports/language-demo"
    found, card = by_place(report), (report / "README.md").read_text()
    needed, given = (
        found[f"{name}-gain-accuracy", "Gated tower", "All questions", "accuracy"]
        for name in ("statements", "given-away")
    )
    assert float(needed["low"]) > 10 and float(needed["p"]) < 0.01 and float(given["value"]) <= 0
    assert float(found["given-away-accuracy", "Gated tower", "Real ECG", "accuracy"]["value"]) > 90
    assert "statements, “Gated tower” uses the ECG" in card and "away, “Gated tower” shows no gain" in card
    assert {status for _, status in statuses(tmp_path / "store/mlflow/mlflow.db")} == {"FINISHED"}

    run = found["statements-accuracy", "Gated tower", "Real ECG", "accuracy"]
    (file,) = (tmp_path / "store/mlflow").rglob(f"{run['run_id']}/artifacts/answers/*.parquet")
    answers = pl.read_parquet(file)
    assert float(run["value"]) == pytest.approx(100 * (answers["real"] == answers["truth"]).mean())
    for row in answers.unique("real").iter_rows(named=True):
        (record,) = (tmp_path / "store/demo-data").rglob(f"{int(row['ecgs']):05}_lr.hea")
        ask = [
            BIN / "ecgclip",
            "ask",
            tmp_path / "out/statements-gated-tower.safetensors",
            record,
            row["question"],
            "--json",
        ]
        assert json.loads(subprocess.check_output(ask))["answer"] == row["real"]

    with (report / "questions-statements.csv").open() as listed:
        questions = list(csv.DictReader(listed))
    rows = [{"id": one["id"], "answer": one["truth"], "set": "statements"} for one in questions]
    rows += [row | {"answer": "", "condition": "zeros"} for row in rows]
    (tmp_path / "oracle.json").write_text(json.dumps(rows))
    assert "1 to run" in start([*command, "--scores", "Oracle=oracle.json"]).wait()
    assert float(by_place(report)["statements-gain-accuracy", "Oracle", "All questions", "accuracy"]["value"]) == 50


def test_the_explanation_demo_runs_every_step_and_says_what_stands_in(start, tmp_path):
    output = start([sys.executable, ROOT / "sweeps/explain.py", "--store", tmp_path / "store"]).wait()
    report = tmp_path / "store/reports/explain-demo"
    assert all("Fixed rules stand in as the writer" in text for text in (output, (report / "README.md").read_text()))
    found = by_place(report)
    assert all(one["value"] and one["run_id"] for one in found.values())
    assert float(found["classifier", "Macro average", "Classifier", "auroc"]["value"]) > 0.9
    assert float(found["permutation", "Fact pack in words", "Own minus permuted", "bertscore_f1"]["value"]) > 0


def test_a_study_of_a_new_kind_runs_from_one_file_outside_the_checkout(start, tmp_path):
    command = [sys.executable, documented_study(tmp_path, "experiments"), "--store", tmp_path / "store"]
    start([*command, "--seeds", "2", "--only", "Decades", "--export", "out"]).wait()
    found = by_place(tmp_path / "out")
    assert len(found["by-age", "Decades", "Normal", "brier"]["run_id"].split()) == 2
    assert found["by-age", "Halves", "Normal", "brier"]["reason"] == "not run"
    assert [status for _, status in statuses(tmp_path / "store/mlflow/mlflow.db")] == ["FINISHED"] * 3
    assert len(json.loads((tmp_path / "out/decades.json").read_text())) == 100
    (tmp_path / "store/results/notes.txt").write_text("Not ecgclip's.")
    assert "2 steps cached, 2 to run" in start([*command, "--seeds", "2", "--dry-run"]).wait()
