"""From a command line to the options and the data of a run."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ecgclip_core.data.source import Source, source_at
from ecgclip_core.errors import InputError
from ecgclip_core.settings import suggestion
from orchestrator.engine.identity import code_of, digest
from orchestrator.engine.redaction import redacted
from orchestrator.engine.store import Store
from orchestrator.study.driver import Compile
from orchestrator.study.options import Options
from sweeps.cli.display import Terminal
from sweeps.presets import PRESETS, Preset

PATH_FLAGS = (
    "--data",
    "--store",
    "--out",
    "--card",
    "--cohort",
    "--external",
    "--weights",
    "--scores",
    "--init-from",
    "--base",
    "--export",
)
LOCAL_FLAGS = (
    "--store",
    "--out",
    "--card",
    "--export",
    "--force",
    "--max-hours",
    "--checkpoint-every",
)  # they say nothing about the results
_NAMES_A_PLACE = re.compile(r"path=|init_from=|references=|://|[=\s\[\"'](?:~|\.{0,2})/")


@dataclass(frozen=True)
class Invocation:
    """A study with its command line, for a command that does something other than run it."""

    compile_: Compile
    store: Store
    options: Options
    terminal: Terminal
    dry_run: bool
    as_json: bool


@dataclass(frozen=True)
class Action:
    command: str
    perform: Callable[[Invocation], None]
    creates_data: bool = False


# Set by such a command before it runs the study's file, whose `main` then hands the study over.
ACTION: ContextVar[Action | None] = ContextVar("action", default=None)


def named(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise InputError(f'{flag} takes NAME=VALUE, not "{text}".')
    return name.strip(), value


def overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Values are read as YAML, so that numbers, true, null, lists and mappings need no quotes."""
    values = {}
    for path, text in (named(assignment, "--set") for assignment in assignments):
        try:
            values[path] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(
                f'--set {path}: "{text}" is not a number, a word, a [list] or a {{key: value}} mapping.'
            ) from None
        if isinstance(values[path], str) and any(character.isdigit() for character in text):
            with contextlib.suppress(ValueError):
                values[path] = float(text)  # YAML takes 1e-4 for a word
    return values


def external_source(text: str) -> Source:
    name, path = ("", text) if "=" not in text or Path(text).exists() else named(text, "--external")
    source = source_at(Path(path))
    return source.changed({"name": name or "external"}) if name or source.private else source


def chosen_preset(name: str | None, has_data: bool) -> Preset:
    """The hardware never chooses."""
    name = name or ("paper" if has_data else "demo")
    if name not in PRESETS:
        raise InputError(f'There is no preset "{name}". {suggestion(name, PRESETS)}')
    return PRESETS[name]


def demo_data(store: Store) -> Path:
    from ecgclip_core.data.synthetic import generate

    folder, version = store.local / "demo-data", digest(code_of(frozenset([generate])))
    marker = folder / "generator.txt"
    if not marker.exists() or marker.read_text() != version:
        generate(folder)
        marker.write_text(version)
    return folder


def commands(built_in: bool) -> tuple[str, str]:
    """The command as it can be repeated, and as it may be published: with placeholders where it has paths."""
    script, arguments = Path(sys.argv[0]), sys.argv[1:]
    public, flag = ["ecgclip", "run", script.stem if built_in else "STUDY.py"], ""
    for argument in (
        part for whole in arguments for part in (whole.split("=", 1) if whole.startswith("--") else [whole])
    ):
        if argument.startswith("--"):
            flag = argument
        elif flag in PATH_FLAGS:
            argument = flag[2:].upper()
        elif flag == "--set" and (_NAMES_A_PLACE.search(argument) or os.path.exists(argument.partition("=")[2])):
            argument = f"{argument.partition('=')[0]}=PATH"
        if flag not in (*LOCAL_FLAGS, "--json"):
            public.append(argument)
    typed = ["ecgclip", "run", script.stem if built_in else str(script.resolve()), *arguments]
    return redacted(shlex.join(typed)), redacted(shlex.join(public))
