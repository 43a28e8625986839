"""Grad-CAM (Selvaraju et al. 2017) on a classifier's last feature map, and a sheet with all that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ecgclip_core.errors import InputError
from ecgclip_core.explain.classifier import Classifier
from ecgclip_core.explain.evidence import Evidence, located
from ecgclip_core.model.image_tower import ImageTower
from ecgclip_core.signal.paper import png
from ecgclip_core.signal.representation import stored_inputs

ALPHA = 0.45
TOP_CLASSES = 3
SHOWN_PX_PER_MM = 4


def heat_maps(model: Classifier, stored: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """[classes, h, w] for one stored sheet, each with its peak at 1, or all 0 if nothing speaks for the class."""
    tower: Any = model.eval().tower
    with torch.no_grad():
        images = model.images(torch.from_numpy(stored)[None])
        features = tower.backbone.forward_features(tower.prepared(images)) if isinstance(tower, ImageTower) else None
    if features is None or features.ndim != 4 or features.shape[1] != tower.backbone.num_features:
        raise InputError(
            f"Grad-CAM needs a convolutional timm model, which {model.spec.encoder.describe()} is not. "
            "Set encoder.name to one such as resnet50.a1_in1k."
        )
    logits = model.head(tower.backbone.forward_head(features.requires_grad_()))[0]
    gradients = torch.cat([torch.autograd.grad(logits[index], features, retain_graph=True)[0] for index in classes])
    heat = (gradients.mean((2, 3), keepdim=True) * features.detach()).sum(1).relu()
    return (heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12)).cpu().numpy()


def _overlay(sheet: Image.Image, heat: np.ndarray) -> Image.Image:
    from matplotlib import colormaps

    colours = Image.fromarray(colormaps["jet"](heat, bytes=True)[..., :3])
    # A palette makes the file a fifth of the size.
    return Image.blend(sheet, colours, ALPHA).quantize(method=Image.Quantize.FASTOCTREE)


def evidence_of(model: Classifier, window_mv: np.ndarray) -> Evidence:
    """For one window [12, T] at the model's rate, before cleaning."""
    spec = model.spec
    stored = stored_inputs(window_mv[None], spec.signal, spec.input)
    probabilities = model.probabilities(model.logits([stored]))[0]
    top = np.argsort(-probabilities, kind="stable")[:TOP_CLASSES].tolist()
    sheet = spec.input.changed({"px_per_mm": SHOWN_PX_PER_MM, "colour": True}).picture(window_mv, spec.signal)
    heats = {
        spec.classes[index]: np.asarray(Image.fromarray(heat).resize(sheet.size, Image.Resampling.BILINEAR))
        for index, heat in zip(top, heat_maps(model, stored[0], top), strict=True)
    }
    thresholds = model.calibration[2].tolist()
    return Evidence(
        probabilities=dict(zip(spec.classes, probabilities.tolist(), strict=True)),
        flagged=tuple(spec.classes[i] for i in np.argsort(-probabilities) if probabilities[i] >= thresholds[i]),
        spots={name: located(heat) for name, heat in heats.items()},
        sheet=png(sheet),
        overlays={name: png(_overlay(sheet, heat)) for name, heat in heats.items()},
    )
