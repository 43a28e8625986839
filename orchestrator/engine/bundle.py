"""Makes one self-contained module out of whatever some definitions can reach."""

from __future__ import annotations

import ast
import contextlib
import copy
import math
import sys
from collections.abc import Iterable
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import publishable
from orchestrator.engine.sources import is_own
from orchestrator.engine.symbols import Symbol, imported, reachable, single_imports, source_of

LARGEST_ARRAY = 100_000  # numbers. A larger one is made by the statements that made it


def _literal(value: Any, name: str) -> str | None:
    library = type(value).__module__
    if type(value).__name__ in ("ndarray", "Tensor") and library in ("numpy", "torch"):
        numbers = _literal(value.tolist(), name) if math.prod(value.shape) <= LARGEST_ARRAY else None
        maker, kind = "array" if library == "numpy" else "tensor", str(value.dtype).removeprefix("torch.")
        return numbers and f"__import__({library!r}).{maker}({numbers}, dtype=__import__({library!r}).{kind})"
    if library in ("argparse", "types") and type(value).__name__.endswith("Namespace"):
        members = {key: _literal(item, key) for key, item in vars(value).items()}
        arguments = ", ".join(f"{key!r}: {text}" for key, text in members.items() if text)
        return f"__import__('types').SimpleNamespace(**{{{arguments}}})"
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if library == "builtins" and ast.literal_eval(repr(value)) == value:
            return repr(value)
    return None


def _as_it_is(symbol: Symbol) -> str | None:
    """A user's variable with the value that it has, since it may have come from the environment or a file."""
    namespace = getattr(sys.modules.get(symbol.module), "__dict__", {})
    if is_own(symbol.module) or symbol.name not in namespace or symbol.name.startswith("__"):
        return None
    text = _literal(namespace[symbol.name], symbol.name)
    return text and f"{symbol.name} = {text}"


def without_secrets(code: str) -> str:
    """The user's part of a bundle, with secrets hidden and this machine's paths cut down to their last part."""
    ours, marker, theirs = code.partition("def _define_own_components(")
    tree = ast.parse(marker + theirs)
    for node in ast.walk(tree):
        pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
        named: list[tuple[Any, Any]] = [(getattr(key, "value", ""), value) for key, value in pairs]
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.keyword):
            target = getattr(node, "target", None) or getattr(node, "targets", [node])[0]
            named.append((getattr(target, "id", None) or getattr(target, "arg", ""), node.value))
        for name, value in (*named, ("", node)):
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                value.value = next(iter(publishable({name: value.value}).values()))
    return ours + ast.unparse(tree) + "\n" if marker else code


def _in_place_of(name: str, target: Symbol) -> list[str]:
    """What binds `name` once the module that it was imported from has been pasted in."""
    if target.name:
        return [f"{name} = {target.name}"] if name != target.name else []
    members = ", ".join(f"{member}={member}" for member in source_of(target.module).definitions)
    return [f"{name} = __import__('types').SimpleNamespace({members})"]


class _WithoutInnerImports(ast.NodeTransformer):
    def __init__(self, package: str) -> None:
        self.package = package

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        singles = [(name, single, imported(single)) for name, single in single_imports(node, self.package)]
        if not any(target for _, _, target in singles):
            return [node]
        lines = [
            line
            for name, single, target in singles
            for line in (_in_place_of(name, target) if target else [ast.unparse(single)])
        ]
        return ast.parse("\n".join(lines) or "pass").body

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        self.generic_visit(node)
        node.body = [statement for statement in node.body if not isinstance(statement, ast.Pass)] or node.body
        return node


def _in_running_order(symbols: list[Symbol]) -> list[Symbol]:
    """As Python would run them: each module after those that it imports."""
    modules: list[str] = []
    begun: set[str] = set()

    def visit(module: str) -> None:
        if module not in begun:
            begun.add(module)
            for target in filter(None, map(imported, source_of(module).imports.values())):
                visit(target.module)
            modules.append(module)

    for symbol in symbols:
        visit(symbol.module)
    return sorted(symbols, key=lambda symbol: modules.index(symbol.module))


def _pasted(symbols: Iterable[Symbol]) -> tuple[list[str], list[str]]:
    """Library imports, and definitions in an order in which they can run."""
    imports: dict[str, None] = {}
    definitions: dict[tuple[int, int, str], str] = {}
    modules: dict[str, int] = {}
    owners: dict[str, str] = {}
    for symbol in symbols:
        source = source_of(symbol.module)
        single, place = source.imports.get(symbol.name), modules.setdefault(symbol.module, len(modules))
        if value := _as_it_is(symbol):
            single = None
        if single and (target := imported(single)):
            definitions |= {(place, 0, line): line for line in _in_place_of(symbol.name, target)}
            continue
        if single:
            imports[ast.unparse(single)] = None
        owner = (
            (ast.unparse(single) if isinstance(single, ast.ImportFrom) else "an import") if single else symbol.module
        )
        owner = value or owner
        if symbol.name and owners.setdefault(symbol.name, owner) != owner:
            raise InputError(
                f'"{symbol.name}" means one thing in {symbol.module} and another elsewhere in your files. Rename one of them.'
            )
        if value:
            definitions[0, -1, symbol.name] = value
        for statement in () if value else source.definitions.get(symbol.name, ()):
            definitions[place, statement.lineno, str(statement.col_offset)] = ast.unparse(
                _WithoutInnerImports(source.package).visit(copy.deepcopy(statement))
            )
    return sorted(imports), [definitions[key] for key in sorted(definitions)]


def bundled(roots: Iterable[Symbol], header: str) -> str:
    """A user's code gets a scope of its own, so that its names cannot clash with ecgclip's."""
    symbols = _in_running_order(reachable(roots, lambda symbol: bool(_as_it_is(symbol))))
    imports, definitions = _pasted(symbol for symbol in symbols if is_own(symbol.module))
    parts = [f"{header}\n\nfrom __future__ import annotations\n\n" + "\n".join(imports), *definitions]
    if theirs := [
        text for group in _pasted(symbol for symbol in symbols if not is_own(symbol.module)) for text in group
    ]:
        scope = ast.parse("def _define_own_components() -> None: ...").body[0]
        assert isinstance(scope, ast.FunctionDef)
        scope.body = ast.parse("\n".join(theirs)).body
        for node in ast.walk(scope):
            if isinstance(node, ast.Global):
                node.__class__ = ast.Nonlocal  # type: ignore[assignment]
        parts += [ast.unparse(scope), "_define_own_components()"]
    return "\n\n\n".join(parts) + "\n"
