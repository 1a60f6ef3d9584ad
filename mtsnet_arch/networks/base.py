"""What a network declares, so that tiling, scoring, export and loading need know nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from mtsnet_arch.layers.padding import Size

type State = dict[str, Tensor]
type Settings = dict[str, Any]


class ImageNetwork(nn.Module, ABC):
    """Maps [B, in_chans, H, W] of any size to [B, in_chans, H * upscale, W * upscale]."""

    in_chans: int
    upscale = 1
    size_multiple: Size  # tiles start on this grid, as the network's windows and strides do
    overlap = 0  # pixels over which tiles fade into each other
    telling_keys: ClassVar[tuple[str, ...]]  # a state dict that has them all is this class's
    card: Mapping[str, Any] = {}  # what the weights' file says of them
    built_from: tuple[nn.Module, ...] = ()

    @property
    @abstractmethod
    def reach(self) -> int:
        """The context that a tile needs on each side, in pixels of the input."""

    @abstractmethod
    def whole_pixels(self) -> int:
        """The most pixels to compute at once."""

    @abstractmethod
    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image, padding included."""

    def widest_in_bands(self) -> int | None:
        """The width up to which a tile of any height runs in bounded memory, if there is one."""
        return None

    def true_ratio(self, height: int, width: int) -> float | None:
        """Measurements over the image's values, if the network senses its input and reconstructs it."""
        return None

    @classmethod
    def read_settings(cls, state: State) -> Settings:
        """The arguments that rebuild the network of these weights."""
        raise NotImplementedError

    @property
    def architecture(self) -> str:
        return type(self).__name__

    def stored_module(self) -> nn.Module:
        """The module whose state dict a file holds."""
        return self

    def finish_building(self) -> None:
        """Call it last in `__init__`. What the network declares holds only while its modules are these."""
        self.built_from = tuple(self.modules())[1:]

    def is_as_built(self) -> bool:
        return tuple(self.modules())[1:] == self.built_from


def declares_itself(network_class: object) -> bool:
    """False for a user's subclass, whose forward pass may do anything."""
    is_network = isinstance(network_class, type) and issubclass(network_class, ImageNetwork)
    return is_network and "telling_keys" in vars(network_class)
