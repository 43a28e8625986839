"""A user's project as files, run as `python study.py` would run it, in this process. The study calls `plan(component)`."""

import contextlib
import importlib
import os
import runpy
import sys
import textwrap
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Step
from orchestrator.engine.store import Store

HEAD = "import functools, importlib, json, os, sys\nfrom pathlib import Path\nfrom sweeps.api import Representation\n"


@dataclass(frozen=True, eq=False, kw_only=True)
class Compute(Step):
    kind = "compute"
    component: Any

    def run(self, job):
        return {"output": self.component.compute(None, 100)}


def leads(body, fields="", name="Leads"):
    members = f"{textwrap.dedent(fields)}\ndef compute(self, signal, rate_hz):\n{textwrap.indent(body, '    ')}"
    return f"\nclass {name}(Representation):\n{textwrap.indent(members, '    ')}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        has_component = name == "study.py" or "(Representation)" in text
        (folder / name).write_text(HEAD + text if has_component else text)


@contextlib.contextmanager
def in_project(folder, variables=None, arguments=()):
    importlib.invalidate_caches()
    path = [str(folder), str(folder / "site-packages"), *sys.path]
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, variables or {}),
        mock.patch.multiple(sys, path=path, argv=["study.py", *arguments], dont_write_bytecode=True),
    ):
        try:
            yield
        finally:
            for name, module in list(sys.modules.items()):
                members = getattr(module, "__dict__", {})
                with contextlib.suppress(Exception):
                    if str(folder) in str(members.get("__file__") or members.get("__path__")):
                        del sys.modules[name]


def planned(folder, files, variables=None, arguments=(), then=lambda plan, node: None, **options):
    """The step's node, and what the component gives in the driver."""
    found = SimpleNamespace()

    def plan(component):
        found.plan = Plan(Store(folder.with_name("store")), **options)
        found.node = found.plan.node(Compute(label="it", component=component))
        found.then = then(found.plan, found.node)
        found.output = component.compute(None, 100)

    write(folder, files)
    with in_project(folder, variables, arguments):
        runpy.run_path(str(folder / "study.py"), {"plan": plan}, "__main__")
    return found
