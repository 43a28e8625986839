"""A trained answerer as one file, and asking it. The file names its pretrained language model, and holds all else."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ecgclip_core.data.ecg import Ecg, windows
from ecgclip_core.errors import InputError
from ecgclip_core.inference import ecg_embeddings
from ecgclip_core.language.answerer import Answerer, Asked
from ecgclip_core.language.connectors import Picture, Tower
from ecgclip_core.language.generation import answers_of, merge_adapters
from ecgclip_core.language.recipe import AnswererSpec
from ecgclip_core.model.header import weights_header
from ecgclip_core.model.weights import WeightsFile, as_tensor, file_bytes, weights_bytes
from ecgclip_core.settings import plain
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.signal.representations.waveform import Waveform


def answerer_bytes(model: Answerer, tower: WeightsFile | None, synthetic: bool) -> bytes:
    """`tower` is the ECG-CLIP model that made its inputs."""
    tensors = dict(model.state_dict())
    if tower:
        tensors["tower"] = as_tensor(weights_bytes(tower.model()))
    return file_bytes(tensors, {"kind": "answerer", "spec": plain(model.spec), "synthetic": synthetic})


class ReleasedAnswerer:
    def __init__(self, path: str | Path, device: str = "cpu", spec: AnswererSpec | None = None) -> None:
        header, tensors = weights_header(path, "answerer"), load_file(path)
        self.spec, self.synthetic, self.device = spec or AnswererSpec(**header["spec"]), header["synthetic"], device
        if not spec and (name := self.spec.model.name) in header.get("beside", ()):
            raise InputError(
                f'{path} needs the folder of its language model, "{name}". Copy or link it beside the file.'
            )
        self._tower = tensors.pop("tower", None)
        model = Answerer(self.spec, tensors["project.centre"][None] if self.spec.ecg else None)
        model.load_state_dict(tensors)
        self.model = merge_adapters(model).to(device)

    def stored(self, ecgs: Sequence[Ecg]) -> np.ndarray:
        """What the model is given of each ECG. A tower reads all of a long record, and the others its first window."""
        signal, connector = self.spec.signal, self.spec.ecg
        if isinstance(connector, Tower) and self._tower is not None:
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(self._tower.numpy().tobytes())
                return ecg_embeddings(WeightsFile(file.name).model().to(self.device), ecgs)
        firsts = np.stack([windows(ecg, signal.rate_hz, signal.window_s)[0] for ecg in ecgs])
        if isinstance(connector, Picture):
            return np.stack([connector.drawn(window, signal) for window in firsts])
        return stored_inputs(firsts, signal, Waveform())

    def answer(self, ecgs: Sequence[Ecg], question: str) -> str:
        return answers_of(self.model, [Asked(question, tuple(range(len(ecgs))))], torch.from_numpy(self.stored(ecgs)))[
            0
        ]
