"""A digest of what one of ecgclip's definitions can reach, which is the same in every version of Python.

It leaves out prose, the words of errors, the names of helpers and variables, and which file holds what.
"""

from __future__ import annotations

import ast
from functools import cache
from typing import Any

from orchestrator.engine.digests import digest, graph_digest
from orchestrator.engine.symbols import FUNCTIONS, Symbol, imported, local_names, single_imports, source_of, symbol_of

# Code that cannot change a result. File readers are here because ids cover the samples that they return.
_UNHASHED_MODULES = (
    "orchestrator.engine.",
    "ecgclip_core.settings.",
    "ecgclip_core.errors.",
    "ecgclip_core.redaction.",
    "ecgclip_core.data.files.",
)
_UNHASHED_METHODS = frozenset(
    {
        *("describe", "describe_as", "describe_architecture", "title", "starts_untrained", "chance"),
        *("supervision", "check", "pinned", "reads", "loads", "calls", "rehearse"),
        *("needs", "disk_bytes", "stored_bytes", "work_bytes", "memory_bytes", "trained_bytes", "pace", "pace_of"),
    }
)
_UNHASHED_FIELDS = ("ctx", "kind", "type_comment", "returns")
Import = ast.Import | ast.ImportFrom


def _is_idle(node: Any) -> bool:
    """An import counts where its name is used."""
    is_prose = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_prose or isinstance(node, ast.Pass | Import)


def _followed(single: Import) -> Symbol | str:
    """The definition behind an import, or the name of what a library gives."""
    if target := imported(single):
        return _definition(target) if target.name else target
    return f"{getattr(single, 'module', '')}:{single.names[0].name}"


def _definition(symbol: Symbol) -> Symbol | str:
    source = source_of(symbol.module)
    if symbol.name in source.definitions:
        return symbol
    return _followed(source.imports[symbol.name]) if symbol.name in source.imports else symbol.name


class _Outline:
    """One top-level statement as JSON values, with the definitions that it uses beside it."""

    def __init__(self, module: str, statement: ast.stmt) -> None:
        self.module, self.statement, self.uses = module, statement, list[Symbol]()
        self.variables: dict[str, int] = {}
        imports = (node for node in ast.walk(statement) if isinstance(node, Import))
        self.imports = {name: one for node in imports for name, one in single_imports(node, source_of(module).package)}
        self.value = self._of(statement, frozenset())

    def _variable(self, name: str) -> int:
        return self.variables.setdefault(name, len(self.variables))

    def _name(self, name: str, local: frozenset[str]) -> Any:
        if name in local:
            return self._variable(name)
        found = _followed(self.imports[name]) if name in self.imports else _definition(Symbol(self.module, name))
        if isinstance(found, str):
            return found
        if not f"{found.module}.".startswith(_UNHASHED_MODULES):
            self.uses.append(found)
            return "@"
        return found.name

    def _of(self, node: Any, local: frozenset[str]) -> Any:
        if isinstance(node, list):
            return [self._of(item, local) for item in node if not _is_idle(item)]
        if not isinstance(node, ast.AST):
            return ascii(node)
        if isinstance(node, ast.Name):
            return self._name(node.id, local)
        if isinstance(node, ast.arg):
            return [node.arg, self._variable(node.arg)]
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            return ["raise", self._of(node.exc.func, local)]
        fields = {name: value for name, value in ast.iter_fields(node) if name not in _UNHASHED_FIELDS}
        if node is self.statement:
            fields.pop("name", None)
        if isinstance(node, ast.ClassDef):
            fields["body"] = [part for part in node.body if getattr(part, "name", None) not in _UNHASHED_METHODS]
        if isinstance(node, ast.JoinedStr):
            fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
        inner = local | local_names(node) if isinstance(node, FUNCTIONS) else local
        if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            targets = (name for part in node.generators for name in ast.walk(part.target))
            inner = local | {name.id for name in targets if isinstance(name, ast.Name)}
        if isinstance(node, ast.FunctionDef) and node.name in local:
            fields["name"] = self._variable(node.name)
        # Defaults and decorators are evaluated outside the function.
        return [type(node).__name__] + [
            [name, self._of(value, local if name in ("args", "decorator_list") else inner)]
            for name, value in sorted(fields.items())
            if value is not None and value != []
        ]


@cache
def _expanded(symbol: Symbol) -> tuple[str, list[Symbol]]:
    source = source_of(symbol.module)
    if not symbol.name:
        names = sorted(source.definitions)
        return digest(names), [Symbol(symbol.module, name) for name in names]
    outlines = [_Outline(symbol.module, statement) for statement in source.definitions.get(symbol.name, ())]
    return digest([outline.value for outline in outlines]), [used for outline in outlines for used in outline.uses]


@cache
def code_digest(definition: Any) -> str:
    """Of a class or a function."""
    if f"{definition.__module__}.".startswith(_UNHASHED_MODULES):
        return ""
    return graph_digest([symbol_of(definition)], _expanded)
