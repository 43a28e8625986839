"""The ECG side of the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ecgclip_core.settings import Component

if TYPE_CHECKING:
    from torch.nn import Module

    from ecgclip_core.model.hub import HubModel


class Encoder(Component):
    def build(self, shape: tuple[int, ...], pretrained: bool) -> Module:
        """A module from inputs [B, *shape] to features [B, F]. `pretrained` is False when saved weights will follow."""
        raise NotImplementedError(f"{type(self).__name__} must define build(shape, pretrained).")

    def pinned(self) -> Self:
        """The same encoder, with the revision of any pretrained weights fixed."""
        return self

    def hub_models(self) -> list[HubModel]:
        """Those that `build` loads when `pretrained` is true."""
        return []

    def starts_untrained(self) -> bool:
        """Whether `build` is known to give random weights."""
        return False

    def describe(self) -> str:
        return repr(self)

    def describe_architecture(self) -> str:
        """Without where its first weights come from."""
        return self.describe()
