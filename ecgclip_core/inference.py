"""A released model: ECGs in, probabilities out. For research only; not for any clinical use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ecgclip_core.catalogue import register_components
from ecgclip_core.data.ecg import Ecg, as_ecg, windows
from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.calibration import calibrated
from ecgclip_core.model.clip import Clip, record_embeddings, window_embeddings
from ecgclip_core.model.weights import WeightsFile
from ecgclip_core.model.zero_shot import PromptBank, prompt_bank
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.text.prompts import Prompts

register_components()

WINDOWS_PER_PASS = 32


def ecg_embeddings(clip: Clip, ecgs: Sequence[Ecg]) -> np.ndarray:
    signal = clip.spec.signal
    cut = [windows(ecg, signal.rate_hz, signal.window_s) for ecg in ecgs]
    batches = np.split(np.concatenate(cut), range(WINDOWS_PER_PASS, sum(map(len, cut)), WINDOWS_PER_PASS))
    embedded = window_embeddings(clip, (stored_inputs(batch, signal, clip.spec.input) for batch in batches))
    return record_embeddings(embedded, np.repeat(np.arange(len(cut)), [len(part) for part in cut]))


class ZeroShotModel:
    def __init__(self, weights: WeightsFile, device: str) -> None:
        self.weights, self.spec, self.device = weights, weights.spec, device
        self.clip = weights.model().to(device)
        self.classes: tuple[str, ...] = tuple(weights.header["classes"])
        self.synthetic: bool = weights.header["synthetic"]
        self.arrays = {name: tensor.numpy() for name, tensor in weights.tensors("array.").items()}
        self.thresholds = dict(zip(self.classes, self.arrays["threshold"].tolist(), strict=True))
        self.bank = PromptBank(self.arrays["directions"], self.arrays["owners"], weights.header["relative"])
        self.last_asked: tuple[Any, PromptBank] | None = None

    def stored(self, ecg: Ecg) -> np.ndarray:
        signal = self.spec.signal
        return stored_inputs(windows(ecg, signal.rate_hz, signal.window_s), signal, self.spec.input)

    def inputs(self, ecg: Ecg) -> np.ndarray:
        """What the encoder sees of each window."""
        return self.spec.input.decode(torch.from_numpy(self.stored(ecg))).numpy()

    def embeddings(self, ecgs: Sequence[Ecg]) -> np.ndarray:
        """[N, size] unit vectors."""
        return ecg_embeddings(self.clip, ecgs)

    def probabilities(self, ecgs: Sequence[Ecg], prompts: Mapping[str, Sequence[str]] | None = None) -> np.ndarray:
        """[N, classes]. The model's own classes are calibrated; the caller's prompts cannot be."""
        embeddings = self.embeddings(ecgs)
        if prompts is None:
            return calibrated(self.bank.scores(embeddings), self.arrays["slope"], self.arrays["intercept"])
        scores = self.bank.scores_of(self._bank_of(prompts), embeddings)
        return calibrated(scores, np.ones(len(prompts)), np.zeros(len(prompts)))

    def _bank_of(self, prompts: Mapping[str, Sequence[str]]) -> PromptBank:
        phrases = {name: [texts] if isinstance(texts, str) else list(texts) for name, texts in prompts.items()}
        if not phrases or not all(texts and all(text.strip() for text in texts) for texts in phrases.values()):
            raise InputError('Each prompt needs some text, as in {"AF": "atrial fibrillation"}.')
        if self.clip.text_tower is None:
            self.clip.text_tower = self.weights.text_tower().to(self.device)
        if self.last_asked is None or self.last_asked[0] != list(phrases.items()):
            templates = Prompts(templates=self.weights.header["templates"])
            filled = {name: templates.filled(texts) for name, texts in phrases.items()}
            self.last_asked = list(phrases.items()), prompt_bank(self.clip, filled)
        return self.last_asked[1]


def from_pretrained(path: str | Path, representation: str | None = None, device: str = "cpu") -> ZeroShotModel:
    """The weights carry their own preprocessing, so `representation` is only checked against it."""
    weights = WeightsFile(path)
    if "classes" not in weights.header:
        raise InputError(f"{path} has no prompts or calibration. Use a model that `ecgclip export` wrote.")
    trained_on = type(weights.spec.input).__name__.lower()
    if representation is not None and representation.lower() != trained_on:
        raise InputError(f'{path} was trained on the representation "{trained_on}", not "{representation}".')
    return ZeroShotModel(weights, device)


def zero_shot(
    model: ZeroShotModel,
    signal: Any,
    fs: float,
    prompts: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
    leads: Sequence[str] | None = None,
    units: str | None = None,
) -> dict[str, float]:
    """Probabilities for one ECG, [T, 12] or [12, T], sampled at `fs` Hz. Classes are not exclusive.

    `prompts` replaces the model's classes: a list of findings, or a mapping from a name to one or several phrases.
    `leads` names the leads where they are not I, II, III, aVR, aVL, aVF, V1-V6. `units` is "mV", "uV" or "V".
    """
    if prompts is not None and not isinstance(prompts, Mapping):
        prompts = {text: [text] for text in ([prompts] if isinstance(prompts, str) else prompts)}
    probabilities = model.probabilities([as_ecg(signal, fs, leads, units)], prompts)[0]
    return dict(zip(prompts or model.classes, probabilities.tolist(), strict=True))
