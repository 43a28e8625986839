"""A user's component counts by what will run: its code, and the values, files and packages that this can reach."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import holds_a_secret, remember
from orchestrator.engine.bytecode import compiled
from orchestrator.engine.definitions import Definition, Definitions
from orchestrator.engine.digests import Checksums, digest, graph_digest
from orchestrator.engine.patches import patches_in, root_name
from orchestrator.engine.shipment import Binding, binding_of
from orchestrator.engine.sources import is_own, read_sources, source_bytes, source_file, subclasses, top_level_file
from orchestrator.engine.surroundings import (
    LIBRARIES,
    READS_VARIABLES,
    files_named,
    names_in,
    only_written,
    package_state,
    variables_named,
)
from orchestrator.engine.symbols import in_scope, is_main_guard, package_of, single_imports

_LOOKS_UP_GLOBALS = frozenset({"globals()", "eval()", "exec()"})
_LOOKS_UP_MEMBERS = frozenset({"getattr()", "vars()", "dir()", "__dict__", "getmembers", "attrgetter"})
_IMPORTS_BY_NAME = frozenset({"import_module", "__import__()"})
_FOR_OUTPUT = re.compile("cache|out|log|te?mp|scratch", re.IGNORECASE)  # in the name of a setting that holds a folder


@dataclass(frozen=True, eq=False)
class Fingerprint:
    digest: str
    parts: dict[str, str]  # a digest for each thing in it, to say which one has changed
    files: dict[Path, tuple[str, str]]  # each with a relative path that names it, and its checksum
    variables: dict[str, str]
    bindings: list[Binding]


@cache
def _on_import(module: str, source: bytes) -> tuple[list[tuple[str, CodeType]], set[str]]:
    """A module's calls and its assignments to attributes, each with the name that it starts with; and its imports."""
    effects, imports = [], {module.rpartition(".")[0]} - {""}
    for statement in ast.parse(source).body:
        nodes = [] if is_main_guard(statement) else list(in_scope(statement))
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for _, single in single_imports(node, package_of(module)):
                    within = getattr(single, "module", "")
                    imports |= {within, f"{within}.{single.names[0].name}".lstrip(".")} - {""}
            is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
            if is_call or (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)):
                code = compile(ast.Module([statement], []), "", "exec", dont_inherit=True)
                effects.append((root_name(node.value), code))  # type: ignore[attr-defined]
    return effects, imports


class _Reach:
    """All that one value leads to. What a text may name depends on all the code that is reached, so it goes in rounds."""

    def __init__(self, definitions: Definitions, root: Definition) -> None:
        self.definitions, self.root = definitions, root
        self.by_name: dict[tuple[str, int], Definition] = {}  # reached through a word or a text
        self.found: dict[Definition, None] = {}
        self.words, self.texts, self.packages = set[str](), set[tuple[str, str]](), set[str]()
        self.namespaces: dict[Any, None] = {}
        self.modules: dict[str, None] = {}  # the user's, whose top level runs in a worker
        pending = [root]
        while pending:
            self._follow(pending)
            self.by_name = {(name, at): one for at, (name, one) in enumerate(dict.fromkeys(self._named()))}
            pending = [one for one in self.by_name.values() if one not in self.found]

    def _follow(self, pending: list[Definition]) -> None:
        self.definitions.read_all()
        for one in pending:
            if one not in self.found:
                self.found[one] = None
                pending += one.uses
                self.words, self.packages = self.words | one.words, self.packages | one.packages
                self.texts |= one.texts
                self.namespaces |= dict.fromkeys(one.namespaces)
                for module in (
                    one.module,
                    *(space.__name__ for space in one.namespaces if isinstance(space, ModuleType)),
                ):
                    self._add_module(module)

    def _add_module(self, module: str) -> None:
        if module not in self.modules and module in sys.modules and self.definitions.is_theirs(module):
            self.modules[module] = None
            for imported in sorted(_on_import(module, source_bytes(module))[1]) if module != "__main__" else ():
                self._add_module(imported)

    def _named(self) -> Iterator[tuple[str, Definition]]:
        definitions, texts = self.definitions, {text for _, text in self.texts}
        if self.words & _IMPORTS_BY_NAME:
            self._import_named(texts)
        looks_up_globals = self.words & _LOOKS_UP_GLOBALS or ("modules" in self.words and "sys" in self.packages)
        for space in list(self.namespaces):
            if isinstance(space, type):
                if "describe" in self.words and "describe" in vars(space):
                    yield "describe", definitions.of_variable(space, "describe")
                for subclass in subclasses(space) if "__subclasses__" in self.words else ():
                    yield subclass.__name__, definitions.of_value(subclass.__name__, subclass)
                continue
            whole = not is_own(space.__name__) and self.words & (_LOOKS_UP_MEMBERS | _IMPORTS_BY_NAME)
            for name in sorted(vars(space)):
                if name in self.words or name in texts or (whole and not name.startswith("__")):
                    yield name, definitions.of_variable(vars(space), name)
        for module in list(self.modules):
            namespace = vars(sys.modules[module])
            for name, value in sorted(namespace.items()):
                # A library may know a definition by its name, as timm knows a registered model.
                is_registered = module != "__main__" and name in texts and callable(value)
                if is_registered or (looks_up_globals and not name.startswith("__")):
                    yield name, definitions.of_variable(namespace, name)
            for name, code in _on_import(module, source_bytes(module))[0] if module != "__main__" else ():
                if self._may_change_a_library(namespace.get(name), name):
                    yield "", definitions.of_code(code, namespace)

    def _may_change_a_library(self, value: Any, name: str) -> bool:
        """What is done to the user's own values shows in those values."""
        if isinstance(value, ModuleType):
            return value.__name__ not in ("sys", "logging", "warnings")
        return callable(value) or name == "setattr"

    def _import_named(self, texts: set[str]) -> None:
        """A text may be the name of a module, or how it begins."""
        folders = {str(file.parent) for module in self.modules if (file := source_file(module))}
        beginnings = tuple(word for text in texts if (word := text.partition(".")[0]).isidentifier())
        beside = {one.name for one in pkgutil.iter_modules(folders) if one.name.startswith(beginnings)}
        for name in sorted(beside | set(beginnings)):
            file = source_file(name)
            if file and not is_own(name) and file != source_file("__main__"):
                below = pkgutil.walk_packages([str(file.parent)], f"{name}.") if file.name == "__init__.py" else ()
                self.packages.add(name)
                with contextlib.suppress(Exception):
                    for module in (name, *(one.name for one in below)):
                        self.namespaces[importlib.import_module(module)] = None
            elif name in texts and not file:
                self.packages.add(name)


class UserCode:
    """`store` is a folder whose contents never count."""

    def __init__(self, checksums: Checksums, store: Path) -> None:
        self.checksums, self.store, self.definitions = checksums, store, Definitions()
        self._known: dict[Definition, Fingerprint] = {}
        self._bindings: dict[tuple[Any, str], Binding | None] = {}
        self._packages: dict[str, Any] = {}
        found = [(name, *one) for name in read_sources() for one in patches_in(name, self.definitions.is_theirs)]
        self.patching = tuple(dict.fromkeys(module for module, *_ in found))  # every worker imports them
        self.patches = self._of_patches(found) if found else None

    def _of_patches(self, found: list[tuple[str, ast.stmt, str]]) -> Fingerprint:
        root = Definition("patches")
        for module, statement, target in found:
            if module == "__main__":
                raise InputError(
                    f"The study file changes a library with {target}, at line {statement.lineno}. Workers do not run "
                    "that file, so move this into a file of its own, and import it."
                )
            code = compile(ast.Module([statement], []), "", "exec", dont_inherit=True)
            root.uses.append(self.definitions.of_code(code, vars(sys.modules[module])))
        return self._fingerprint(_Reach(self.definitions, root))

    def fingerprint(self, name: str, value: Any) -> Fingerprint:
        root = self.definitions.of_value(name, value)
        if root not in self._known:
            self._known[root] = self._fingerprint(_Reach(self.definitions, root))
        return self._known[root]

    def _fingerprint(self, reach: _Reach) -> Fingerprint:
        for one in reach.found:
            _check_is_as_on_disk(one)
        names = variables_named(text for _, text in reach.texts) if reach.words & READS_VARIABLES else ()
        variables = {name: os.environ[name] for name in sorted(names) if not holds_a_secret(name)}
        files = {path: (name, self.checksums.of(path)) for path, name in self._files(reach, variables).items()}
        around: dict[str, Any] = {f"the variable {name}": value for name, value in variables.items()}
        for name, checksum in sorted(files.values()):
            around.setdefault(f"the file {Path(name).name}", []).append(checksum)
        for package in sorted(reach.packages - LIBRARIES - sys.stdlib_module_names):
            if not is_own(package):
                if package not in self._packages:
                    self._packages[package] = package_state(package, self.checksums)
                around[f"the package {package}"] = self._packages[package]
        for one in reach.found:
            if one.is_opaque and one.module in reach.modules:
                around[f"the file of {one.name}"] = hashlib.sha256(source_bytes(one.module)).hexdigest()
        members = [member for one in reach.found for member in one.members]
        if "argv" in reach.words and "sys" in reach.packages:
            around["the command line"] = sys.argv[1:]
            members.append((sys, "argv"))
        graph = graph_digest([reach.root, *reach.by_name.values()], lambda one: (one.digest, one.uses))
        parts: dict[str, list[Any]] = {name: [value] for name, value in around.items()}
        for one in list(reach.found)[1:]:
            parts.setdefault(one.name, []).append(one.digest)
        parts["the version of Python"] = [sys.version_info[:2]]
        for member in set(members) - self._bindings.keys():
            self._bindings[member] = binding_of(*member)
        return Fingerprint(
            digest([graph, [name for name, _ in reach.by_name], around])[:12],
            {name: digest(values)[:6] for name, values in parts.items()},
            files,
            variables,
            [binding for member in members if (binding := self._bindings[member])],
        )

    def _files(self, reach: _Reach, variables: dict[str, str]) -> dict[Path, str]:
        held = reach.texts | set(variables.items())
        for holder, text in held:
            remember(holder, text)
        written = {word for module in reach.modules for word in only_written(source_bytes(module))}
        written |= {text for holder, text in held if holder in written}  # such as the name of a variable
        texts = {text for holder, text in held if not {holder, text} & written or os.path.isdir(text)}
        beside = [file.parent for module in reach.modules if (file := source_file(module))]
        places = [Path.cwd(), *([Path.home()] if "home" in reach.words else [])]
        places += beside if any(holder == "__file__" for holder, _ in held) else []
        words = {word.removesuffix("()") for word in reach.words}
        texts |= {f"{file.stem}." for one in reach.modules if beside[-1:] == places[-1:] and (file := source_file(one))}
        if "hub" in words or ("path" in words and "sys" in reach.packages):  # code is loaded from a folder
            words |= {"exec", "listdir"}
            texts |= {name for one in reach.packages if not top_level_file(one) for name in (one, f"{one}.py")}
        folders = {text for name, text in reach.root.texts if "/" in text and not _FOR_OUTPUT.search(name)} & texts
        outside = [Path.cwd(), *beside, self.store]
        found = files_named(texts, words, places, folders, outside)
        while more := names_in(found) - texts:
            texts |= more
            found = files_named(texts, words, [*places, *(file.parent for file in found)], folders, outside) | found
        return found


def _check_is_as_on_disk(one: Definition) -> None:
    """Workers import the bytes that were read, while the digest is of the code that was loaded."""
    module = sys.modules.get(one.module)
    if not one.code or one.module == "__main__" or type(getattr(module, "__loader__", None)) is not SourceFileLoader:
        return
    assert module is not None
    if one.code.co_filename == module.__file__ and one.code not in compiled(source_bytes(one.module)):
        with contextlib.suppress(OSError):  # Python takes it for current if the size and the second are the same
            Path(importlib.util.cache_from_source(one.code.co_filename)).unlink()
        raise InputError(f"{module.__file__} is not the code that Python loaded from it. Run the study again.")
