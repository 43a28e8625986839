"""The three sizes at which any study runs."""

from __future__ import annotations

from dataclasses import dataclass

from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.encoders.resnet1d import ResNet1d
from ecgclip_core.model.encoders.timm_image import TimmImage
from ecgclip_core.model.spec import Text
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.representation import Representation

MINI_LM = Text(name="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", frozen=True, pooling="mean")


@dataclass(frozen=True)
class Preset:
    name: str
    recipe: Recipe
    vit: Encoder  # other ECG encoders of the preset's size
    vit_title: str
    resnet1d: Encoder

    def input(self, kind: type[Representation]) -> Representation:
        """An input of this kind: the recipe's own if it is one, so that settings from `--base` are not lost."""
        return self.recipe.input if type(self.recipe.input) is kind else kind()


def narrow_resnet(channels: tuple[int, ...], size_px: int | None) -> TimmImage:
    return TimmImage(
        name="resnet10t", pretrained=False, size_px=size_px, rgb=False, options={"channels": channels, "stem_width": 8}
    )


def narrow_vit(size_px: int, width: int, depth: int) -> TimmImage:
    options = {"img_size": size_px, "embed_dim": width, "depth": depth, "num_heads": 2, "global_pool": "avg"}
    return TimmImage(name="vit_tiny_patch16_224", pretrained=False, size_px=size_px, rgb=False, options=options)


_ON_CPUS = {"train.device": "cpu", "train.learning_rate": 3e-3, "train.weight_decay": 0.05}

PAPER = Preset("paper", Recipe(), TimmImage(name="vit_base_patch16_224.augreg2_in21k_ft_in1k"), "ViT-B/16", ResNet1d())
CPU = Preset(
    "cpu",
    Recipe(encoder=narrow_resnet((16, 32, 64, 128), None), text=MINI_LM, embedding_size=128).changed(
        _ON_CPUS | {"train.epochs": 3, "train.batch_size": 128}
    ),
    narrow_vit(160, 64, 3),
    "ViT, narrow",
    ResNet1d(widths=(32, 48, 64, 96), blocks=1),
)
DEMO = Preset(
    "demo",
    Recipe(
        encoder=narrow_resnet((16, 16, 32, 48), 64), text=Text(name=None, pooling="mean"), embedding_size=32
    ).changed(_ON_CPUS | {"train.epochs": 5, "train.batch_size": 24}),
    narrow_vit(64, 32, 1),
    "ViT, tiny",
    ResNet1d(widths=(16, 32), blocks=1, stem_stride=4),
)
PRESETS = {preset.name: preset for preset in (DEMO, CPU, PAPER)}
