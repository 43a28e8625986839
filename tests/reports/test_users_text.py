"""Whatever a user calls something, every format shows just that."""

import csv
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from huggingface_hub import ModelCard
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from reports.build import write_report
from reports.escaping import markdown, one_line
from reports.terminal import print_tables

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~$#&!-+=:.1aé \n", "<b>", "&amp;", "---", "1. ", "[0.1, 0.2]", "](x)", "http://x"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join).filter(str.strip))
def test_escaped_markdown_renders_as_the_text(text):
    for frame, tags in (("{}", "p"), ("- {}", "ul li"), ("## {}", "h2"), ("| {} |\n|-|", "table thead tr th")):
        parsed = Parsed(GITHUB.render(frame.format(markdown(text))))
        assert ("".join(parsed.texts).strip(), parsed.tags) == (" ".join(text.split()), set(tags.split()))


@pytest.fixture(scope="module")
def report(make, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    write_report(make.awkward(), folder)
    return folder


def test_labels_stay_text_in_the_card_and_the_page(make, report):
    card = ModelCard.load(report / "README.md")
    assert len(card.data.eval_results) == len(make.labels)
    for html in (GITHUB.render(card.text), (report / "report.html").read_text()):
        parsed = Parsed(html)
        assert {one_line(label) for label in make.labels} <= {one_line(text) for text in parsed.texts}
        assert not parsed.tags & {"script", "b", "s"}
        assert not [link for link in parsed.links if "example" in link]


def test_labels_stay_text_in_figures(make, report):
    for name in ("differences", "training"):
        texts = "\n".join(ElementTree.parse(report / f"figures/{name}.svg").getroot().itertext())
        assert all(one_line(label) in texts for label in make.labels)


def test_no_csv_text_is_a_formula(make, report):
    with (report / "cells.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["row"].removeprefix("'") for row in rows} == set(make.labels)
    assert not [row for row in rows for name in ("row", "detail") if row[name].startswith(tuple("=+-@"))]
    assert "-0.05" in {row["value"] for row in rows}


@pytest.mark.parametrize(
    ("url", "linked"),
    [("https://me:hunter2@mlflow.test/a/?token=hunter2", "https://mlflow.test/a/#/"), ("sqlite:///hunter2.db", None)],
)
def test_links_hold_no_password_and_lead_only_to_the_web(make, tmp_path, url, linked):
    table = make.table("t", "ablation", ["Main"], ["A"], fill=lambda *_: {"value": 0.7, "runs": ["abc"]})
    write_report(make.study(table, mlflow_url=url, experiment="7"), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "hunter2" not in page
    assert [link for link in Parsed(page).links if "abc" in link] == (
        [f"{linked}experiments/7/runs/abc"] if linked else []
    )


def printed(study, width):
    console = Console(file=io.StringIO(), width=width)
    print_tables(study, console)
    return console.file.getvalue()


def test_the_terminal_takes_no_label_for_markup(make):
    text = printed(make.awkward(), 200)
    assert all(one_line(label) in text for label in make.labels) and "\x1b" not in text


def test_the_terminal_shows_the_chosen_tables_whole_in_80_columns(make):
    study = make.full(synthetic=True)
    text = printed(study, 80)
    assert all(f"{c.value:.3f}" in text and f"[{c.low:.3f}, {c.high:.3f}]" in text for c in study.tables[0].cells)
    assert "Ablations (AUROC) (synthetic data)" in text and "data absent" in text and "Linear probe" not in text
