"""Published data sets, and finding them in a folder as downloads leave it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import ClassVar, Self

from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError

_ON_THE_WAY = r"(www\.)?physionet\.org|files|\d+(\.\d+)+"  # as `wget -r` leaves them
_MAX_DEPTH = 6
PHYSIONET_CITATION = (
    "Pollard T, Moody BE, Lehman L, Gow B, Fernandes C, Xie C, Johnson A, Mark RG, Heldt T (2026). PhysioNet as a "
    "global platform for biomedical research. Nature Health. https://doi.org/10.1038/s44360-026-00096-z"
)


class Published(Source):
    private: bool = False

    precedence: ClassVar[int] = 2
    landmark: ClassVar[str] = ""  # a file or folder at the top of the data set
    folder_names: ClassVar[str] = ""  # a pattern for the names that its folder goes by
    rates_hz: ClassVar[tuple[int, ...]] = ()  # at which it is published, ascending

    def published_rate_hz(self, rate_hz: float) -> int:
        """Of the copy that a model of this rate reads."""
        return next((rate for rate in self.rates_hz if rate >= rate_hz), self.rates_hz[-1])

    @classmethod
    def at(cls, path: Path) -> Self | None:
        folder = cls.found_in(path.parent if path.name == cls.landmark else path) if cls.landmark else None
        return cls(path=folder) if folder else None

    @classmethod
    def found_in(cls, top: Path) -> Path | None:
        """Looks in `top` and its children, and deeper only under names that lead to this data set."""
        leads_there = re.compile(f"{_ON_THE_WAY}|{cls.folder_names}", re.IGNORECASE)
        level = [top]
        for _ in range(_MAX_DEPTH):
            found = [folder for folder in level if os.path.exists(folder / cls.landmark)]
            if len(found) > 1:
                names = " and ".join(str(folder.relative_to(top)) for folder in found)
                raise InputError(f"{top} holds the same data set as {names}. Name the folder of one of them.")
            if found:
                return found[0]
            parents = [folder for folder in level if folder == top or leads_there.fullmatch(folder.name)]
            level = [Path(parent, name) for parent in parents for name in sorted(next(os.walk(parent), ("", []))[1])]
        return None

    def folder(self, data_dir: Path | None, remedy: str) -> Path:
        top = self.path or data_dir
        if top is None:
            raise DataAbsentError(f"No data folder is named, so {self.title} is absent. Pass --data DIR. {remedy}")
        top = Path(top).expanduser().resolve()
        if not top.is_dir():
            raise DataAbsentError(f"The folder named for {self.title} does not exist. Check --data. {remedy}")
        folder = self.found_in(top)
        if folder is None:
            raise DataAbsentError(
                f"The data folder does not hold {self.title}: there is no {self.landmark} in it, "
                f"so it is empty or another data set. {remedy}"
            )
        return folder
