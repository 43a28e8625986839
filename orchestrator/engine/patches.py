"""What the user's modules do to libraries as they are imported. It may change any step, whether or not that uses them."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType

from orchestrator.engine.sources import source_bytes
from orchestrator.engine.symbols import FUNCTIONS, in_scope, is_main_guard

_COMPUTE_NOTHING = frozenset({*sys.stdlib_module_names, "matplotlib", "mlflow", "ray", "requests", "tqdm"})


def root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


@cache
def _candidates(source: bytes, is_script: bool) -> list[tuple[ast.stmt, ast.expr]]:
    """Statements that assign to an attribute or register something, each with what it acts on.

    Of the study file, only those that hand over code: it may set what it likes for the driver.
    """
    found: list[tuple[ast.stmt, ast.expr]] = []
    body = ast.parse(source).body
    definitions = {one.name for one in body if isinstance(one, (*FUNCTIONS, ast.ClassDef))}
    for statement in (one for one in body if is_script or not is_main_guard(one)):
        for node in (statement, *in_scope(statement)):
            calls = [*getattr(node, "decorator_list", ()), *([node.func] if isinstance(node, ast.Call) else ())]
            found += [(statement, call) for call in calls if "register" in ast.unparse(call).partition("(")[0].lower()]
            if isinstance(node, ast.Assign) and (
                not is_script or isinstance(node.value, ast.Lambda) or root_name(node.value) in definitions
            ):
                found += [(statement, one) for one in node.targets if not isinstance(one, ast.Name)]
            if isinstance(node, ast.Call) and root_name(node) == "setattr" and node.args:
                found.append((statement, node.args[0]))
    return found


def patches_in(module: str, is_theirs: Callable[[str], bool]) -> Iterator[tuple[ast.stmt, str]]:
    """Each statement, and what it patches."""
    for statement, target in _candidates(source_bytes(module), module == "__main__"):
        value = vars(sys.modules[module]).get(root_name(target))
        if callable(value) or isinstance(value, ModuleType):
            owner = str(value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "builtins"))
            if owner.partition(".")[0] not in _COMPUTE_NOTHING and not is_theirs(owner):
                yield statement, ast.unparse(target)
