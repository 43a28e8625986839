"""The folder that write_report leaves, and the user's files in it."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from ecgclip_core.errors import InputError
from reports.authorship import load_card
from reports.build import write_report
from reports.rows import cell_rows


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def small(make):
    def build(value=0.7, keys=("first",)):
        return make.study(*(make.table(k, "ablation", ["Main"], ["A"], fill=lambda *_: {"value": value}) for k in keys))

    return build


def test_every_output_of_a_synthetic_study_says_so_and_the_csv_holds_every_cell(make, tmp_path):
    study = make.full(seeds=2, synthetic=True, search=make.search().search)
    assert write_report(study, tmp_path) == tmp_path / "README.md"
    files = {name: content for name, content in contents(tmp_path).items() if not name.startswith(".")}
    figures = ("differences", "roc", "reliability", "training", "search-scores", "search-importance")
    assert set(files) == {
        *("README.md", "report.html", "cells.csv", "trials.csv", "tables.tex", "tables/search-trials.tex"),
        *(f"tables/{table.key}.tex" for table in study.tables),
        *(f"figures/{name}.{suffix}" for name in figures for suffix in ("svg", "pdf")),
    }
    assert [name for name, content in files.items() if b"synthetic" not in content] == []
    assert all(b"synthetic" in line for name in ("cells.csv", "trials.csv") for line in files[name].splitlines())

    rows = read_csv(tmp_path / "cells.csv")
    assert ",".join(rows[0]).startswith("table,row,column,metric,value,low,high,p,n,seeds,reason,run_id,")
    for row, cell in zip(rows, [cell for table in study.tables for cell in table.cells], strict=True):
        assert (row["row"], row["reason"] or None, tuple(row["run_id"].split())) == (cell.row, cell.reason, cell.runs)
        for name in ("value", "low", "high", "p", "spread", "published"):
            assert (float(row[name]) if row[name] else None) == getattr(cell, name)


def test_equal_records_give_equal_bytes(make, tmp_path):
    for name in "ab":
        write_report(make.search(), tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_an_up_to_date_report_imports_no_renderer(small, tmp_path):
    write_report(small(), tmp_path)
    script = (
        "import sys, pathlib; from orchestrator.records import StudyRecord; from reports.build import write_report\n"
        "write_report(StudyRecord.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2]))\n"
        "print(sorted({'matplotlib', 'jinja2', 'numpy'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, small().model_dump_json(), tmp_path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "[]"


def test_a_deleted_output_comes_back(small, tmp_path):
    write_report(small(), tmp_path)
    before = contents(tmp_path)
    (tmp_path / "tables/first.tex").unlink()
    write_report(small(), tmp_path)
    assert contents(tmp_path) == before


def test_outputs_that_no_longer_apply_go_and_the_users_files_stay(small, tmp_path):
    write_report(small(keys=("first", "second", "third")), tmp_path)
    (tmp_path / "tables/mine.tex").write_text("mine")
    (tmp_path / "tables/third.tex").write_text("edited")
    write_report(small(), tmp_path)
    assert {path.name for path in (tmp_path / "tables").iterdir()} == {"first.tex", "mine.tex", "third.tex"}
    assert not list(tmp_path.rglob("*.edited-*"))


def test_each_edit_by_hand_is_kept_and_announced_until_its_copy_is_deleted(small, tmp_path, caplog):
    card = tmp_path / "README.md"
    card.write_text("there before any report")
    write_report(small(0.6), tmp_path)
    card.write_text("my edit")
    write_report(small(0.7), tmp_path)
    write_report(small(0.8), tmp_path)
    copies = list(tmp_path.glob("README.edited-*.md"))
    assert sorted(copy.read_text() for copy in copies) == ["my edit", "there before any report"]
    assert "0.800" in card.read_text()
    for copy in copies:
        assert copy.name in card.read_text() and copy.name in caplog.text
        copy.unlink()
    assert "edited" not in write_report(small(0.8), tmp_path).read_text()


@pytest.mark.parametrize("writes", range(7))
def test_an_interrupted_build_is_finished_by_the_next(small, tmp_path, monkeypatch, writes):
    write_report(small(0.6, ("first", "old")), tmp_path / "out")
    rename, left = Path.replace, iter(range(writes))

    def until_the_disk_is_full(source, target):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", until_the_disk_is_full)
        with pytest.raises(InputError, match="No space left"):
            write_report(small(0.7, ("first", "new")), tmp_path / "out")
    write_report(small(0.8), tmp_path / "out")
    write_report(small(0.8), tmp_path / "clean")
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_the_users_text_is_picked_up_and_survives(small, tmp_path):
    write_report(small(), tmp_path)
    own = (
        '\ufefftitle = "Our models"\r\nauthors = ["First Author", "Second Author"]\r\nlicense = "mit"\r\n'
        'citation = "@misc{ours}"\r\n[sections]\r\nlimitations = "Only **one** site."\r\n'
    ).encode()
    (tmp_path / "card.toml").write_bytes(own)
    for value in (0.7, 0.8):
        text = write_report(small(value), tmp_path).read_text()
        assert "# Our models" in text and "First Author, Second Author" in text and "```bibtex\n@misc{ours}" in text
        assert "Only **one** site.\n\n- The models have not been validated" in text
    assert "Only <strong>one</strong> site." in (tmp_path / "report.html").read_text()
    assert (tmp_path / "card.toml").read_bytes() == own


def test_a_template_can_extend_or_replace_ours_but_not_hide_a_notice(make, tmp_path):
    study = make.full(synthetic=True, models=(), name="a|b", tables=make.full().tables[:1])
    card, template = tmp_path / "mine.toml", tmp_path / "card.md.jinja"
    card.write_text('template = "card.md.jinja"')
    template.write_text('{% extends "card.md.jinja" %}{% block citations %}Ask {{ study.name }}.{% endblock %}')
    text = write_report(study, tmp_path / "out", card=card).read_text()
    assert text.endswith("Ask a\\|b.\n") and "## Results" in text and "## Citations" not in text

    template.write_text('{{ tables["zero-shot"] }}')
    parsed = ModelCard(write_report(study, tmp_path / "out", card=card).read_text())
    assert parsed.data.eval_results and "| Superclass | Scalogram |" in parsed.text and "## Results" not in parsed.text
    assert parsed.text.lstrip().startswith("> These results are from synthetic ECGs")

    before = contents(tmp_path / "out")
    template.write_text("{{ titel }}")
    with pytest.raises(InputError, match=r"card\.md\.jinja.*titel"):
        write_report(study, tmp_path / "out", card=card)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("toml", "template", "said"),
    [
        (None, "", "cannot be read"),
        (b"title = Ours", "", "not valid TOML"),
        ('title = "Ours"'.encode("utf-16"), "", "UTF-8"),
        (b'author = "A"', "", 'unknown key, "author"'),
        (b"title = 3", "", '"title" must be text'),
        (b"authors = [1]", "", "list of names"),
        (b'[sections]\nlimits = "x"', "", 'no section is named "limits"'),
        (b'[sections]\nlicence = "mit"', "", "Move it above"),
        (b'template = "gone.jinja"', "", "gone.jinja cannot be read"),
        (b'template = "t.jinja"', "\n{% if %}", "line 2"),
        (b'template = "t.jinja"', '{% extends "card.md" %}', 'refers to "card.md"'),
    ],
)
def test_a_bad_card_file_is_refused_with_its_cause(tmp_path, toml, template, said):
    if toml:
        (tmp_path / "card.toml").write_bytes(toml)
    (tmp_path / "t.jinja").write_text(template)
    with pytest.raises(InputError, match=said):
        load_card(tmp_path / "card.toml")


@pytest.mark.parametrize("seed", range(6))
def test_any_part_of_a_study_gives_a_report(make, tmp_path, seed):
    rng, full = random.Random(seed), make.full(seed)
    lost = ({"reason": "not run"}, {"reason": "failed", "detail": "Out of memory"}, {"value": float("nan")})
    blank = dict.fromkeys(("value", "low", "high", "p"))

    def thinned(table):
        cells = [c if rng.random() < seed / 6 else c.model_copy(update=blank | rng.choice(lost)) for c in table.cells]
        return table.model_copy(update={"cells": tuple(cells)})

    study = make.study(*map(thinned, rng.sample(full.tables, 5)), complete=False, cohorts=full.cohorts[: seed % 3])
    text = write_report(study, tmp_path).read_text()
    rows = json.loads(json.dumps(cell_rows(study), allow_nan=False))
    filled = sum(row["value"] is not None and row["role"] != "compute" for row in rows)
    assert f"unfinished: {filled} of" in ModelCard(text).text
    assert " nan" not in text and "None" not in text


def test_a_study_with_nothing_yet_says_so(make, tmp_path):
    assert "There is no result yet." in ModelCard.load(write_report(make.study(complete=False), tmp_path)).text


@pytest.mark.slow
def test_a_report_of_a_thousand_models_drops_none(make, tmp_path):
    study = make.large()
    text = write_report(study, tmp_path).read_text()
    page, tex = (tmp_path / "report.html").read_text(), (tmp_path / "tables/grid.tex").read_text()
    assert len(read_csv(tmp_path / "cells.csv")) == 4000
    for model in study.models:
        assert model.run in text and f"/runs/{model.run}" in page
        assert f"| {model.name} |" in text and f"\n{model.name} &" in tex
    assert "48 largest of 2,000" in (tmp_path / "figures/differences.svg").read_text()
