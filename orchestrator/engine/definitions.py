"""A user's functions, classes and values as they are in memory, each as a digest and what it refers to."""

from __future__ import annotations

import copyreg
import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel, SecretStr
from pydantic_core import PydanticUndefined

from ecgclip_core.settings import Settings
from orchestrator.engine.bytecode import listing_of
from orchestrator.engine.digests import digest
from orchestrator.engine.own_code import code_digest
from orchestrator.engine.revisions import code_of, counted
from orchestrator.engine.sources import component_packages, is_library, is_own

_OF_A_CLASS_ONLY = ("_abc_impl", "model_config", "__annotate_func__", "describe")
_METHODS = (FunctionType, staticmethod, classmethod, property, cached_property)


@dataclass(eq=False)
class Definition:
    name: str  # for messages. It is not in the digest
    module: str = ""
    digest: str = ""
    uses: list[Definition] = field(default_factory=list)
    words: set[str] = field(default_factory=set)  # the attributes and built-ins that its code names
    texts: set[tuple[str, str]] = field(default_factory=set)  # each with the name that holds it
    namespaces: list[Any] = field(default_factory=list)  # modules and classes, of which any word may name a member
    packages: set[str] = field(default_factory=set)  # installed ones that it uses
    code: CodeType | None = None
    members: list[tuple[Any, str]] = field(default_factory=list)  # the variables that it read: owner and name
    is_opaque: bool = False  # some value in it cannot be looked into


def _array_digest(array: Any) -> list[Any]:
    if hasattr(array, "detach"):
        flat = array.detach().cpu().resolve_conj().contiguous().view(-1)
        content = flat.view(sys.modules["torch"].uint8).numpy().tobytes()
    else:
        content = array.tobytes()
    return [str(array.dtype), list(array.shape), hashlib.sha256(content).hexdigest()]


def _is_array(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return torch is not None and isinstance(value, torch.Tensor)


class Definitions:
    """Each is read once, so a cache that the user's code fills later changes no id."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[Any, Definition]] = {}  # the object is kept, so that its id stays its own
        self._unread: list[Callable[[], None]] = []
        self._with_components, self._libraries = component_packages(), dict[str, bool]()
        self._within: list[int] = []

    def is_theirs(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package not in self._libraries:
            # Code that was run from a text or a notebook is in no module that can be imported.
            known = package in sys.modules or package in sys.stdlib_module_names
            self._libraries[package] = known and is_library(package, self._with_components)
        return not self._libraries[package] and not is_own(package)

    def read_all(self) -> None:
        while self._unread:
            self._unread.pop()()

    def _definition(self, key: Any, kept: Any, new: Definition, read: Callable[[Definition], Any]) -> Definition:
        if key not in self._known:
            self._known[key] = kept, new
            self._unread.append(lambda: setattr(new, "digest", digest(read(new))))
        return self._known[key][1]

    def of_value(self, name: str, value: Any) -> Definition:
        return self._definition(("value", id(value)), value, Definition(name), partial(self._value, value, name))

    def of_variable(self, namespace: Any, name: str) -> Definition:
        """`namespace` is a module's globals, or a class."""
        members = namespace if isinstance(namespace, dict) else vars(namespace)
        module = str(members.get("__name__") or members.get("__module__"))

        def read(into: Definition) -> Any:
            if getattr(sys.modules.get(module), "__dict__", None) is namespace:
                into.members.append((sys.modules[module], name))
            return self._value(members[name], name, into)

        return self._definition((id(namespace), name), namespace, Definition(name, module), read)

    def of_code(self, code: CodeType, namespace: dict[str, Any]) -> Definition:
        new = Definition(str(namespace["__name__"]), namespace["__name__"])
        return self._definition((code, id(namespace)), namespace, new, partial(self._code, code, namespace))

    def _use(self, used: Definition, into: Definition) -> str:
        into.uses.append(used)
        return "@"

    def _code(self, code: CodeType, namespace: dict[str, Any], into: Definition) -> Any:
        listing = listing_of(code)
        into.words |= listing.attributes | {f"{name}()" for name in listing.globals if name not in namespace}
        into.words |= set(listing.globals) & {"environ", "getenv", "import_module", "glob", "listdir", "argv"}
        for name, members, level in listing.imports:
            self._import(name, members, level, namespace, into)
        used = [
            self._use(self.of_variable(namespace, name), into) if name in namespace else name
            for name in listing.globals
        ]
        return [listing.operations, used, [self._value(constant, "", into) for constant in listing.constants]]

    def _import(
        self, name: str, members: Iterable[str], level: int, namespace: dict[str, Any], into: Definition
    ) -> None:
        """The user's modules are imported now, since they may compute values as they load. Libraries are not."""
        package = name.partition(".")[0]
        if not level and is_library(package, self._with_components):
            into.packages.add(package)
            return
        try:
            module = __import__(name, namespace, None, tuple(members), level)
            into.namespaces += [module, *([] if level else [importlib.import_module(name)])]
        except Exception:  # it may need what only a worker has. Then all its files count
            into.packages.add(str(namespace.get("__package__")).partition(".")[0] if level else package)

    def _function(self, function: FunctionType, into: Definition) -> Any:
        into.code = function.__code__
        into.members += [(function, name) for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        code = function.__code__
        defaults = dict(
            zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        )
        held = [defaults, function.__kwdefaults__, vars(function)]
        return [self._code(code, function.__globals__, into), self._value(held, "", into), self._cells(function, into)]

    def _cells(self, function: FunctionType, into: Definition) -> list[Any]:
        found = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                content = cell.cell_contents
            except ValueError:
                content = None
            found.append(self._value(content, name, into))
        return found

    def _class(self, kind: type, into: Definition) -> Any:
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in _OF_A_CLASS_ONLY and (not name.startswith("__") or isinstance(member, _METHODS))
        }
        into.members += [(kind, name) for name, member in members.items() if _is_put_there(member, kind)]
        into.namespaces.append(kind)
        if issubclass(kind, BaseModel):
            inherited = {name for base in kind.__mro__ if is_own(base.__module__) for name in _fields(base)}
            fields = {name: one for name, one in _fields(kind).items() if name not in inherited}
            if any(base.__module__.startswith("pydantic_settings") for base in kind.__mro__):
                into.words.add("environ")
                into.texts |= {("", name) for name in os.environ if name.lower().endswith(tuple(fields))}
            for name, one in (fields | kind.__private_attributes__).items():
                members[name] = [None if one.default is PydanticUndefined else one.default, one.default_factory]
        return self._value([kind.__bases__, type(kind), dict(sorted(members.items()))], "", into)

    def _named(self, value: Any, module: str | None, into: Definition) -> Any:
        """A function or a class."""
        if self.is_theirs(module):
            read = self._class if isinstance(value, type) else self._function
            new = Definition(value.__qualname__.replace(".<locals>", ""), str(module))
            return self._use(self._definition(id(value), value, new, partial(read, value)), into)
        if is_own(str(module)):
            is_listed = isinstance(value, type) and (issubclass(value, Settings) or hasattr(value, "kind"))
            found: Any = [value.__name__, code_of(value) if is_listed else code_digest(value)]
        else:
            into.packages.add(str(module).partition(".")[0])
            found = [module, value.__qualname__]
        if isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname:  # as a decorator makes them
            found.append(self._cells(value, into))
        return found

    def _value(self, value: Any, holder: str, into: Definition) -> Any:
        if value is None or type(value) in (bool, int, float, complex, range, type(...)):
            return repr(value)
        if type(value) is str or isinstance(value, PurePath):
            text = os.path.dirname(value) if holder == "__file__" else str(value)
            into.texts.add((holder, text))
            # A file counts by its name and its contents, so that it may move.
            is_there = text.count("/") > 1 and os.path.isabs(text) and os.path.exists(text)
            return [type(value) is str, ("" if os.path.isdir(text) else os.path.basename(text)) if is_there else text]
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, ModuleType):
            theirs = self.is_theirs(value.__name__) or is_own(value.__name__)
            into.namespaces.append(value) if theirs else into.packages.add(value.__name__.partition(".")[0])
            return ["module", "" if theirs and "." not in value.__name__ else value.__name__]
        if id(value) in self._within:
            return ["again", self._within.index(id(value))]
        self._within.append(id(value))
        try:
            return self._compound(value, holder, into)
        except Exception:
            into.is_opaque = True
            return type(value).__qualname__
        finally:
            self._within.pop()

    def _compound(self, value: Any, holder: str, into: Definition) -> Any:
        def inner(*items: Any) -> list[Any]:
            return [self._value(item, holder, into) for item in items]

        if isinstance(value, type):
            return self._named(value, value.__module__, into)
        if isinstance(value, FunctionType):
            return self._named(value, value.__globals__.get("__name__", "__main__"), into)
        if type(value) in (list, tuple):
            return [type(value).__name__, *inner(*value)]
        if type(value) in (dict, MappingProxyType):
            return [
                [*inner(key), self._value(item, key if type(key) is str else holder, into)]
                for key, item in value.items()
            ]
        if type(value) in (set, frozenset):
            return ["set", *inner(*sorted(value, key=lambda item: getattr(item, "__qualname__", None) or repr(item)))]
        if value is os.environ or isinstance(value, SecretStr):
            into.words.add("environ" if value is os.environ else "")
            return type(value).__name__
        if _is_array(value):
            return _array_digest(value)
        if isinstance(value, BaseModel):
            return inner(type(value), counted(type(value), vars(value) | dict(value)), value.__pydantic_private__)
        if isinstance(value, _METHODS):
            return [
                type(value).__name__,
                *inner(*(getattr(value, part, None) for part in ("__func__", "fget", "fset", "func"))),
            ]
        reduce = copyreg.dispatch_table.get(type(value))
        parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            module = getattr(value, "__module__", None) or "builtins"
            into.packages |= set() if self.is_theirs(module) else {module.partition(".")[0]}
            return inner(type(value), value.__wrapped__) if hasattr(value, "__wrapped__") else [module, parts]
        return inner(*parts[:3], *(list(items or ()) for items in parts[3:5]))


def _is_put_there(member: Any, kind: type) -> bool:
    """A value, or a method from elsewhere: what a script may have set after the class was made."""
    return not hasattr(member, "__get__") or kind.__qualname__ not in getattr(member, "__qualname__", kind.__qualname__)


def _fields(kind: type) -> dict[str, Any]:
    return getattr(kind, "__pydantic_fields__", {})
