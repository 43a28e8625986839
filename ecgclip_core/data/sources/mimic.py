"""Named records of MIMIC-IV-ECG, without labels. It needs credentialed access, so it counts as private."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ecgclip_core.data.source import Source

if TYPE_CHECKING:
    from ecgclip_core.data.listing import Listing

_RECORD = re.compile(r"p\d{4}/(p\d{8})/s\d{8}/\d{8}")


def mimic_record(folder: Path, name: str) -> str:
    """The record that a path holds, as files/pNNNN/pPATIENT/sSTUDY/STUDY, or "" if the folder lacks it."""
    found = _RECORD.search(name)
    return f"files/{found[0]}" if found and (folder.expanduser() / f"files/{found[0]}.hea").is_file() else ""


class MimicRecords(Source):
    name: str = "mimic-iv-ecg"
    records: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return "MIMIC-IV-ECG"

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        import polars as pl

        from ecgclip_core.data.listing import Listing

        folder = (self.path or Path()).expanduser().absolute()
        records = pl.DataFrame({"record": self.records}, schema={"record": pl.String}).with_columns(
            patient=pl.col("record").str.extract(_RECORD.pattern), file=f"{folder}/" + pl.col("record") + ".hea"
        )
        return Listing(root=folder, records=records, tasks={}, patient_register="mimic")
