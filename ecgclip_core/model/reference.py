"""What a model makes of one fixed signal. An export that makes the same of it runs the code that the study ran."""

from __future__ import annotations

import random

import numpy as np
import torch

from ecgclip_core.model.clip import Clip, window_embeddings
from ecgclip_core.signal.representation import stored_inputs


def reference_embedding(model: Clip) -> list[float]:
    """It seeds the process's generators, in case a component draws from them."""
    signal = model.spec.signal
    noise = np.random.default_rng(0).standard_normal((1, 12, round(signal.rate_hz * signal.window_s)))
    signal_mv = (noise.cumsum(-1) / 20 + noise**3 / 10).astype(np.float32)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    return window_embeddings(model, [stored_inputs(signal_mv, signal, model.spec.input)])[0].tolist()
