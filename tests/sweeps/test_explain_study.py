"""The explanation study with a real HTTP endpoint as writer, judge, condenser and translator."""

import csv
import json
import shutil
import subprocess

import pytest

from ecgclip_core.errors import InputError
from ecgclip_core.explain.chats.endpoint import Endpoint
from orchestrator.experiment.export import export_models
from orchestrator.steps.chat import Write, reports_in
from orchestrator.steps.classify import evidence_in
from reports.build import write_report
from sweeps.explain import explain
from sweeps.presets import DEMO
from tests.chat_server import REPORT, chat_server, text_of
from tests.processes import BIN
from tests.studies import cell, pending, plan_of, run

pytestmark = pytest.mark.slow
HOSTILE = "<script>alert(1)</script> [x](http://host) normal ECG"
SMALL = {"train.workers": 1, "train.epochs": 2, "ecgs": 20, "writing.overlays": 1}


def reply(body):
    text = text_of(body)
    if "Report A:" in text:
        return '{"winner": "A"}'
    if "Classifier output:" not in text:
        return "A condensed criterion." if "Summarise" in text else "In English."
    tag = len(body["messages"][0]["content"][0]["image_url"]["url"])  # differs from sheet to sheet
    return (
        "no JSON"
        if "Guide:" in text and tag % 5 == 0
        else json.dumps(REPORT | {"impression": f"{HOSTILE} {tag}{'!' * ('Guide:' in text)}"})
    )


def options(server, **more):
    chat = Endpoint(url=server.url, model="m")
    return {"overrides": SMALL | dict.fromkeys(("writer", "judge", "condenser", "translator"), chat) | more}


def nodes(runner, kind):
    return [node for node in runner.plan.nodes.values() if node.step.kind == kind]


def sample(runner):
    files = nodes(runner, "evidence")[0].step.records.value.select("file")
    return files.join(runner.cohorts.usable()[0].records, "file", maintain_order="left")


def valid_in_both(runner):
    arms = [reports_in(node.result) for node in runner.plan.nodes.values() if isinstance(node.step, Write)]
    return [None not in reports for reports in zip(*arms, strict=True)]


def declared():
    study = explain(DEMO)
    study.backbones = {}
    return study


@pytest.fixture(scope="module")
def server():
    with chat_server(reply) as running:
        yield running


@pytest.fixture(scope="module")
def finished(generated, server, tmp_path_factory):
    store = tmp_path_factory.mktemp("explained")
    counted = sum(node.step.calls() for node in pending(plan_of(declared(), store, generated, **options(server))))
    assert not server.seen
    program = run(declared(), store, generated, **options(server))
    assert 40 < len(server.seen) <= counted
    return program


def writings(server):
    return [one["body"] for one in server.seen if "Write a report" in text_of(one["body"])]


def test_no_label_or_reference_text_reaches_a_generation_prompt(finished, generated, server, tmp_path):
    """With other reports and labels in the test fold, every request is the same, so none is made again."""
    data, store = (
        shutil.copytree(generated, tmp_path / "data"),
        shutil.copytree(finished.plan.store.local, tmp_path / "store"),
    )
    with (data / "ptb-xl/ptbxl_database.csv").open() as file:
        rows = list(csv.DictReader(file))
    tested = [row for row in rows if row["strat_fold"] == "10" and row["scp_codes"] != "{'SR': 0.0}"]
    for row, codes in zip(tested, [row["scp_codes"] for row in reversed(tested)], strict=True):
        row.update(report="CANARY", scp_codes=codes)
    with (data / "ptb-xl/ptbxl_database.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    before = len(writings(server))
    assert run(declared(), store, data, force=("evidence",), **options(server)).snapshot().study.complete
    assert len(writings(server)) == before == 40
    assert any("CANARY" in text_of(one["body"]) for one in server.seen)  # the judge does see it


def test_a_judge_that_always_picks_the_first_report_scores_half(finished):
    record = finished.snapshot().study
    wins, first = (
        cell(record, "judge", row, "Verdicts", "percent") for row in ("The guided report wins", "The first report wins")
    )
    assert wins.value == pytest.approx(50, abs=2) and wins.low < 50 < wins.high and first.value == 100


def test_only_ecgs_valid_in_both_arms_are_compared(finished):
    record = finished.snapshot().study
    guided, unguided = (
        cell(record, "discards", arm, "Discarded", "percent").value for arm in ("With the guide", "Without the guide")
    )
    assert guided > 0 and unguided == 0
    compared = [
        one
        for table in record.tables
        if table.key in ("bertscore", "agreement", "guide", "judge")
        for one in table.cells
    ]
    assert {one.n for one in compared} == {round(20 - guided / 5)}
    valid = sample(finished).filter(valid_in_both(finished))["labels:superclass"]
    precision = cell(record, "agreement", "Without the guide", "Superclasses", "precision").value
    assert precision == pytest.approx(valid.list.contains("NORM").mean())  # every impression says "normal ECG"


def test_a_models_words_stay_text_in_the_gallery(finished, tmp_path):
    card = write_report(finished.snapshot().study, tmp_path).read_text()
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script" not in page and page.count('src="data:image/png') == 12
    assert r"\<script>alert(1)\</script> \[x\]" in card and "model-labelled" in card and "ECG-CLIP" not in card


def test_references_become_the_guide_and_a_file_the_translations(finished, generated, server, tmp_path):
    (tmp_path / "book.md").write_text("Chapter one. Much about Q waves.")
    ids = sample(finished)["record"].head(5)
    (tmp_path / "english.csv").write_text("ecg_id,report\n" + "".join(f"{int(one):05},Sinus rhythm.\n" for one in ids))
    own = options(server, references=[tmp_path / "book.md"], translations=tmp_path / "english.csv")
    program = run(declared(), shutil.copytree(finished.plan.store.local, tmp_path / "store"), generated, **own)
    assert sample(program)["record"].equals(ids) and program.snapshot().study.complete
    assert sum("Guide:\nA condensed criterion." in text_of(body) for body in writings(server)) == 5
    (tmp_path / "english.csv").write_text(f"ecg_id,report\n{ids[0]},One.\n{ids[0]},Another.\n")
    with pytest.raises(InputError, match="several translations"):
        plan_of(declared(), tmp_path / "store", generated, **own)


def test_the_explain_command_gives_the_studys_probabilities_and_sends_nothing_unasked(finished, server, tmp_path):
    (name,) = export_models(finished.plan.store, finished.journal(), tmp_path)
    file, before = sample(finished)["file"][0], len(server.seen)

    def command(*arguments):
        return subprocess.run([BIN / "ecgclip", *arguments], cwd=tmp_path, capture_output=True, text=True)

    found = json.loads(command("explain", name, file, "--json").stdout)
    assert found["probabilities"] == pytest.approx(
        evidence_in(nodes(finished, "evidence")[0].result)[0].probabilities, abs=1e-4
    )
    assert len(server.seen) == before and "For research only" in (tmp_path / found["page"]).read_text()
    with chat_server(lambda body: json.dumps(REPORT | {"impression": HOSTILE})) as other:
        assert (
            command("explain", name, file, "--writer", "m", "--endpoint", other.url, "--out", "p.html").returncode == 0
        )
    page = (tmp_path / "p.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and page.count('src="data:image/png') == 4
    assert "is a model for `ecgclip explain`" in command("ask", name, file, "Is it normal?").stderr


def test_a_writer_whose_replies_are_all_discarded_gives_reasons_and_no_numbers(finished, generated, tmp_path):
    with chat_server(lambda body: "I cannot help with that.") as refusing:
        own = options(refusing, ecgs=4, translator=None)
        program = run(declared(), shutil.copytree(finished.plan.store.local, tmp_path / "store"), generated, **own)
    record = program.snapshot().study
    assert record.complete and cell(record, "discards", "With the guide", "Discarded", "percent").value == 100
    compared = [table for table in record.tables if table.key in ("bertscore", "agreement", "guide", "heat", "judge")]
    assert {one.reason for table in compared for one in table.cells} == {"too few cases"}
    assert "The reply missed the schema" in write_report(record, tmp_path / "report").read_text()
