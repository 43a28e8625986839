"""Where modules' source is, and its bytes. Each file is read once, so what is hashed is what is sent to the workers."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ecgclip_core.settings import Settings

OWN_PACKAGES = ("ecgclip_core", "orchestrator", "reports", "sweeps")
_read: dict[str, tuple[Any, Path, bytes]] = {}  # module -> its spec when it was read, its file, and the bytes


def is_own(module: str) -> bool:
    return module.partition(".")[0] in OWN_PACKAGES


def subclasses(base: Any) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def top_level_file(package: str) -> Path | None:
    """A namespace package has no file, and is given the one that it would have."""
    loaded = getattr(sys.modules.get(package), "__dict__", {})
    if file := loaded.get("__file__"):
        return _resolved(file)
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec and spec.origin is None and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py").resolve()
    return Path(spec.origin).resolve() if spec and spec.origin and spec.has_location else None


@cache
def _resolved(file: str) -> Path:
    return Path(file).resolve()


@cache
def _is_installed(file: Path) -> bool:
    # Installers leave metadata beside what they install, whether in this environment, a shared one or a --target folder.
    folder = file.parents[1] if file.name == "__init__.py" else file.parent
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def component_packages() -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in subclasses(Settings)}


def is_library(package: str, with_components: set[str] | None = None) -> bool:
    """A package that defines a component is the user's code, also if it is installed."""
    if package in OWN_PACKAGES or package == "__main__":
        return False
    file = None if package in sys.stdlib_module_names else top_level_file(package)
    if file is None or file.suffix != ".py":
        return True
    return _is_installed(file) and package not in (with_components or component_packages())


def source_file(module: str) -> Path | None:
    """None for the standard library and installed libraries."""
    package, *rest = module.split(".")
    if package in OWN_PACKAGES:
        stem = _own_folder(package).joinpath(*rest)
        return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file in own_files()), None)
    top = None if is_library(package) else top_level_file(package)
    if top is None or not rest:
        return top
    if file := getattr(sys.modules.get(module), "__file__", None):
        return _resolved(file) if file.endswith(".py") else None
    stem = top.parent.joinpath(*rest)
    found = (file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file())
    return next(found, stem / "__init__.py" if stem.is_dir() and top.name == "__init__.py" else None)


def _own_folder(package: str) -> Path:
    return _resolved(__file__).parents[2] / package


@cache
def own_files() -> dict[Path, bytes]:
    return {file: file.read_bytes() for package in OWN_PACKAGES for file in _own_folder(package).rglob("[!.]*.py")}


def source_bytes(module: str) -> bytes:
    if is_own(module):
        return own_files()[source_file(module) or Path()]
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if module not in _read or _read[module][0] is not spec or (module == "__main__" and _is_another_script()):
        file = source_file(module)
        _read[module] = spec, file or Path(), file.read_bytes() if file and file.is_file() else b""
    return _read[module][2]


def _is_another_script() -> bool:
    return _read["__main__"][1] != (source_file("__main__") or Path())


def read_sources() -> dict[str, tuple[Path, bytes]]:
    """Of ecgclip and of the user's modules that are loaded. Returns the latter."""
    own_files()
    with_components, names = component_packages(), list(sys.modules)
    packages = {name.partition(".")[0] for name in names} - {*OWN_PACKAGES, "__mp_main__"}
    theirs = {package for package in packages if not is_library(package, with_components)}
    files = {name: source_file(name) for name in names if name.partition(".")[0] in theirs}
    return {name: (file, source_bytes(name)) for name, file in files.items() if file}


def write_own_files(folder: Path) -> list[Path]:
    """Returns the packages' folders."""
    for file, content in own_files().items():
        target = folder / file.relative_to(_own_folder(""))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    return [folder / package for package in OWN_PACKAGES]
