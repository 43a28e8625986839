"""Chapman-Shaoxing (Zheng et al. 2020): the records up to JS10646 of PhysioNet's ecg-arrhythmia. The rest is Ningbo."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ecgclip_core.data.published import PHYSIONET_CITATION, Published
from ecgclip_core.data.snomed import CHAPMAN_MAPPING, GivenMapping, read_mapping
from ecgclip_core.errors import InputError

if TYPE_CHECKING:
    from ecgclip_core.data.listing import Listing

RECORDS = 10_247
LAST_ID = 10_646
CITATIONS = (  # as PhysioNet asks, and the paper that describes these records
    "Zheng J, Guo H, Chu H (2022). A large scale 12-lead electrocardiogram database for arrhythmia study "
    "(version 1.0.0). PhysioNet, CC BY 4.0. https://doi.org/10.13026/wgex-er52",
    "Zheng J, Chu H, Struppa D, et al. (2020). Optimal Multi-Stage Arrhythmia Classification Approach. "
    "Scientific Reports 10, 2898. https://doi.org/10.1038/s41598-020-59821-7",
    "Zheng J, Zhang J, Danioko S, Yao H, Guo H, Rakovski C (2020). A 12-lead electrocardiogram database for arrhythmia "
    "research covering more than 10,000 patients. Scientific Data 7, 48. https://doi.org/10.1038/s41597-020-0386-x",
    PHYSIONET_CITATION,
)


class Chapman(Published):
    name: str = "chapman"
    mapping: GivenMapping | None = None

    landmark: ClassVar[str] = "WFDBRecords"
    folder_names: ClassVar[str] = r"ecg-arrhythmia.*|chapman.*|a-large-scale-12-lead-electrocardiogram.*"
    rates_hz: ClassVar[tuple[int, ...]] = (500,)

    @property
    def title(self) -> str:
        return "Chapman-Shaoxing"

    def listing(self, data_dir: Path | None, rate_hz: float) -> Listing:
        from ecgclip_core.data.headers import list_headers
        from ecgclip_core.data.listing import REGENERATE, generated_sizes, spread_over_splits

        mapping = read_mapping(self.mapping, CHAPMAN_MAPPING)
        remedy = "Fetch it: ecgclip data fetch chapman"
        folder = self.folder(data_dir, remedy)
        headers: dict[str, Path] = {}
        for header in (folder / self.landmark).glob("*/*/JS*.hea"):
            number = re.fullmatch(r"JS(\d{5})", header.stem)
            if number and int(number[1]) <= LAST_ID and headers.setdefault(header.stem, header) != header:
                raise InputError(f"{header.name} is in two folders under {self.landmark}. Remove one of them.")
        generated = generated_sizes(folder)
        listing = list_headers(folder, headers, mapping)
        return replace(
            listing,
            records=listing.records.with_columns(patient="record"),  # it was published with one record for each
            unlisted=spread_over_splits(max(0, (sum(generated.values()) if generated else RECORDS) - len(headers))),
            remedy=REGENERATE if generated else remedy,
            synthetic=bool(generated),
            citation="" if generated else "\n".join(CITATIONS),
        )
