"""Giving any image-to-image module the interface of this package's networks."""

from functools import cached_property
from typing import Any, override

from torch import Tensor, nn

from mtsnet_arch.errors import InputError, is_out_of_memory
from mtsnet_arch.layers.padding import Size, crop, pad_reflect, padded_size
from mtsnet_arch.networks import measuring
from mtsnet_arch.networks.base import ImageNetwork, declares_itself

# In the largest tensor of a foreign network. Networks hold about three such at once.
FOREIGN_VALUES = 160 * 1024**2


def as_network(module: nn.Module, channels: int | None = None, arguments: tuple[Any, ...] = ()) -> ImageNetwork:
    """The module itself if it is one of this package's networks, and otherwise an adapter around it.

    A foreign module is measured by running it, so adapt it once, and again whenever its weights have changed.

    Args:
        channels: of its images; by default 3 if it takes them, and otherwise 1.
        arguments: passed to the module after the image.
    """
    if isinstance(module, _Adapter):
        return as_network(module.network, module.in_chans, arguments) if arguments else module
    bare = _bare(module)
    if not (isinstance(bare, ImageNetwork) and declares_itself(type(bare)) and bare.is_as_built()):
        return Foreign(module, channels, arguments)
    return bare if bare is module and not arguments else Wrapped(module, arguments)


def _bare(module: nn.Module) -> Any:
    """Inside DDP, DataParallel and torch.compile."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _bare(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _bare(compiled)


class _Adapter(ImageNetwork):
    def __init__(self, network: nn.Module, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.network, self.arguments, self.training = network, arguments, network.training
        if isinstance(bare := _bare(network), ImageNetwork):
            self.card = bare.card

    @override
    def stored_module(self) -> Any:
        return _bare(self.network)

    @property
    @override
    def architecture(self) -> str:
        return type(self.stored_module()).__name__

    @override
    def true_ratio(self, height: int, width: int) -> float | None:
        bare = self.stored_module()
        return bare.true_ratio(height, width) if isinstance(bare, ImageNetwork) else None


class Wrapped(_Adapter):
    """One of our networks that is called through a wrapper, or with arguments. It still speaks for itself."""

    def __init__(self, network: nn.Module, arguments: tuple[Any, ...]) -> None:
        super().__init__(network, arguments)
        bare = self.stored_module()
        self.in_chans, self.upscale, self.size_multiple = bare.in_chans, bare.upscale, bare.size_multiple

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image, *self.arguments)

    @property
    @override
    def reach(self) -> int:
        return self.stored_module().reach

    @override
    def whole_pixels(self) -> int:
        return self.stored_module().whole_pixels()

    @override
    def count_macs(self, height: int, width: int) -> int:
        return self.stored_module().count_macs(height, width)

    @override
    def widest_in_bands(self) -> int | None:
        return self.network.widest_in_bands() if isinstance(self.network, ImageNetwork) else None


class Foreign(_Adapter):
    """Any other module. What it does not declare is measured, and only when it is first needed.

    Its tiles fade into each other, because no margin is enough for a network that pools over the whole image.
    """

    overlap = 64

    def __init__(
        self, network: nn.Module, channels: int | None, arguments: tuple[Any, ...] = (), side: int = 64, name: str = ""
    ) -> None:
        """`side` is that of an image that the network pads no further, and `name` stands for its class's."""
        super().__init__(network, arguments)
        self.side, self.name = side, name
        self.in_chans, self.upscale, self.padding = measuring.find_geometry(self.stored_module(), channels, arguments)

    def forward(self, image: Tensor) -> Tensor:
        return self._run(self.network, image)

    @property
    @override
    def architecture(self) -> str:
        return self.name or super().architecture

    def _run(self, network: nn.Module, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        try:
            output = network(pad_reflect(image, (self.padding, self.padding)), *self.arguments)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            reason = str(error).partition("\n")[0]
            raise InputError(f"{self.architecture} fails on an image of {width}x{height}: {reason}") from error
        return crop(output, height * self.upscale, width * self.upscale)

    def _probe(self) -> measuring.Probe:
        return measuring.Probe(self.stored_module(), self.in_chans, self._run)

    @cached_property
    def _grid_and_reach(self) -> tuple[Size, int]:
        module = self.stored_module()
        grid, reach = measuring.declared_windows(module), getattr(module, "reach", None)
        if isinstance(module, ImageNetwork) or not isinstance(reach, int):
            return measuring.find_grid_and_reach(self._probe(), self.padding)
        return measuring.with_padding(grid, self.padding), reach

    @property
    @override
    def size_multiple(self) -> Size:  # type: ignore[override]
        return self._grid_and_reach[0]

    @property
    @override
    def reach(self) -> int:
        return self._grid_and_reach[1]

    @cached_property
    def _values_per_pixel(self) -> float:
        return measuring.values_per_pixel(self._probe(), padded_size(self.side, self.side, (self.padding,) * 2))

    @override
    def whole_pixels(self) -> int:
        return int(FOREIGN_VALUES / self._values_per_pixel)

    @override
    def count_macs(self, height: int, width: int) -> int:
        return measuring.count_macs(self._probe(), (height, width))
