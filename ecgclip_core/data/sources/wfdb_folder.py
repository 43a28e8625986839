"""Any folder of WFDB records with SNOMED CT codes in their headers, such as those of the Challenge 2021."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ecgclip_core.data.snomed import CHALLENGE_MAPPING, GivenMapping, read_mapping
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError

if TYPE_CHECKING:
    from ecgclip_core.data.listing import Listing


class WfdbFolder(Source):
    path: Path
    mapping: GivenMapping | None = None

    @classmethod
    def at(cls, path: Path) -> Self | None:
        return cls(path=path) if any(_headers(path)) else None

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        from ecgclip_core.data.headers import list_headers

        folder = self.path.expanduser().resolve()
        headers = {header.relative_to(folder).with_suffix("").as_posix(): header for header in _headers(folder)}
        if not headers:
            raise DataAbsentError(
                f'The folder of the cohort "{self.name}" is missing or holds no WFDB record (.hea). Check its path.'
            )
        return list_headers(folder, headers, read_mapping(self.mapping, CHALLENGE_MAPPING))


def _headers(folder: Path) -> Iterator[Path]:
    from ecgclip_core.data.files.read import find_ecgs

    return (path for path in find_ecgs([folder] if folder.is_dir() else []) if path.suffix.lower() == ".hea")
