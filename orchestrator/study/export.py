"""A study's main models as a folder for the Hugging Face Hub."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder
from orchestrator.engine.provenance import installed_version
from orchestrator.engine.store import Store
from orchestrator.steps.fitting import WEIGHTS
from orchestrator.steps.score import SCORES
from orchestrator.study.cohorts import MAIN_TASK

HEAD = ("directions", "owners", "slope", "intercept", "threshold")


def requirements(code: str) -> str:
    """The libraries that the code imports, at no less than the versions here."""
    imports = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    installed = packages_distributions()
    names = sorted(
        {name for module in modules - sys.stdlib_module_names for name in installed.get(module, ())}, key=str.lower
    )
    return "".join(f"{name}>={installed_version(name).partition('+')[0]}\n" for name in names)


def export_models(store: Store, journal: dict[str, Any], out: Path) -> list[str]:
    """Writes the weights, their code and its requirements, and returns the weights' names. `--only` may have left some out."""
    if files := journal.get("release", {}).get("files"):
        return _copied(store, journal, files, Folder.at(out))
    models = journal.get("release", {}).get("models")
    if not models:
        raise InputError(f"The study {journal['study']} trains no main model, so there is nothing to export.")
    results = {}
    for name, model in models.items():
        weights, scores = store.result(model["weights"]), store.result(model["scores"])
        if weights and scores and weights.manifest["stamp"] in scores.manifest["input_stamps"]:
            results[name] = weights, scores
        elif model["wanted"]:
            raise InputError(f'"{model["name"]}" is not finished. Run the study to its end: {journal["command"]}')
    if not results:
        raise InputError(f"The latest run left out every main model: {journal['command']}. Run it without --only.")

    from ecgclip_core.model.weights import released_bytes

    folder = Folder.at(out)
    for name, (weights, scores) in results.items():
        arrays = scores.arrays(SCORES)
        with weights.files.on_disk(WEIGHTS) as path:
            folder.write(
                name, released_bytes(path, models[name]["header"], {key: arrays[f"{MAIN_TASK}/{key}"] for key in HEAD})
            )
    code = (store.root / "code").read(journal["release"]["code"])
    folder.write("modeling_ecgclip.py", code)
    folder.write("requirements.txt", requirements(code.decode()).encode())
    _keep_from_uploads(folder, results)
    return list(results)


def _keep_from_uploads(folder: Folder, names: Iterable[str]) -> None:
    """From `ray job submit --working-dir`, which stops at 100 MiB. A .gitignore would also keep them from the Hub."""
    try:
        lines = folder.read(".rayignore").splitlines()
    except FileNotFoundError:
        lines = []
    lines += [line for name in names if (line := f"/{name}".encode()) not in lines]
    folder.write(".rayignore", b"\n".join([*lines, b""]))


def _copied(store: Store, journal: dict[str, Any], files: dict[str, str], out: Folder) -> list[str]:
    """Models whose stored weights are complete in themselves. `files` gives each one's result."""
    results = {name: result for name, result_id in files.items() if (result := store.result(result_id))}
    if unfinished := files.keys() - results.keys():
        raise InputError(f"{min(unfinished)} is not finished. Run the study to its end: {journal['command']}")
    for name, result in results.items():
        out.write(name, result.files.read(WEIGHTS))
    _keep_from_uploads(out, results)
    return list(results)
