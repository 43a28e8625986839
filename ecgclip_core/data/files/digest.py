from __future__ import annotations

import hashlib

import numpy as np

from ecgclip_core.data.ecg import Ecg


def waveform_digest(ecg: Ecg) -> str:
    """Of the samples, so it is the same wherever the record lies and whichever format holds it."""
    digest = hashlib.sha256(repr(ecg.rate_hz).encode())
    digest.update(np.ascontiguousarray(ecg.signal_mv).data)
    return digest.hexdigest()[:32]
