"""Puts files into a folder of the user's. What they replace is kept under another name."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from orchestrator.engine.digests import file_digest
from orchestrator.engine.folder import Folder


def keep_earlier(target: Path, checksum: str) -> Path | None:
    """Makes way for a file with this checksum. Returns the new name of what was there, if that differs."""
    if not target.is_file() or (found := file_digest(target)) == checksum:
        return None
    kept = target.with_name(f"{target.stem}.earlier-{found[:8]}{target.suffix}")
    os.replace(target, kept)
    return kept


def copy_into(folder: Path, name: str, source: Path) -> Path | None:
    checksum, target = file_digest(source), folder / name
    with Folder.at(target.parent).writing(target.name) as path:
        shutil.copyfile(source, path)
        return keep_earlier(target, checksum)
