"""Gives a node the pretrained models that it lacks, from the driver's cache. So only the driver needs the Hub."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.model.hub import HubModel, weight_files
from orchestrator.engine.folder import Folder

CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Origin:
    node_id: str
    folders: dict[HubModel, str]  # on that node


def on_node(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _files(folder: str) -> list[tuple[str, int]]:
    """The weights last: a copy that is cut short then counts as missing."""
    weights = weight_files(Path(folder))
    small = [file for file in Path(folder).iterdir() if file.is_file() and file.suffix not in (".safetensors", ".bin")]
    return [(file.name, file.stat().st_size) for file in (*small, *weights)]


def _chunk(path: str, start: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(CHUNK_BYTES)


def _copy(model: HubModel, origin: Origin) -> None:
    import ray

    there = ray.remote(num_cpus=0, scheduling_strategy=on_node(origin.node_id))
    listing, chunk, source, target = there(_files), there(_chunk), origin.folders[model], Folder.at(model.place())
    for name, size in ray.get(listing.remote(source)):
        with target.writing(name) as path, open(path, "wb") as file:
            for start in range(0, size, CHUNK_BYTES):
                file.write(ray.get(chunk.remote(f"{source}/{name}", start)))


def supply(models: Iterable[HubModel | Path], origin: Origin | None) -> list[str]:
    """Returns the names of those that it had to copy."""
    lacking = [model for model in models if isinstance(model, HubModel) and origin and model.lacking()]
    for model in lacking:
        assert origin is not None
        try:
            _copy(model, origin)
        except OSError as error:
            raise InputError(
                f'The node {socket.gethostname()} lacks the pretrained model "{model.repository}", and it cannot be '
                f"copied there: {error}. Give the node an HF_HOME that it can write to, or that holds the model."
            ) from error
    return [model.repository for model in lacking]
