"""A cohort described by a table with a row for each ECG file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from ecgclip_core.data.snomed import CHALLENGE_MAPPING, GivenMapping, read_mapping
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError

if TYPE_CHECKING:
    from ecgclip_core.data.listing import Listing


class Manifest(Source):
    path: Path
    mapping: GivenMapping | None = None  # for labels that are SNOMED CT codes
    patient_register: str = "own"  # manifests that name the same register mean one person by one patient id

    precedence: ClassVar[int] = 1

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """A table, or a folder that holds one named `manifest`."""
        from ecgclip_core.data.tables import TABLE_SUFFIXES

        files = sorted(path.glob("[Mm]anifest.*")) if path.is_dir() else [path]
        tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
        if len(tables) > 1:
            raise InputError(f"{path} holds {' and '.join(table.name for table in tables)}. Name one of them.")
        return cls(path=tables[0]) if tables else None

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        from ecgclip_core.data.manifest_table import list_manifest

        path = self.path.expanduser().absolute()
        if not path.is_file():
            raise DataAbsentError(f'The manifest of the cohort "{self.name}" does not exist. Check its path.')
        return list_manifest(path, read_mapping(self.mapping, CHALLENGE_MAPPING), self.patient_register)
