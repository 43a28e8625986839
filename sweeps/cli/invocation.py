"""From a command line to the options and the data of a run."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ecgclip_core.data.source import Source, source_at
from ecgclip_core.errors import InputError
from ecgclip_core.redaction import is_secret_variable, publishable, redacted
from ecgclip_core.settings import suggestion
from orchestrator.engine.own_code import code_digest
from orchestrator.engine.sources import read_sources
from orchestrator.engine.store import Store
from orchestrator.engine.surroundings import variables_in
from orchestrator.experiment.options import Options
from orchestrator.experiment.spec import Study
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

    study: Study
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


def named_files(texts: Sequence[str], flag: str) -> tuple[tuple[str, Path], ...]:
    return tuple((name, Path(file).expanduser().resolve()) for name, file in (named(text, flag) for text in texts))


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
    """It is made aside and renamed, since several drivers may start at once."""
    from ecgclip_core.data.synthetic import generate

    folder, version = store.local / "demo-data", code_digest(generate)
    marker = folder / "generator.txt"
    if marker.exists() and marker.read_text() == version:
        return folder
    store.local.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".demo-data-", dir=store.local) as aside:
        generate(new := Path(aside, "new"))
        (new / marker.name).write_text(version)
        with contextlib.suppress(OSError):
            if marker.exists() and marker.read_text() != version:
                folder.rename(Path(aside, "old"))
            new.rename(folder)
    if not marker.exists():
        raise InputError(f"{folder} is in the way of the demo's data. Move it, or name another --store.")
    return folder


def variant(options: tuple[Any, ...], accepted: Sequence[str], *, built_in: bool) -> str:
    """Runs with equal variants supersede each other. A user's file may also read arguments and variables of its own."""
    if built_in:
        return repr((*options, accepted) if accepted else options)
    script = Path(sys.argv[0])
    typed = sys.orig_argv[next((at for at, word in enumerate(sys.orig_argv) if word.endswith(script.name)), 0) + 1 :]
    variables = variables_in(source for _, source in read_sources().values())
    taken = [word for word in typed if word not in sys.argv]
    shown = {name: value for name, value in variables.items() if value and not is_secret_variable(name)}
    return repr((*options, accepted, str(script.resolve()), taken, shown))


def _without_secrets(assignment: str, *, keep_places: bool = False) -> str:
    ((path, value),) = overrides([assignment]).items()
    shown = next(iter(publishable({path: value}, keep_places=keep_places).values()))
    return assignment if shown == value else f"{path}={shown if isinstance(shown, str) else json.dumps(shown)}"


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
        elif flag == "--set" and "=" in argument:
            argument = _without_secrets(argument)
        if flag not in (*LOCAL_FLAGS, "--json"):
            public.append(argument)
    typed = ["ecgclip", "run", script.stem if built_in else str(script.resolve()), *arguments]
    for before, argument in itertools.pairwise(arguments):
        if before == "--set" and "=" in argument:
            typed[typed.index(argument)] = _without_secrets(argument, keep_places=True)
    return redacted(shlex.join(typed)), redacted(shlex.join(public))
