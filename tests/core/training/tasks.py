import numpy as np
import torch

from ecgclip_core.model.clip import Clip
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.contrastive import ContrastiveTask, Pairs
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.settings import Training
from sweeps.presets import DEMO

CPU = torch.device("cpu")
WORDS = ["normal", "old inferior infarct", "left bundle branch block with a long tail", "flat t waves"]
NO_DROPOUT = Text(name=None, pooling="mean", options={"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0})


def task_of(changes=None):
    recipe, random, kinds = DEMO.recipe.changed(changes or {}), np.random.default_rng(0), np.arange(32) % 4
    is_waveform = type(recipe.input).__name__ == "Waveform"
    stored = random.integers(0, 100, (32, 12, 1000) if is_waveform else (32, 12, 32, 75), dtype=np.uint8)
    stored[np.arange(32), kinds * 3] += 150
    pairs = Pairs(Windows([stored[:10], stored[10:]], np.arange(32)), [WORDS[kind] for kind in kinds])
    spec = recipe.spec()
    torch.manual_seed(0)
    text = new_text_tower(spec.text)
    clip = Clip(spec, text.width, pretrained=False)
    clip.text_tower = text
    return ContrastiveTask(clip, recipe.loss, pairs, pairs)


def settings(**changes):
    return Training(**{"device": "cpu", "workers": 1, "epochs": 3, "batch_size": 16, "learning_rate": 3e-3} | changes)


class EveryMeeting(Checkpoints):
    """Passes over no checkpoint because the one before is still being written."""

    def is_due(self, state):
        self.finish()
        return super().is_due(state)
