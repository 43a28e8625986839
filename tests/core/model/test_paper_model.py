"""The published towers, with bert-base-cased, which has Bio_ClinicalBERT's shape, named in its place."""

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from ecgclip_core.data.files.read import find_ecgs, read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.model.clip import Clip
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.training.contrastive import BatchLoss
from ecgclip_core.training.loop import train_step
from ecgclip_core.training.state import new_state
from sweeps.presets import PAPER

STAND_IN = "google-bert/bert-base-cased"


@pytest.mark.slow
def test_it_has_133_million_parameters_and_its_steps_lower_the_loss(generated):
    if not all(try_to_load_from_cache(name, "model.safetensors") for name in (STAND_IN, "timm/resnet50.a1_in1k")):
        pytest.skip("the pretrained towers are not downloaded")
    recipe = PAPER.recipe.changed({"text.name": STAND_IN, "train.device": "cpu", "train.learning_rate": 1e-5})
    spec, files = recipe.spec(), sorted(find_ecgs([generated / "ptb-xl/records100"]))[:4]
    torch.manual_seed(0)
    text = new_text_tower(spec.text)
    clip = Clip(spec, text.width, pretrained=True)
    clip.text_tower = text
    assert sum(parameter.numel() for parameter in clip.parameters()) == pytest.approx(133e6, rel=0.01)
    montages = stored_inputs(np.stack([read_ecg(file).signal_mv for file in files]), spec.signal, spec.input)
    batch = torch.from_numpy(montages), ["normal ecg", "old infarct", "left bundle branch block", "atrial fibrillation"]
    model, cpu = BatchLoss(clip, recipe.loss).train(), torch.device("cpu")
    state = new_state(model, recipe.train, cpu)
    losses = [train_step(model, batch, state, recipe.train).item() for _ in range(5)]
    assert losses[-1] < losses[0]
    assert all(parameter.grad is not None for parameter in clip.parameters())  # or DDP would refuse it


def test_a_model_that_cannot_be_downloaded_is_named():
    with pytest.raises(InputError, match='"nobody/nothing" cannot be downloaded'):
        Text(name="nobody/nothing").pinned()
