"""What goes into a result's id: settings, the contents of data, and the code that will run."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Component, Settings
from orchestrator.engine.folder import Folder
from orchestrator.engine.step import Data, Step
from orchestrator.engine.symbols import (
    Symbol,
    imported,
    is_own,
    modules_read,
    reachable,
    source_of,
    statements,
    symbol_of,
)

# Code that cannot change a result. File readers are here because ids cover the samples that they return.
_UNHASHED_MODULES = ("orchestrator.engine", "ecgclip_core.settings", "ecgclip_core.errors", "ecgclip_core.data.files")
_UNHASHED_METHODS = frozenset(
    {
        "describe",
        "describe_as",
        "supervision",
        "check",
        "pinned",
        "reads",
        "needs",
        "disk_bytes",
        "stored_bytes",
        "work_bytes",
        "memory_bytes",
        "trained_bytes",
        "loads",
        "rehearse",
        "pace",
        "pace_of",
        "calls",
    }
)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _without_prose(statement: ast.stmt) -> str:
    tree = ast.parse(ast.unparse(statement))
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:]
    return ast.unparse(tree)


@cache
def _symbol_digest(symbol: Symbol) -> str | None:
    texts = [_without_prose(statement) for statement in statements(symbol, _UNHASHED_METHODS)]
    single = source_of(symbol.module).imports.get(symbol.name)
    if single:
        texts.append(single.names[0].name if imported(single) else ast.unparse(single))
    return digest(texts)[:12] if texts else None


def user_modules() -> list[str]:
    """The user's files that the steps so far can reach."""
    return sorted(module for module in modules_read() if not is_own(module))


@cache
def code_of(classes: frozenset[Any]) -> dict[str, str]:
    """A digest for each name that the classes can reach. A user's file may move, so its name is left out."""
    found: dict[str, set[str]] = {}
    for symbol in reachable(map(symbol_of, classes), _UNHASHED_MODULES, _UNHASHED_METHODS):
        if value := _symbol_digest(symbol):
            found.setdefault(symbol.name if is_own(symbol.module) else f"your {symbol.name}", set()).add(value)
    return {name: " ".join(sorted(values)) for name, values in sorted(found.items())}


class Checksums:
    """Digests of files and folders, remembered by size and time."""

    def __init__(self, cache: Path) -> None:
        self.cache = Folder.at(cache)
        self.known: dict[str, list[Any]] = self.cache.read_json("checksums.json") or {}

    def of(self, path: Path) -> str:
        path = path.expanduser().resolve()
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.is_file() and "/." not in f"/{file.relative_to(path)}")
            return digest({str(file.relative_to(path)): self.of(file) for file in files})
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
        version = [path.stat().st_size, path.stat().st_mtime_ns]
        if self.known.get(str(path), [None])[:2] != version:
            with path.open("rb") as file:
                self.known[str(path)] = [*version, hashlib.file_digest(file, "sha256").hexdigest()]
            with contextlib.suppress(OSError):
                self.cache.write_json("checksums.json", self.known)
        return self.known[str(path)][2]


def canonical(value: Any, checksums: Checksums, classes: set[type]) -> Any:
    """An argument as JSON, without paths. The classes whose code it brings along are added to `classes`."""
    if isinstance(value, Step):
        return "input"
    if isinstance(value, Data):
        return f"sha256:{value.digest}"
    if isinstance(value, Path):
        return f"sha256:{checksums.of(value)}"
    if isinstance(value, Settings):
        classes.add(type(value))
        value = ({"kind": type(value).__name__} if isinstance(value, Component) else {}) | dict(value)
    if isinstance(value, Mapping):
        return {name: canonical(item, checksums, classes) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(item, checksums, classes) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"A setting holds {value!r}. Settings must be numbers, text, paths, or lists and mappings of those."
    )
