"""Where a cohort comes from. A source lists records and labels, and reads no signal."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from ecgclip_core.catalogue import register_components
from ecgclip_core.errors import InputError
from ecgclip_core.settings import Component

if TYPE_CHECKING:
    from ecgclip_core.data.listing import Listing


class Source(Component):
    """A new kind of cohort is a subclass with a `listing`, in one file under `sources/` or beside a study."""

    name: str = "own"  # as in `--accept-partial NAME`. It is published, so no default comes from a file name
    private: bool = True
    path: Path | None = None  # where it is. Without it, a published data set is looked for in the data folder

    # Of the sources that recognise a path, the one with the highest precedence has it. 0 is a last resort.
    precedence: ClassVar[int] = 0

    @property
    def title(self) -> str:
        return "Own cohort" if self.name == "own" else self.name

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        """Every record, present or not. `rate_hz` chooses among copies at several rates."""
        raise NotImplementedError

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """This source, if `path` holds one."""
        return None


def sources_at(path: Path) -> list[Source]:
    """The cohort that a file or folder is, or else those that its subfolders are."""
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a data set's folder or a manifest.")
    found = _recognised(path)
    if found and found[0].precedence and _is_all_of(found[0], path):
        return found
    children = sorted(next(os.walk(path), ("", []))[1])
    parts = [source for name in children if name[0] != "." for source in _recognised(path / name)]
    if any(source.precedence for source in parts):
        return parts
    if not found:
        raise InputError(
            f"{path} is not a cohort. Name a folder that holds PTB-XL, Chapman-Shaoxing or WFDB records, "
            "or a manifest (CSV, Parquet or Excel)."
        )
    return found


def source_at(path: Path) -> Source:
    first, *others = sources_at(path)
    if others:
        places = ", ".join(str(source.path) for source in (first, *others))
        raise InputError(f"{path} holds several cohorts. Name one of them: {places}")
    return first


def _recognised(path: Path) -> list[Source]:
    register_components(("data.sources",))
    kinds = [kind for kind in Component.kinds.values() if issubclass(kind, Source)]
    found = [source for kind in kinds if kind.precedence and (source := kind.at(path))]
    if whole := [source for source in found if _is_all_of(source, path)]:
        return [max(whole, key=lambda source: source.precedence)]
    return found or [source for kind in kinds if not kind.precedence and (source := kind.at(path))][:1]


def _is_all_of(source: Source, path: Path) -> bool:
    """As opposed to lying in a folder below `path`."""
    places = [place if place.is_dir() else place.parent for place in (source.path or path, path)]
    return places[0] == places[1]
