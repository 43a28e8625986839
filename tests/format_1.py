"""A store, its MLflow runs and an export that ecgclip 0.1.0 made, with the cohort and the study file behind them."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")


def unpacked(folder):
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            archive.extract(member, folder, set_attrs=False)
    return folder
