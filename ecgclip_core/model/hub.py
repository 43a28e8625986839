"""Pretrained weights on the Hugging Face Hub, pinned to a commit."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Settings

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]


def _unavailable(repository: str, error: Exception) -> InputError:
    return InputError(
        f'The pretrained model "{repository}" cannot be downloaded ({type(error).__name__}). Check the name, the network '
        "and HF_TOKEN, or choose another model with --set, as in text.name=... or encoder.name=..."
    )


@cache
def pinned_revision(repository: str, revision: str | None) -> str:
    """The commit that is already on this machine, so that a study does not change when the Hub does; else the Hub's."""
    if revision and len(revision) == 40:
        return revision
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(repository, "config.json", revision=revision, etag_timeout=10)
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise _unavailable(repository, error) from error
    return Path(config).parent.name


def _folder_or_name(name: str | Path | None) -> str | Path | None:
    """A model's folder becomes a path, so that its contents enter a result's id."""
    return Path(name).resolve() if name and Path(name, "config.json").is_file() else name


ModelName = Annotated[str | Path | None, AfterValidator(_folder_or_name)]


class Pretrained(Settings):
    """A transformers model, by its name on the Hub or its folder."""

    name: ModelName
    revision: str | None = None

    def pinned(self) -> Self:
        if not isinstance(self.name, str):
            return self
        return self.changed({"revision": pinned_revision(self.name, self.revision)})

    def folder(self) -> Path | None:
        """Downloads it if need be. None for a model without a name, which starts from scratch."""
        return downloaded(self.name, self.revision) if isinstance(self.name, str) else self.name

    def title(self) -> str:
        return self.name.name if isinstance(self.name, Path) else str(self.name)


def downloaded(repository: str, revision: str | None) -> Path:
    """The folder with the model's configuration, tokenizer and weights."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    revision = pinned_revision(repository, revision)
    for name in ("model.safetensors", "pytorch_model.bin"):
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(cached).parent
    try:
        snapshot_download(repository, revision=revision, allow_patterns=SMALL_FILES)
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=weights))
            if any(folder.glob(weights)):
                return folder
        raise FileNotFoundError(repository)
    except Exception as error:
        raise _unavailable(repository, error) from error
