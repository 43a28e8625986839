"""Pretrained models on the Hugging Face Hub, pinned to a commit, and whole or refused."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Settings

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "tekken.json", "*.model")
READ_BYTES = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")  # and so have no vocabulary
NO_VOCABULARY = "the tokenizer's vocabulary"


def _unavailable(repository: str, cause: str) -> InputError:
    return InputError(
        f'The pretrained model "{repository}" cannot be downloaded ({cause}). Check the name, the network and HF_TOKEN, '
        "or choose another model with --set, as in text.name=... or encoder.name=... For a machine without internet, "
        "run `ecgclip download` with the same options on one that has it and shares its HF_HOME."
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
        raise _unavailable(repository, type(error).__name__) from error
    return Path(config).parent.name


def weight_files(folder: Path) -> list[Path]:
    """Those of the first format of which every part is there."""
    for name in WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        parts = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else set()
        for names in ([name], sorted(parts)):
            if names and all((folder / part).is_file() for part in names):
                return [folder / part for part in names]
    return []


def _has_vocabulary(folder: Path) -> bool:
    options = folder / "tokenizer_config.json"
    if options.is_file() and any(f'"{name}"'.encode() in options.read_bytes() for name in READ_BYTES):
        return True
    return any(file.is_file() for pattern in VOCABULARIES for file in folder.glob(pattern))


@dataclass(frozen=True)
class HubModel:
    repository: str
    revision: str | None = None
    reads_text: bool = True

    def place(self) -> Path:
        """Its folder in this machine's cache, which need not exist."""
        from huggingface_hub import constants

        folder = f"models--{self.repository.replace('/', '--')}"
        return Path(constants.HF_HUB_CACHE, folder, "snapshots", pinned_revision(self.repository, self.revision))

    def lacking(self) -> str:
        """What this machine's cache lacks of it, or ""."""
        folder = self.place()
        if not (folder / "config.json").is_file() or not weight_files(folder):
            return "the weights"
        if self.reads_text and not _has_vocabulary(folder):
            return NO_VOCABULARY
        # It says, for one, whether case is kept. The Hub's list of files, if it is cached, tells whether there is one.
        listed, options = folder.parents[1] / "trees" / f"{folder.name}.json", "tokenizer_config.json"
        if self.reads_text and listed.is_file() and f'"{options}"' in listed.read_text():
            return "" if (folder / options).is_file() else options
        return ""

    def folder(self) -> Path:
        """With its configuration, weights and tokenizer. Only what the cache lacks is downloaded."""
        if not (lacking := self.lacking()):
            return self.place()
        from huggingface_hub import snapshot_download

        folder = self.place()
        try:
            snapshot_download(self.repository, revision=folder.name, allow_patterns=SMALL_FILES)
            for name in WEIGHT_FILES:
                if not weight_files(folder):
                    snapshot_download(self.repository, revision=folder.name, allow_patterns=name.replace(".", "*."))
        except Exception as error:
            raise _unavailable(self.repository, f"{type(error).__name__}; the cache lacks {lacking}") from error
        if lacking := self.lacking():
            raise _unavailable(self.repository, f"the cache still lacks {lacking}")
        return folder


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

    def loads(self) -> list[HubModel | Path]:
        """What a machine needs in order to load it."""
        if self.name is None:
            return []
        return [HubModel(self.name, self.revision) if isinstance(self.name, str) else self.name]

    def folder(self) -> Path | None:
        """Downloads it if need be. None for a model without a name, which starts from scratch."""
        if isinstance(self.name, str):
            return HubModel(self.name, self.revision).folder()
        # Without a vocabulary, transformers makes a tokenizer that reads every word as unknown, and says nothing.
        if self.name and not _has_vocabulary(self.name):
            raise InputError(
                f"The model in {self.name} lacks {NO_VOCABULARY}, such as tokenizer.json or vocab.txt. "
                "Save its tokenizer there too, with tokenizer.save_pretrained(FOLDER)."
            )
        return self.name

    def title(self) -> str:
        return self.name.name if isinstance(self.name, Path) else str(self.name)


def loaded_transformer(auto_class: str, folder: str | Path, **options: Any) -> Any:
    """On CUDA, transformers would swap in kernels from the Hub: code that is in no id, and needs the network."""
    import transformers

    transformers.logging.disable_progress_bar()
    return getattr(transformers, auto_class).from_pretrained(folder, **options | {"use_kernels": False})
