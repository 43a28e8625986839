"""report.html: the document as one page that asks for nothing else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from ecgclip_core.explain.worked_example import WorkedExample
from orchestrator.records import StudyRecord
from reports.blocks import SECTIONS, Document

_FIRST = ("summary", "results", "gallery", "curves", "search", "compute", "limitations")


def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_example(example: WorkedExample, notices: Sequence[str]) -> str:
    """A page about one ECG."""
    return _environment().get_template("single.html.jinja").render(title=example.title, block=example, notices=notices)


def render_page(study: StudyRecord, document: Document) -> str:
    environment = _environment()
    # An image would be a request to wherever it lives.
    authored = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "unbroken": _unbroken,
        "inline_svg": _inline_svg,
        "from_markdown": lambda text: Markup(authored.render(text)),
        "run_url": partial(_run_url, _server(study.mlflow_url), study.experiment),
    }
    names = dict.fromkeys(name for name in (*_FIRST, *document.sections) if name in document.sections)
    return environment.get_template("report.html.jinja").render(
        study=study, document=document, sections=[(name, SECTIONS[name], document.sections[name]) for name in names]
    )


def _server(url: str) -> str:
    """A web address without its password and query, or "" for any other address."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def _run_url(server: str, experiment: str, run: str) -> str:
    return server and run and f"{server}/#/experiments/{quote(experiment, safe='')}/runs/{quote(run, safe='')}"


def _unbroken(text: str) -> str:
    """No line break inside an interval or a p-value."""
    return re.sub(r"\[\S+, \S+\]|\bp [<=] \d", lambda found: found[0].replace(" ", "\N{NO-BREAK SPACE}"), text)


def _inline_svg(svg: bytes) -> Markup:
    text = svg.decode()
    # Matplotlib numbers the groups of every figure alike, and ids must be unique in a page.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :]))
