"""A training step of the published model, beside open_clip's with the same towers, weights and batch."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.data import signals_mv, training_records
from benchmarks.timing import Timed, Timing, compared, timed
from ecgclip_core.allocator import keep_freed_memory
from ecgclip_core.model.clip import Clip
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.training.contrastive import BatchLoss
from ecgclip_core.training.loop import HALF_TYPES, train_step
from ecgclip_core.training.state import new_state

# Bio_ClinicalBERT's shape. 77 tokens is open_clip's context, to which it pads every text.
TEXT = {
    "text.name": "google-bert/bert-base-cased",
    "text.max_tokens": 77,
    "text.options": {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    "encoder.pretrained": False,
    "encoder.options": {"zero_init_last": False},  # or most of an untrained ResNet would get no gradient to compare
}


@dataclass
class Bench:
    recipe: Recipe
    clip: Clip
    batch: tuple[torch.Tensor, list[str]]
    device: torch.device


def bench(data: Path, size: int, device: str, precision: str) -> Bench:
    recipe = Recipe().changed(
        TEXT | {"train.device": "cpu" if device == "cpu" else "gpu", "train.precision": precision}
    )
    records, spec = training_records(data, 4 * size).sample(size, seed=0), recipe.spec()
    torch.manual_seed(0)
    text = new_text_tower(spec.text)
    clip = Clip(spec, text.width, pretrained=False)
    clip.text_tower = text
    stored = torch.from_numpy(stored_inputs(signals_mv(records), spec.signal, spec.input))
    return Bench(recipe, clip.train(), (stored, recipe.captions(records["report"].to_list())), torch.device(device))


def _open_clip(ours: Bench) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """Its model with our weights, and its batch: images and tokens are made ahead, as its data loader would."""
    from open_clip.model import CustomTextCLIP

    towers: Any = ours.clip
    spec = ours.clip.spec
    vision = {"timm_model_name": "resnet50", "timm_pool": "avg", "timm_proj": "linear", "image_size": 224}
    text = {
        "hf_model_name": str(spec.text.folder()),
        "hf_pooler_type": "cls_last_hidden_state_pooler",
    }
    model = CustomTextCLIP(512, vision, text | {"hf_proj_type": "linear"})
    model.visual.trunk.load_state_dict(towers.ecg_tower.backbone.state_dict())
    model.visual.head.proj.load_state_dict(towers.ecg_head.state_dict())
    model.text.transformer.load_state_dict(towers.text_tower.transformer.state_dict())
    model.text.proj.load_state_dict(towers.text_head.state_dict())
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    images = torch.nn.functional.interpolate(spec.input.decode(ours.batch[0]), (224, 224), mode="bilinear")
    tokens = towers.text_tower.tokens(ours.batch[1])
    padded = torch.tensor([ids + [0] * (77 - len(ids)) for ids in tokens])
    return model.train().to(ours.device), (images - towers.ecg_tower.mean) / towers.ecg_tower.deviation, padded


def our_steps(ours: Bench, repeats: int) -> tuple[Timed[float], float, torch.Tensor]:
    """Also the first step's loss and the gradient of the text head, which depends on both towers."""
    model = BatchLoss(ours.clip, ours.recipe.loss)
    state = new_state(model, ours.recipe.train, ours.device)

    def one() -> float:
        return train_step(model, ours.batch, state, ours.recipe.train).item()

    loss, gradient = one(), next(ours.clip.text_head.parameters()).grad
    assert gradient is not None
    return timed(one, repeats), loss, gradient.cpu()


def step(data: Path, device: str = "cpu") -> Iterator[Timing]:
    from open_clip.loss import ClipLoss

    keep_freed_memory()  # for both sides
    on_cpu = device == "cpu"
    precision = "fp16" if not on_cpu else "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    size, repeats, half = (32, 2, HALF_TYPES.get(precision)) if on_cpu else (128, 10, torch.float16)
    ours = bench(data, size, device, precision)
    model, images, tokens = _open_clip(ours)
    optimizer, contrast = torch.optim.AdamW(model.parameters(), 1e-4), ClipLoss(cache_labels=True)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**10, enabled=precision == "fp16")

    def theirs() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, half, enabled=half is not None):
            loss = contrast(*model(images.to(device), tokens.to(device)))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    their_loss, their_gradient = theirs(), model.text.proj.weight.grad.cpu()
    baseline = timed(theirs, repeats)
    model.to("meta")
    optimizer.state.clear()
    gc.collect()
    timing, loss, gradient = our_steps(ours, repeats)
    # Under fp16 the first step's gradient may overflow by design, while the scaler finds its scale.
    gradient_error = float((gradient - their_gradient).norm() / their_gradient.norm()) if precision != "fp16" else 0.0
    error, note = (
        max(abs(loss / their_loss - 1), gradient_error),
        f"batch {size}, {precision}, {device}: {size / timing.seconds:.1f} pairs/s",
    )
    yield compared("step", timing, baseline, error=error, allowed=0.05 if half else 1e-3, note=note)
