"""A study's main models as a folder for the Hugging Face Hub."""

from __future__ import annotations

import ast
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import numpy as np

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.errors import InputError
from ecgclip_core.model.header import stored_header
from ecgclip_core.redaction import HIDDEN
from orchestrator.engine.bundle import without_secrets
from orchestrator.engine.digests import Checksums
from orchestrator.engine.folder import Folder
from orchestrator.engine.journal import Journal
from orchestrator.engine.provenance import installed_version
from orchestrator.engine.sources import OWN_PACKAGES
from orchestrator.engine.store import Result, Store
from orchestrator.experiment.keeping import copy_into, keep_earlier
from orchestrator.steps.fitting import WEIGHTS
from orchestrator.steps.score import SCORES

HEAD = ("directions", "owners", "slope", "intercept", "threshold")
CODE = "modeling_ecgclip.py"
REFERENCE_ERROR = 1e-3  # in a unit vector, between two machines
_TRY_IT = f"""
import json, sys
sys.modules.update(dict.fromkeys({OWN_PACKAGES}))
sys.path.insert(0, "")
from modeling_ecgclip import from_pretrained, reference_embedding
print("\\n" + json.dumps(reference_embedding(from_pretrained(sys.argv[1]).clip)))
"""


def requirements(code: str) -> str:
    """The libraries that the code imports, at no less than the versions here."""
    imports = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    installed = packages_distributions()
    names = sorted(
        {name for module in modules - sys.stdlib_module_names for name in installed.get(module, ())}, key=str.lower
    )
    return "".join(f"{name}>={installed_version(name).partition('+')[0]}\n" for name in names)


def export_models(store: Store, journal: Journal, out: Path, say: Callable[[str], None] = print) -> list[str]:
    """Writes the weights, their code and its requirements, and returns the weights' names. `--only` may have left some out."""
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch)
        names = _stage(store, journal, staged)
        files = sorted(str(file.relative_to(staged)) for file in staged.rglob("*") if file.is_file())
        for name in files:
            if kept := copy_into(out, name, staged / name):
                say(f"{out / name} was there already. It is kept as {kept.name}.")
                _keep_from_uploads(out, [kept.name])
            if name not in (*names, CODE, "requirements.txt"):
                say(f"The export includes {name}, since your components read it.")
        for name in journal["release"].get("models", {}).keys() - set(names):
            if kept := keep_earlier(out / name, ""):
                say(f"{out / name} is not of this run. It is kept as {kept.name}.")
                _keep_from_uploads(out, [kept.name])
        for name in (name for name in names if not journal["release"].get("models", {}).get(name, {}).get("source")):
            header = stored_header(staged / name)
            unused = HIDDEN, header["spec"].get("text", {}).get("name")  # the text tower is in the file
            if lacking := [one for one in header.get("beside", ()) if one not in unused and not (out / one).exists()]:
                say(f"{name} names {', '.join(lacking)}, which it looks for in its own folder. Copy or link it there.")
    _keep_from_uploads(out, names)
    return names


def _result(store: Store, journal: Journal, result_id: str) -> Result | None:
    """Only the one that the journal's run had: --force in another run makes other weights under the same id."""
    result = store.result(result_id)
    stamp = next((step.get("stamp") for step in journal.get("steps", ()) if step["id"] == result_id), None)
    return result if result and stamp in (None, result.manifest["stamp"]) else None


def _stage(store: Store, journal: Journal, staged: Path) -> list[str]:
    release, results = journal.get("release", {}), {}
    # In format 1, models that need no code and no scores were listed apart.
    whole = {name: {"name": name, "weights": one, "wanted": True} for name, one in release.get("files", {}).items()}
    if not (models := release.get("models") or whole):
        raise InputError(f"The study {journal['study']} trains no main model, so there is nothing to export.")
    for name, model in models.items():
        weights, scores = (model.get(part) and _result(store, journal, model[part]) for part in ("weights", "scores"))
        if weights and (
            not model.get("scores") or (scores and weights.manifest["stamp"] in scores.manifest["input_stamps"])
        ):
            results[name] = weights, scores
        elif model["wanted"]:
            raise InputError(
                f'"{model["name"]}" is not finished, or was trained anew since. Run the study to its end: {journal["command"]}'
            )
    if not results:
        raise InputError(f"The latest run left out every main model: {journal['command']}. Run it without --only.")
    if release.get("obstacle"):
        raise InputError(release["obstacle"])
    if release.get("code"):
        code = without_secrets((store.root / "code").read(release["code"]).decode())
        (staged / CODE).write_text(code, "utf-8")
        (staged / "requirements.txt").write_text(requirements(code))
    for name, (weights, scores) in results.items():
        _Model(name, models[name], weights, scores or None, Checksums(store.local / "cache")).stage(staged)
    return list(results)


class _Model:
    def __init__(
        self, name: str, model: dict[str, Any], weights: Result, scores: Result | None, checksums: Checksums
    ) -> None:
        self.name, self.model, self.weights, self.scores, self.checksums = name, model, weights, scores, checksums
        self.files: dict[str, dict[str, Any]] = model.get("files", {})  # that its components may read, by path
        self.reference = scores.facts.get("reference") if scores else None

    def stage(self, staged: Path) -> None:
        """A model of the user's own components is tried as a stranger would run it, with as few files as it needs."""
        if self.model.get("source"):
            (staged / self.name).write_bytes(self.weights.files.read(self.model["source"]))
            return
        if not self.reference:
            self._write(staged, None)
            return
        needed: list[str] = []
        if problem := self._problem(staged, needed):
            needed = list(self.files)
            if not needed or (problem := self._problem(staged, needed)):
                raise InputError(
                    f'"{self.model["name"]}" cannot be exported, since the exported code {problem}. Its components must '
                    "be defined at the top level of a file, import your other files' names with `from`, and take as "
                    "settings the paths of their files and what is filled in later, such as a registry or an attribute."
                )
            for path in list(needed) if len(needed) > 1 else ():
                if not self._problem(staged, fewer := [other for other in needed if other != path]):
                    needed = fewer
        self._write(staged, needed)

    def _write(self, folder: Path, needed: Collection[str] | None) -> None:
        from ecgclip_core.model.publishing import published_bytes

        names = {
            text: file["name"] if path in needed else HIDDEN
            for path, file in self.files.items()
            for text in file["as_settings"]
            if needed is not None
        }
        for path in needed or ():
            self._copy(Path(path), folder / self.files[path]["name"], self.files[path]["checksum"])
        head = {key: self.scores.arrays(SCORES)[f"{MAIN_TASK}/{key}"] for key in HEAD} if self.scores else {}
        with self.weights.files.on_disk(WEIGHTS) as path:
            (folder / self.name).write_bytes(published_bytes(path, self.model.get("header"), head, names))

    def _copy(self, source: Path, target: Path, checksum: str) -> None:
        if not source.exists() or self.checksums.of(source) != checksum:
            raise InputError(f'{source}, which "{self.model["name"]}" reads, has changed since the study ran.')
        if target.exists() and self.checksums.of(target) != checksum:
            raise InputError(f"The export needs two different files named {target.name}. Rename one of them.")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copyfile(source, target)

    def _problem(self, staged: Path, needed: Collection[str]) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copy(staged / CODE, scratch)
            self._write(Path(scratch), needed)
            command = [sys.executable, "-c", _TRY_IT, self.name]
            ran = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if ran.returncode:
            return f"fails ({ran.stderr.strip().rpartition(chr(10))[2]})"
        found, expected = np.array(json.loads(ran.stdout.splitlines()[-1])), np.array(self.reference)
        is_same = np.allclose(found, expected, 0, REFERENCE_ERROR, equal_nan=True)
        return "" if is_same else "gives other embeddings than the study's did"


def _keep_from_uploads(out: Path, names: Iterable[str]) -> None:
    """From `ray job submit --working-dir`, which stops at 100 MiB. A .gitignore would also keep them from the Hub."""
    folder = Folder.at(out)
    try:
        lines = folder.read(".rayignore").splitlines()
    except FileNotFoundError:
        lines = []
    lines += [line for name in names if (line := f"/{name}".encode()) not in lines]
    folder.write(".rayignore", b"\n".join([*lines, b""]))
