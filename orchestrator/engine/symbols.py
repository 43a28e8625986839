"""Which top-level definitions a class or function can reach, found by reading source without importing it."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ecgclip_core.errors import InputError
from orchestrator.engine.sources import source_bytes, source_file

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Symbol(NamedTuple):
    module: str
    name: str  # "" stands for the whole module


@dataclass(frozen=True)
class ParsedModule:
    package: str
    definitions: dict[str, list[ast.stmt]]  # the top-level statements that bind or change each name
    imports: dict[str, ast.Import | ast.ImportFrom]  # each with that name as its only alias


def symbol_of(definition: Any) -> Symbol:
    module, name = definition.__module__, definition.__qualname__.partition(".")[0]
    if not getattr(sys.modules.get(module), "__file__", None):
        raise InputError(f"{name} is not defined in a file.")
    return Symbol(module, name)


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


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and those below it, as far as the next function or class."""
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                yield from in_scope(child)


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


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def package_of(module: str) -> str:
    file = source_file(module)
    return module if file and file.name == "__init__.py" else module.rpartition(".")[0]


def source_of(module: str) -> ParsedModule:
    return _parsed(module, source_bytes(module))


@cache
def _parsed(module: str, content: bytes) -> ParsedModule:
    package = package_of(module)
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    imports: dict[str, ast.Import | ast.ImportFrom] = {}
    for statement in ast.parse(content).body:
        if is_main_guard(statement):
            continue
        nodes = list(in_scope(statement))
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
    return ParsedModule(package, dict(definitions), imports)


def local_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    body: list[Any] = function.body if isinstance(function.body, list) else [function.body]
    inner = [child for statement in body for child in in_scope(statement)]
    names = {argument.arg for argument in ast.walk(function.args) if isinstance(argument, ast.arg)}
    names |= {name for child in inner if (name := _bound(child))}
    return names - {name for child in inner if isinstance(child, ast.Global) for name in child.names}


def _references(node: ast.AST, module: str, local: frozenset[str]) -> Iterator[Symbol]:
    """Annotations of functions are not followed: they never run."""
    if isinstance(node, ast.Name) and node.id not in local:
        yield Symbol(module, node.id)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from filter(None, (imported(single) for _, single in single_imports(node, source_of(module).package)))
    elif isinstance(node, FUNCTIONS):
        for outer in filter(None, (*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults)):
            yield from _references(outer, module, local)
        inner = local | local_names(node)
        for statement in node.body if isinstance(node.body, list) else [node.body]:
            yield from _references(statement, module, inner)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _references(child, module, local)


def _uses(symbol: Symbol) -> list[Symbol]:
    source = source_of(symbol.module)
    if not symbol.name:
        return [Symbol(symbol.module, name) for name in (*source.imports, *source.definitions)]
    used = [imported(source.imports[symbol.name])] if symbol.name in source.imports else []
    for statement in source.definitions.get(symbol.name, ()):
        used.extend(_references(statement, symbol.module, frozenset()))
    return list(dict.fromkeys(filter(None, used)))


def reachable(roots: Iterable[Symbol], is_leaf: Callable[[Symbol], bool]) -> list[Symbol]:
    """Definitions and imports, each after those that it uses. What a leaf uses is not followed."""
    seen: set[Symbol] = set()
    ordered: list[Symbol] = []

    def visit(symbol: Symbol) -> None:
        if symbol in seen:
            return
        seen.add(symbol)
        source = source_of(symbol.module)
        if is_leaf(symbol):
            ordered.append(symbol)
        elif not symbol.name or symbol.name in source.definitions or symbol.name in source.imports:
            for used in _uses(symbol):
                visit(used)
            ordered.append(symbol)

    for root in roots:
        visit(root)
    return ordered
