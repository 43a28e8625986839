"""Makes one self-contained module out of whatever some definitions can reach."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable

from ecgclip_core.errors import InputError
from orchestrator.engine.symbols import Symbol, imported, is_own, reachable, single_imports, source_of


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
        if single and (target := imported(single)):
            definitions |= {(place, 0, line): line for line in _in_place_of(symbol.name, target)}
            continue
        if single:
            imports[ast.unparse(single)] = None
        owner = (
            (ast.unparse(single) if isinstance(single, ast.ImportFrom) else "an import") if single else symbol.module
        )
        if symbol.name and owners.setdefault(symbol.name, owner) != owner:
            raise InputError(
                f'"{symbol.name}" means one thing in {owners[symbol.name]} and another in {owner}. Rename one of them.'
            )
        for statement in source.definitions.get(symbol.name, ()):
            definitions[place, statement.lineno, str(statement.col_offset)] = ast.unparse(
                _WithoutInnerImports(source.package).visit(copy.deepcopy(statement))
            )
    return sorted(imports), [definitions[key] for key in sorted(definitions)]


def bundled(roots: Iterable[Symbol], header: str) -> str:
    """A user's code gets a scope of its own, so that its names cannot clash with ecgclip's."""
    symbols = _in_running_order(reachable(roots))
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
