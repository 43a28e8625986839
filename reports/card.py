"""README.md: the document as a Hugging Face model card."""

from __future__ import annotations

import re
from importlib.resources import files

from jinja2 import DictLoader, StrictUndefined
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from ecgclip_core.errors import InputError
from ecgclip_core.explain.worked_example import WorkedExample
from orchestrator.records import StudyRecord
from reports.authorship import TEMPLATE_NAME, Card
from reports.blocks import (
    SECTIONS,
    Authored,
    Block,
    Bullets,
    Code,
    Document,
    Entry,
    FactList,
    Heading,
    Paragraph,
    Plot,
    TextTable,
)
from reports.escaping import markdown
from reports.metadata import front_matter

_FRONT_MATTER = re.compile(r"\s*---\n.*?\n---\n", re.DOTALL)


def render_card(study: StudyRecord, card: Card, document: Document) -> str:
    sections = {
        name: Markup("\n\n".join(filter(None, [f"## {SECTIONS[name]}", *map(_block, blocks)])) + "\n\n")
        for name, blocks in document.sections.items()
    }
    notices = "\n>\n".join(f"> {markdown(notice)}" for notice in document.notices)
    text = _filled(
        card,
        study=study,
        title=document.title,
        notices=Markup(notices),
        sections=dict.fromkeys(SECTIONS, Markup()) | sections,
        tables={
            block.key: Markup(_block(block))
            for blocks in document.sections.values()
            for block in blocks
            if isinstance(block, TextTable) and block.key
        },
    )
    # Whatever the template does, the card has its metadata and says what its numbers are.
    own = _FRONT_MATTER.match(text)
    header, body = (own[0].lstrip(), text[own.end() :]) if own else (front_matter(study, card, document.title), text)
    if notices not in body:
        body = f"{notices}\n\n{body}"
    return f"{header}\n{body.strip()}\n"


def _filled(card: Card, **values: object) -> str:
    environment = SandboxedEnvironment(
        loader=DictLoader({TEMPLATE_NAME: (files("reports") / "templates" / TEMPLATE_NAME).read_text("utf-8")}),
        undefined=StrictUndefined,
        trim_blocks=True,
        # Every value is escaped for Markdown unless it is marked safe, as Jinja would do for HTML.
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else Markup(markdown(str(value))),
    )
    if card.template is None:
        return environment.get_template(TEMPLATE_NAME).render(card=card, **values)
    try:
        return environment.from_string(card.template_source).render(card=card, **values)
    except Exception as error:  # the user's expressions can raise anything
        raise InputError(
            f"The template {card.template} cannot be filled in: {error}. It can use: card, {', '.join(values)}."
        ) from None


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {markdown(text)}"
        case Paragraph(text):
            return markdown(text)
        case Bullets(items):
            return "\n".join(f"- {markdown(item)}" for item in items)
        case FactList(pairs):
            return "\n".join(f"- **{markdown(name)}**: {markdown(text)}" for name, text in pairs)
        case Code(text, language):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}{language}\n{text}\n{fence}"
        case Plot(name, caption):
            return f"![{name} figure](figures/{name}.svg)\n\n{markdown(caption)}"
        case Authored(text):
            return text.strip()
        case TextTable():
            return _grid(block)
        case WorkedExample():  # its images are in the page only
            parts: list[Block] = [Heading(block.title)]
            parts += [
                part
                for name, texts in block.panels.items()
                for part in (Paragraph(f"{name}:"), FactList([*texts.items()]))
            ]
            return "\n\n".join(map(_block, parts))
    return ""


def _grid(grid: TextTable) -> str:
    lines = [
        [markdown(header.text) for header in grid.headers],
        ["---:" if header.style in ("value", "number", "published") else "---" for header in grid.headers],
        *([_entry(entry) for entry in row] for row in grid.rows),
    ]
    parts = ["\n".join(f"| {' | '.join(line)} |" for line in lines)]
    if grid.notes:
        parts.append("<sub>" + "<br>\n".join(map(markdown, grid.notes)) + "</sub>")
    if grid.folded:
        return "\n\n".join([f"<details><summary>{Markup.escape(grid.title)}</summary>", *parts, "</details>"])
    return "\n\n".join([f"### {markdown(grid.title)}", *parts] if grid.title else parts)


def _entry(entry: Entry) -> str:
    text = markdown(entry.text)
    if entry.strong:
        text = f"**{text}**"
    elif entry.style == "absent":
        text = f"*{text}*"
    return f"{text} {entry.interval}".strip()
