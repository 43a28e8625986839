"""The sizes of models, for the disk and the memory that their steps reserve."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.hub import HubModel, weight_files
from ecgclip_core.settings import key_of_settings
from orchestrator.engine.step import PROCESS_BYTES

NOT_DOWNLOADED_BYTES = 440_000_000  # a base-size transformer's
SMALL_TOWER_BYTES = 5_000_000

_built: dict[Hashable, int] = {}


def pretrained_bytes(models: Iterable[HubModel | Path]) -> int:
    files = (weight_files(model.place() if isinstance(model, HubModel) else model) for model in models)
    return sum(sum(file.stat().st_size for file in own) or NOT_DOWNLOADED_BYTES for own in files)


def worker_bytes(weights_bytes: int = 0) -> int:
    """Of a worker that runs PyTorch: 16-bit weights double as they load, and the file is read beside them."""
    return 2 * PROCESS_BYTES + 3 * weights_bytes


def loading_bytes(models: Iterable[HubModel | Path]) -> int:
    return worker_bytes(pretrained_bytes(models))


def _key(spec: Any) -> Hashable:
    return key_of_settings((spec.signal, spec.input, spec.encoder))


def try_building(spec: Any, label: str, build: Callable[[], Any]) -> None:
    """Builds each ECG encoder once while the study is planned, and notes its size."""
    if _key(spec) not in _built:
        with building(label):
            _built[_key(spec)] = sum(parameter.nbytes for parameter in build().parameters())


def encoder_bytes(spec: Any) -> int:
    """Roughly, until it has been built."""
    encoder: Encoder = spec.encoder
    return _built.get(_key(spec)) or pretrained_bytes(encoder.hub_models()) or SMALL_TOWER_BYTES


@contextlib.contextmanager
def building(label: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f'The ECG encoder of "{label}" cannot be built for its input: {error}') from error
