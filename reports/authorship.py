"""The user's own part of a card: a TOML file of title, authors, licence, text and template."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from reports.blocks import SECTIONS

TEMPLATE_NAME = "card.md.jinja"
_TEXT_KEYS = ("title", "licence", "repository", "citation", "template")
_KEYS = (*_TEXT_KEYS, "authors", "sections")
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Card:
    title: str = ""
    authors: tuple[str, ...] = ()
    licence: str = ""
    repository: str = ""
    citation: str = ""
    sections: dict[str, str] = field(default_factory=dict)  # Markdown, put before the section's generated text
    template: Path | None = None
    template_source: str = ""


def load_card(path: Path) -> Card:
    """Reads and checks a card file, and the syntax of the template that it names."""
    try:
        values = tomllib.loads(_read(path, "card file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in quotes, and text with backslashes in '''three'''."
        ) from None
    if "license" in values and "licence" not in values:
        values["licence"] = values.pop("license")
    for key, value in values.items():
        if key not in _KEYS:
            raise InputError(f'{path} has an unknown key, "{key}". Use: {", ".join(_KEYS)}.')
        if key in _TEXT_KEYS and not isinstance(value, str):
            raise InputError(f'{path}: "{key}" must be text in quotes, not {value!r}.')
    values["authors"] = _authors(path, values.get("authors", []))
    _check_sections(path, values.get("sections", {}))
    if name := values.pop("template", ""):
        template = path.parent / Path(name).expanduser()
        values |= {"template": template, "template_source": _template_source(template)}
    return Card(**values)


def _read(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"The {what} {path} is over the limit of {_MOST_BYTES:,} bytes. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"The {what} {path} cannot be read: {error.strerror}. Check its path.") from None
    except UnicodeDecodeError:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None


def _authors(path: Path, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(f'{path}: "authors" must be a list of names in quotes, not {value!r}.')
    return tuple(names)


def _check_sections(path: Path, sections: Any) -> None:
    if not isinstance(sections, dict):
        raise InputError(f'{path}: "sections" must be a table. Write [sections], then lines such as summary = "...".')
    for name, text in sections.items():
        if name in _KEYS:
            raise InputError(f'{path}: "{name}" is under [sections]. Move it above that line.')
        if name not in SECTIONS:
            raise InputError(f'{path}: no section is named "{name}". Use: {", ".join(SECTIONS)}.')
        if not isinstance(text, str):
            raise InputError(f'{path}: the section "{name}" must be text in quotes, not {text!r}.')


def _template_source(path: Path) -> str:
    from jinja2 import Environment, TemplateSyntaxError, meta

    source = _read(path, "template")
    environment = Environment()
    try:
        environment.compile(source)
    except TemplateSyntaxError as error:
        raise InputError(f"The template {path} is not valid Jinja, at line {error.lineno}: {error.message}") from None
    for name in meta.find_referenced_templates(environment.parse(source)):
        if name != TEMPLATE_NAME:
            raise InputError(
                f'The template {path} refers to "{name}". It must be one file, or extend "{TEMPLATE_NAME}".'
            )
    return source
