"""The files, environment variables and installed packages that a user's code may read, judged by the words in it."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from orchestrator.engine.digests import Checksums
from orchestrator.engine.sources import top_level_file
from orchestrator.engine.symbols import FUNCTIONS

# Those that ecgclip itself rests on. Their versions are recorded, and are not in ids.
LIBRARIES = frozenset(
    {
        *("torch", "torchvision", "timm", "transformers", "tokenizers", "safetensors", "huggingface_hub", "peft"),
        *("numpy", "scipy", "pywt", "wfdb", "sklearn", "polars", "pandas", "pyarrow", "PIL", "matplotlib", "ray"),
        *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "mlflow", "yaml", "requests", "tqdm"),
    }
)
# They say where and when a process runs. In an id, they would keep a job that is queued again from resuming.
_OF_THE_PROCESS = re.compile(
    r"SLURM_(?!ARRAY_TASK_ID).*|RAY_.*|NCCL_.*|MASTER_.*|HF_.*|XDG_.*|CUDA_VISIBLE_DEVICES|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)"
    r"|HOME|HOSTNAME|USER|PATH|PYTHONPATH|PWD|TMPDIR|OMP_NUM_THREADS|_"
)
READS_VARIABLES = frozenset({"environ", "getenv", "expandvars"})
_READS_FOLDERS = frozenset({"glob", "rglob", "iglob", "listdir", "iterdir", "scandir", "walk", "from_pretrained"})
_RUNS_FILES = frozenset({"exec", "run_path", "spec_from_file_location"})
_WRITE_TO_OWNER = frozenset({"write_text", "write_bytes", "touch", "mkdir", "unlink"})
_WRITE_TO_ARGUMENT = frozenset(
    {"save", "savez", "savetxt", "savefig", "to_csv", "write_csv", "makedirs", "FileHandler"}
)
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%[\d.]*[a-z]|\$\w+")
_CONFIGURATIONS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_DEEPEST = 4  # folders that one path is joined from


def variables_named(texts: Iterable[str]) -> set[str]:
    """Those that are set and that a text names, in full or by a prefix such as "LAB_"."""
    names = {word for text in texts if len(text) < 256 for word in (text, *re.findall(r"\$\{?(\w+)", text))}
    prefixes = tuple(name for name in names if name.endswith("_") and name.strip("_"))
    found = (name for name in os.environ if name in names or name.startswith(prefixes))
    return {name for name in found if not _OF_THE_PROCESS.fullmatch(name)}


@cache
def _texts_beside_variables(source: bytes) -> frozenset[str]:
    if not any(word.encode() in source for word in READS_VARIABLES):
        return frozenset()
    with contextlib.suppress(SyntaxError):
        constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        return frozenset(value for value in constants if isinstance(value, str))
    return frozenset()


def variables_in(sources: Iterable[bytes]) -> dict[str, str | None]:
    """What these files may read of the environment. None stands for a variable that is not set."""
    texts = {text for source in sources for text in _texts_beside_variables(source)}
    unset = {text for text in texts if re.fullmatch(r"[A-Z][A-Z0-9_]*", text) and not _OF_THE_PROCESS.fullmatch(text)}
    return {name: os.environ.get(name) for name in sorted(unset | variables_named(texts))}


def _words(node: ast.AST, assigned: dict[str, list[ast.AST]]) -> Iterator[str]:
    """The names and texts that an expression is made of, with those of the variables in it."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and part.id in assigned:
            rest = {name: values for name, values in assigned.items() if name != part.id}
            yield from (word for value in assigned[part.id] for word in _words(value, rest))
        elif isinstance(word := getattr(part, "id", None) or getattr(part, "attr", None), str):
            yield word
        elif isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value


def _target(call: ast.Call) -> ast.AST | None:
    """The path that a call writes to."""
    name, owner = getattr(call.func, "attr", getattr(call.func, "id", "")), getattr(call.func, "value", None)
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if name == "open":
        modes = [at for at, one in enumerate(arguments) if re.fullmatch(r"[wax][bt]?", str(getattr(one, "value", "")))]
        is_builtin = owner is None or (call.args and modes[:1] != [0])
        return None if not modes else arguments[0] if is_builtin else owner
    if name in _WRITE_TO_ARGUMENT and arguments:
        return arguments[-1 if ast.unparse(call.func) == "torch.save" else 0]
    return owner if name in _WRITE_TO_OWNER else None


@cache
def only_written(source: bytes) -> frozenset[str]:
    """The names and texts in a module from which it makes paths to write to, and none to read from."""
    written, read, tree = set[str](), set[str](), ast.parse(source)
    for function in (node for node in ast.walk(tree) if isinstance(node, FUNCTIONS)):
        assigned: dict[str, list[ast.AST]] = {}
        for node in ast.walk(function):
            if isinstance(node, ast.Assign | ast.NamedExpr):
                for name in getattr(node, "targets", None) or [getattr(node, "target", None)]:
                    assigned.setdefault(getattr(name, "id", ""), []).append(node.value)
        for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
            if target := _target(call):
                written.update(_words(target, assigned))
            elif re.match("open|read_|load|from", getattr(call.func, "attr", getattr(call.func, "id", ""))):
                read.update(_words(call, assigned))
    return frozenset(written - read)


def files_named(
    texts: Collection[str],
    words: Collection[str],
    places: Iterable[Path],
    whole: Collection[str],
    outside: Iterable[Path],
) -> dict[Path, str]:
    """What the texts name, alone or joined, from any of `places`; each with a relative path that names it.

    A folder counts if it is among `whole` or the code's `words` list or load one, unless it holds any of `outside`.
    """
    short = [text for text in texts if 0 < len(text) < 1024 and not re.search(r"[\n\0]", text)]
    names = {os.path.expanduser(part) for text in short for part in (text, *_PLACEHOLDER.split(text)) if part}
    endings = tuple(name for name in names if re.fullmatch(r"[^/]*\.\w+", name))
    starts = {name.rpartition("/")[2] for name in names}
    beginnings = tuple(filter(None, {*starts, *(f"{one.rpartition('.')[0]}." for one in starts if "." in one[1:])}))
    folders, found = dict.fromkeys(places, ""), dict[Path, str]()
    pending, skipped = list(folders), (".log", ".pyc", *(() if _RUNS_FILES & set(words) else (".py",)))
    for _ in range(_DEEPEST):
        current, pending = pending, []
        for folder in current:
            # "weights/fold_" and ".txt" may be the two ends of one name.
            tried = {part for name in names for part in (name, name.lstrip("/"), name.rpartition("/")[0])} - {""}
            with contextlib.suppress(OSError):
                listed = os.listdir(folder) if endings else ()
                tried |= {name for name in listed if name.endswith(endings) and name.startswith(beginnings)}
            for name in sorted(tried):
                if not os.path.exists(joined := os.path.join(folder, name)) or not name.strip("/"):
                    continue
                path = Path(os.path.normpath(joined))
                relative = path.name if os.path.isabs(name) or ".." in name else os.path.join(folders[folder], name)
                if path.parts[1:2] in (("proc",), ("sys",), ("dev",)) or path.suffix in skipped:
                    continue
                if path.is_file():
                    found.setdefault(path, relative)
                elif path.is_dir() and path not in folders:
                    folders[path] = "" if os.path.isabs(name) or name in (".", "..") else relative
                    pending.append(path)
                    is_read = name in map(os.path.expanduser, whole) or _READS_FOLDERS & set(words)
                    if is_read and not any(other.is_relative_to(path) for other in outside):
                        found[path] = relative
    return found


def names_in(files: Iterable[Path]) -> set[str]:
    """Of other files, in those that are small configurations."""
    small = (one for one in files if one.suffix in _CONFIGURATIONS and one.is_file() and one.stat().st_size < 65_536)
    return {name for one in small for name in re.findall(r"[\w./~-]+\.[A-Za-z]\w*", one.read_text(errors="replace"))}


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _versions(name: str, found: dict[str, str]) -> None:
    """Of a distribution and of what it requires, short of ecgclip's own libraries."""
    name = re.sub(r"[-_.]+", "_", name).lower()
    ours = {one.replace("-", "_").lower() for library in LIBRARIES for one in _distributions().get(library, ())}
    if name not in found and name not in (*ours, "ecgclip"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
            for requirement in metadata.requires(name) or ():
                if "extra" not in requirement.partition(";")[2]:
                    _versions(re.split(r"[^\w.-]", requirement)[0], found)


def package_state(package: str, checksums: Checksums) -> list[object]:
    """Its files count too, since a lab's package is often installed again under one version."""
    file, versions = top_level_file(package), dict[str, str]()
    for name in _distributions().get(package, ()):
        _versions(name, versions)
    return [versions, file and checksums.of(file.parent if file.name.startswith("__init__.") else file)]
