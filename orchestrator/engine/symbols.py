"""Which top-level definitions a class or function can reach, found by reading source without importing it."""

from __future__ import annotations

import ast
import copy
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ecgclip_core.errors import InputError

OWN_PACKAGES = ("ecgclip_core", "orchestrator", "sweeps")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_component_packages: set[str] = set()  # followed even if installed, because a component is defined in them


class Symbol(NamedTuple):
    module: str
    name: str  # "" stands for the whole module


@dataclass(frozen=True)
class Source:
    package: str
    definitions: dict[str, list[ast.stmt]]  # the top-level statements that bind or change each name
    imports: dict[str, ast.Import | ast.ImportFrom]  # each with that name as its only alias


_sources: dict[str, Source] = {}


def is_own(module: str) -> bool:
    return module.partition(".")[0] in OWN_PACKAGES


def symbol_of(definition: Any) -> Symbol:
    module, name = definition.__module__, definition.__qualname__.partition(".")[0]
    if not getattr(sys.modules.get(module), "__file__", None):
        raise InputError(
            f"{name} is not defined in a file, so its code cannot be fingerprinted. Move it to a .py file."
        )
    _component_packages.add(module.partition(".")[0])
    return Symbol(module, name)


@cache
def _top_level_file(package: str) -> Path | None:
    """A namespace package has no file, and is given the one that it would have."""
    if file := getattr(sys.modules.get(package), "__file__", None):
        return Path(file).resolve()
    spec = importlib.util.find_spec(package)
    if spec and spec.origin is None and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py").resolve()
    return Path(spec.origin).resolve() if spec and spec.origin and spec.has_location else None


@cache
def _is_library(package: str) -> bool:
    file = None if package in sys.stdlib_module_names else _top_level_file(package)
    if file is None or file.suffix != ".py":
        return True
    # Installers leave metadata beside what they install, whether in this environment, a shared one or a --target folder.
    folder = file.parents[1] if file.name == "__init__.py" else file.parent
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def source_file(module: str) -> Path | None:
    """None for the standard library and installed libraries, whose versions are recorded instead."""
    package, *rest = module.split(".")
    if package not in OWN_PACKAGES and package not in _component_packages and _is_library(package):
        return None
    top = _top_level_file(package)
    if top is None or not rest:
        return top
    stem = top.parent.joinpath(*rest)
    return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None)


def single_imports(
    node: ast.Import | ast.ImportFrom, package: str
) -> Iterator[tuple[str, ast.Import | ast.ImportFrom]]:
    """One absolute import for each name that a statement binds."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], ast.Import([alias])
        else:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield alias.asname or alias.name, ast.ImportFrom(module, [alias], 0)


def imported(node: ast.Import | ast.ImportFrom) -> Symbol | None:
    """What a single import refers to, unless that is in a library."""
    name = node.names[0].name
    module = name if isinstance(node, ast.Import) else f"{node.module}.{name}"
    if source_file(module):
        return Symbol(module, "")
    return (
        Symbol(node.module, name)
        if isinstance(node, ast.ImportFrom) and node.module and source_file(node.module)
        else None
    )


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and those below it, as far as the next function or class."""
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                yield from _in_scope(child)


def _bound(node: ast.AST) -> str | None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def _changed(node: ast.AST) -> str | None:
    """`table` in `table[key] = value` or `table.update(...)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        node = node.value.func
    elif not (isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)):
        return None
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def modules_read() -> list[str]:
    return list(_sources)


def source_of(module: str) -> Source:
    if module not in _sources:
        _sources[module] = _parsed(module)
    return _sources[module]


def _parsed(module: str) -> Source:
    file = source_file(module)
    assert file is not None, module
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    imports: dict[str, ast.Import | ast.ImportFrom] = {}
    for statement in ast.parse(file.read_bytes() if file.exists() else "").body:
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            continue
        nodes = list(_in_scope(statement))
        for name in {name for node in nodes if (name := _bound(node) or _changed(node))}:
            definitions[name].append(statement)
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name, single in single_imports(node, package):
                    if name == "*" and (target := imported(single)):
                        other = source_of(target.module)
                        imports |= other.imports
                        imports |= {
                            key: ast.ImportFrom(target.module, [ast.alias(key)], 0) for key in other.definitions
                        }
                    imports[name] = single
    return Source(package, dict(definitions), imports)


def _references(node: ast.AST, module: str, local: frozenset[str]) -> Iterator[Symbol]:
    """Annotations of functions are not followed: they never run."""
    if isinstance(node, ast.Name) and node.id not in local:
        yield Symbol(module, node.id)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from filter(None, (imported(single) for _, single in single_imports(node, source_of(module).package)))
    elif isinstance(node, FUNCTIONS):
        body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
        inner = [child for statement in body for child in _in_scope(statement)]
        names = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        names |= {name for child in inner if (name := _bound(child))}
        names -= {name for child in inner if isinstance(child, ast.Global) for name in child.names}
        for outer in filter(None, (*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults)):
            yield from _references(outer, module, local)
        for statement in body:
            yield from _references(statement, module, local | names)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _references(child, module, local)


@cache
def _uses(symbol: Symbol, skipped_methods: frozenset[str]) -> tuple[Symbol, ...]:
    source = source_of(symbol.module)
    if not symbol.name:
        return tuple(Symbol(symbol.module, name) for name in (*source.imports, *source.definitions))
    used = [imported(source.imports[symbol.name])] if symbol.name in source.imports else []
    for statement in statements(symbol, skipped_methods):
        used.extend(_references(statement, symbol.module, frozenset()))
    return tuple(dict.fromkeys(filter(None, used)))


def statements(symbol: Symbol, skipped_methods: frozenset[str] = frozenset()) -> Iterator[ast.stmt]:
    """`skipped_methods` are left out of ecgclip's own classes; a user's class may mean anything by those names."""
    for statement in source_of(symbol.module).definitions.get(symbol.name, ()):
        if isinstance(statement, ast.ClassDef) and is_own(symbol.module):
            kept = [item for item in statement.body if getattr(item, "name", None) not in skipped_methods]
            statement = copy.copy(statement)
            statement.body = kept or [ast.Pass()]
        yield statement


def reachable(
    roots: Iterable[Symbol], skipped_modules: tuple[str, ...] = (), skipped_methods: frozenset[str] = frozenset()
) -> list[Symbol]:
    """Definitions and imports, each after those that it uses."""
    seen: set[Symbol] = set()
    ordered: list[Symbol] = []

    def visit(symbol: Symbol) -> None:
        if symbol in seen or f"{symbol.module}.".startswith(tuple(f"{module}." for module in skipped_modules)):
            return
        seen.add(symbol)
        source = source_of(symbol.module)
        if not symbol.name or symbol.name in source.definitions or symbol.name in source.imports:
            for used in _uses(symbol, skipped_methods):
                visit(used)
            ordered.append(symbol)

    for root in roots:
        visit(root)
    return ordered
