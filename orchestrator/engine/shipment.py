"""What a worker needs in order to run the user's code as the driver has it: the same bytes, values and variables."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import is_secret_variable
from orchestrator.engine.digests import Checksums
from orchestrator.engine.provenance import process_identity
from orchestrator.engine.sources import is_own


@dataclass(frozen=True)
class Binding:
    """A variable of a module, a class or a function that a worker imports, and so may give another value."""

    module: str
    owner: str  # a dotted name within the module, or ""
    name: str
    value: bytes


def _owner(module: str, path: str) -> Any:
    found: Any = importlib.import_module(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name, None)
    return found


def binding_of(owner: Any, name: str) -> Binding | None:
    """None where the value travels with its owner, as all that is in the study's own file does, or cannot travel."""
    module, path = (owner.__name__, "") if isinstance(owner, ModuleType) else (owner.__module__, owner.__qualname__)
    if module == "__main__" or is_own(module) or module not in sys.modules or _owner(module, path) is not owner:
        return None
    try:
        return Binding(
            module, path, name, cloudpickle.dumps(vars(owner)[name] if name in vars(owner) else getattr(owner, name))
        )
    except Exception:
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, source: bytes) -> None:
        super().__init__(name, str(file))
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)

    def get_data(self, path: str) -> bytes:
        return self.source if path == self.path else super().get_data(path)


class _Finder:
    """Its modules keep their paths, so they find the files that lie beside them."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[Path, bytes]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_file_location(name, loader=_Loader(name, *self.sources[name]))


_finder, _bound = _Finder(), set[Binding]()


@dataclass(frozen=True)
class Shipment:
    driver: str
    folder: str  # the working directory
    path: Sequence[str]
    sources: dict[str, tuple[Path, bytes]]
    variables: dict[str, str | None]
    bindings: Sequence[Binding] = ()
    patching: Sequence[str] = ()  # modules that change a library

    def install(self) -> None:
        if self.driver == process_identity():
            return
        _finder.sources |= self.sources
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        sys.path += [folder for folder in self.path if folder not in sys.path]
        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        for name, value in self.variables.items():
            if value is not None:
                os.environ[name] = value
            elif not is_secret_variable(name):
                os.environ.pop(name, None)
        for module in self.patching:
            importlib.import_module(module)
        for binding in (binding for binding in self.bindings if binding not in _bound):
            owner = _owner(binding.module, binding.owner)
            if binding_of(owner, binding.name) != binding:
                setattr(owner, binding.name, pickle.loads(binding.value))
            _bound.add(binding)


def check_unchanged(files: dict[Path, str], checksums: Checksums) -> None:
    for path, checksum in files.items():
        if not path.exists() or checksums.of(path) != checksum:
            raise InputError(
                f"{path} has changed since the study was planned. Run the study again. With the earlier file back, "
                "it resumes. If your code writes to this file, give it a name that ends in .log."
            )


def packed(value: Any, shipment: Shipment | None) -> bytes:
    return pickle.dumps((shipment, cloudpickle.dumps(value)))


def unpacked(content: bytes) -> Any:
    """`content` comes from this run's driver, through Ray, and never from the store."""
    shipment, value = pickle.loads(content)
    if shipment:
        shipment.install()
    return pickle.loads(value)
