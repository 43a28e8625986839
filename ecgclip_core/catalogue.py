"""Makes the built-in components known by name, so that a new one is one new file."""

from __future__ import annotations

import importlib
import pkgutil

MODEL_PACKAGES = ("signal.representations", "model.encoders", "model.losses")


def register_components(packages: tuple[str, ...] = MODEL_PACKAGES) -> None:
    for name in packages:
        package = importlib.import_module(f"ecgclip_core.{name}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
