"""NumPy arrays. They state no rate, unit or lead names, unless the array has named fields."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ecgclip_core.data.files.recording import Recording, checked_size
from ecgclip_core.errors import InputError


def read_npy(path: Path) -> Recording:
    checked_size(path)
    try:
        # Mapping never unpickles, and fails at once if the header promises more than the file holds.
        values = np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # NumPy parses the header as Python, so a damaged one fails in many ways
        raise InputError("it is not a whole .npy array of numbers. Save a float array with numpy.save") from error
    if names := values.dtype.names:
        if any(values.dtype[name].kind not in "iuf" for name in names):
            raise InputError("a field of the array is not a number")
        return Recording(np.stack([values[name] for name in names]), leads=names)
    return Recording(np.asarray(values))
