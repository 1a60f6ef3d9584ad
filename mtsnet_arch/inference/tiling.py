"""Running a network on an image of any size, in bounded memory."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mtsnet_arch.errors import InputError
from mtsnet_arch.layers import MTSBlock
from mtsnet_arch.layers.padding import Size, crop, pad_reflect
from mtsnet_arch.networks import MTSCSNet, MTSNet, VanillaCNN, VanillaMTSNet, bands
from mtsnet_arch.ops import check_image

BANDED_PIXELS = 4096 * 3072  # in the output of a tile that runs in bands, which is still held whole a few times over


class NonFiniteOutput(InputError):
    pass


class AnySize(nn.Module):
    """Gives a foreign network what tiling needs. SwinIR, for one, takes only whole windows."""

    def __init__(
        self, network: nn.Module, window: int, in_chans: int, upscale: int = 1, arguments: tuple[Any, ...] = ()
    ):
        super().__init__()
        self.network, self.window, self.arguments = network, window, arguments
        self.in_chans, self.upscale = in_chans, upscale
        self.size_multiple = getattr(network, "size_multiple", (window, window))

    def forward(self, image: Tensor) -> Tensor:
        output = self.network(pad_reflect(image, (self.window, self.window)), *self.arguments)
        return crop(output, image.shape[2] * self.upscale, image.shape[3] * self.upscale)


class Span(NamedTuple):
    """Along one axis: what a tile reads, and the part of it that is kept."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int

    def read(self) -> slice:
        return slice(self.start, self.stop)

    def keep(self, scale: int) -> slice:
        return slice((self.keep_start - self.start) * scale, (self.keep_stop - self.start) * scale)

    def write(self, scale: int) -> slice:
        return slice(self.keep_start * scale, self.keep_stop * scale)


def margin(network: nn.Module) -> int:
    """Context around a tile, in pixels: all that a plain CNN sees, or 64 for every two MTS blocks."""
    if isinstance(network, VanillaCNN):
        return len(network.layers)
    layers = sum(len(block.layers) for block in network.modules() if isinstance(block, MTSBlock))
    return 64 * max(1, math.ceil(layers / 8))


def _spans(size: int, tile: int, context: int, grid: int) -> list[Span]:
    if size <= tile:
        return [Span(0, size, 0, size)]
    # Tiles start on the window grid. The two at the ends need context on one side only.
    cells, border = math.ceil(size / grid), math.ceil(context / grid)
    inner = max(1, cells - 2 * border)
    count = math.ceil(inner / max(1, tile // grid - 2 * border))
    cuts = [0, *((border + inner * index // count) * grid for index in range(1, count)), size]
    return [
        Span(max(0, start - border * grid), min(size, stop + border * grid), start, stop)
        for start, stop in pairwise(cuts)
    ]


def _pipeline(network: nn.Module) -> bands.Pipeline | None:
    inner = network.network if isinstance(network, AnySize) else network
    inner = inner.refiner if type(inner) is MTSCSNet and inner.refiner else inner
    return bands.pipeline(inner) if type(inner) in (MTSNet, VanillaMTSNet) else None


def _largest_tile(network: nn.Module, height: int, width: int, self_ensemble: bool) -> Size:
    upscale, least = getattr(network, "upscale", 1), 4 * margin(network)
    side = max(math.isqrt(bands.whole_pixels(network)), least)
    if height * width <= side**2:
        return height, width
    if (pipeline := _pipeline(network)) is None:
        return side, side
    area, widest = max(BANDED_PIXELS // upscale**2, 2 * side**2), max(pipeline.widest, side)
    if self_ensemble:  # it turns rows into columns, and holds more outputs
        side = min(widest, max(side, math.isqrt(area // 2)))
        return side, side
    columns = min(widest, width, math.isqrt(area * 4 // 3))
    return area // columns, columns


def plan_tiles(
    network: nn.Module, height: int, width: int, tile: int | None = None, self_ensemble: bool = False
) -> list[tuple[Span, Span]]:
    """Rows and columns of each tile. `tile` is the longest side that one may have, margins included."""
    largest = _largest_tile(network, height, width, self_ensemble) if tile is None else (tile, tile)
    sides = zip((height, width), largest, getattr(network, "size_multiple", (1, 1)), strict=True)
    rows, columns = (_spans(size, most, margin(network), cell) for size, most, cell in sides)
    return [(down, across) for down in rows for across in columns]


def fill_by_tiles(
    target: Any,
    network: nn.Module,
    compute: Callable[[slice, slice], Tensor],
    convert: Callable[[Tensor], Any],
    tile: int | None,
    self_ensemble: bool = False,
) -> None:
    """Fill the array or tensor `target` [C, H, W] from `compute(rows, columns)`, one input tile's output."""
    scale = getattr(network, "upscale", 1)
    for down, across in plan_tiles(network, target.shape[1] // scale, target.shape[2] // scale, tile, self_ensemble):
        with torch.no_grad():
            kept = compute(down.read(), across.read())[:, down.keep(scale), across.keep(scale)]
        if not math.isfinite(kept.sum(dtype=torch.float32)):
            raise NonFiniteOutput("the network's output is not finite; check the weights, or use float32")
        target[:, down.write(scale), across.write(scale)] = convert(kept)
        del kept  # before the next tile needs its memory


def run_network(network: nn.Module, image: Tensor, self_ensemble: bool) -> Tensor:
    weight = next(network.parameters())
    image = image.to(weight.device, weight.dtype)
    return _eight_ways(network, image) if self_ensemble else network(image)


def _eight_ways(network: nn.Module, image: Tensor) -> Tensor:
    def four_ways(view: Tensor) -> Any:
        outputs = (network(view.rot90(turns, (2, 3))).rot90(-turns, (2, 3)) for turns in range(4))
        return sum(output.to(torch.promote_types(output.dtype, torch.float32)) for output in outputs)

    return (four_ways(image) + four_ways(image.mT).mT) / 8


def restore(network: nn.Module, image: Tensor, *, tile: int | None = None, self_ensemble: bool = False) -> Tensor:
    """Run `network` on [B, C, H, W] of any size, in tiles where it is large. The result is not clipped.

    Args:
        tile: the longest side of a tile; by default what keeps the features near 1 GB on a CPU.
        self_ensemble: average over the eight flips and rotations.
    """
    check_image(image, getattr(network, "in_chans", None))
    batch, channels, height, width = image.shape
    scale = getattr(network, "upscale", 1)
    restored = image.new_empty(batch, channels, height * scale, width * scale)
    for source, target in zip(image, restored, strict=True):

        def compute(rows: slice, columns: slice, source: Tensor = source) -> Tensor:
            return run_network(network, source[None, :, rows, columns], self_ensemble)[0]

        fill_by_tiles(target, network, compute, lambda values: values, tile, self_ensemble)
    return restored
