from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from pydantic import PositiveInt

from ecgclip_core.errors import InputError
from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.hub import HubModel, pinned_revision, weight_files

if TYPE_CHECKING:
    from torch.nn import Module


class TimmImage(Encoder):
    """Any image model in timm."""

    name: str = "resnet50.a1_in1k"
    pretrained: bool = True
    revision: str | None = None
    size_px: PositiveInt | None = 224  # None keeps the input's own size
    rgb: bool = True  # three equal channels with the model's own statistics, as pretrained weights expect
    fold_px: PositiveInt = 1  # so many pixels each way become channels of one, which spares the first layers most work
    options: dict[str, Any] = {}  # for timm.create_model

    def pinned(self) -> Self:
        if not self.pretrained:
            return self
        if "." not in self.name:
            raise InputError(
                f'Name the weights in full, as in "resnet50.a1_in1k", not "{self.name}", or set encoder.pretrained=false.'
            )
        return self.changed({"revision": pinned_revision(f"timm/{self.name}", self.revision)})

    def hub_models(self) -> list[HubModel]:
        return [HubModel(f"timm/{self.name}", self.revision, reads_text=False)] if self.pretrained else []

    def build(self, shape: tuple[int, ...], pretrained: bool) -> Module:
        import timm

        from ecgclip_core.model.image_tower import ImageTower

        if len(shape) != 3:
            raise InputError(
                f"{self.name} takes images, but the input has the shape {shape}. Use an encoder such as ResNet1d."
            )
        if self.rgb and shape[0] not in (1, 3):
            raise InputError(f"The input has {shape[0]} channels. Set encoder.rgb=false.")
        options = {"num_classes": 0, "in_chans": (3 if self.rgb else shape[0]) * self.fold_px**2} | self.options
        if pretrained and self.pretrained:
            weights = weight_files(self.hub_models()[0].folder())[0]
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
        return ImageTower(timm.create_model(self.name, **options), self.size_px, self.rgb, self.fold_px)

    def starts_untrained(self) -> bool:
        return not (self.pretrained or self.options.get("pretrained") or self.options.get("checkpoint_path"))

    def describe(self) -> str:
        return f"{self.describe_architecture()}, {'from scratch' if self.starts_untrained() else 'pretrained'}"

    def describe_architecture(self) -> str:
        parts = [f"{self.size_px} x {self.size_px} pixels"] if self.size_px else []
        parts += [f"{self.fold_px} x {self.fold_px} pixels as channels"] if self.fold_px > 1 else []
        parts += [f"{name}={value}" for name, value in self.options.items()]
        return f"timm {self.name} ({', '.join(parts)})" if parts else f"timm {self.name}"
