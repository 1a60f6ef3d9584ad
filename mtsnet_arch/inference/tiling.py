"""Running a network on an image of any size, in bounded memory."""

import logging
import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mtsnet_arch.errors import InputError, is_out_of_memory
from mtsnet_arch.kernels.cpu.memory import release_memory
from mtsnet_arch.layers.padding import Size
from mtsnet_arch.networks import ImageNetwork, as_network
from mtsnet_arch.networks.measuring import placement
from mtsnet_arch.ops import check_image

# The mean of the input and the output of a tile that runs in bands. Both are still held whole a few times over.
BANDED_PIXELS = 4096 * 3072
MOST_MARGIN = 0.15  # of the image's pixels
MEMORY_ALLOWANCES = (1, 1.25, 1.5, 2)  # tiles that run in bands take the first that keeps their margins under that
WIDTH_STEP = 128  # between the widths of tile that are compared
LEAST_KEPT = 64  # however small a tile is asked for, its margins are not all of it


class NonFiniteOutput(InputError):
    pass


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

    def widened(self, pixels: int) -> "Span":
        return Span(
            self.start, self.stop, max(self.start, self.keep_start - pixels), min(self.stop, self.keep_stop + pixels)
        )

    def ramps(self, overlap: int, scale: int) -> tuple[Tensor, Tensor]:
        """Over the widened span: its share as it fades in from the tile before, and as it fades out to the next."""
        written = self.widened(overlap // 2).write(scale)
        places = (torch.arange(written.start, written.stop) + 0.5) / scale
        rising = (places - self.keep_start) / overlap + (0.5 if self.keep_start > self.start else 1)
        falling = (self.keep_stop - places) / overlap + (0.5 if self.keep_stop < self.stop else 1)
        return rising.clamp(max=1), falling.clamp(max=1)


type Tile = tuple[Span, Span]  # its rows and its columns


def _spans(size: int, tile: int, context: int, grid: int) -> list[Span]:
    if size <= tile:
        return [Span(0, size, 0, size)]
    # Tiles start on the window grid. The two at the ends need context on one side only.
    cells, border = math.ceil(size / grid), math.ceil(context / grid)
    inner = max(1, cells - 2 * border)
    count = math.ceil(inner / max(math.ceil(min(context, LEAST_KEPT) / grid), tile // grid - 2 * border))
    cuts = [0, *((border + inner * index // count) * grid for index in range(1, count)), size]
    return [
        Span(max(0, start - border * grid), min(size, stop + border * grid), start, stop)
        for start, stop in pairwise(cuts)
    ]


def _cut(network: ImageNetwork, size: Size, largest: Size) -> list[Tile]:
    context = network.reach + network.overlap // 2
    sides = zip(size, largest, network.size_multiple, strict=True)
    rows, columns = (_spans(side, most, context, cell) for side, most, cell in sides)
    return list(product(rows, columns))


def _size(tile: Tile) -> Size:
    down, across = tile
    return down.stop - down.start, across.stop - across.start


def pixels_read(tiles: list[Tile]) -> int:
    """Margins included."""
    return sum(math.prod(_size(tile)) for tile in tiles)


def _cut_for_bands(network: ImageNetwork, size: Size, side: int, widest: int, self_ensemble: bool) -> list[Tile]:
    """The tiles with the least margin that fit the memory. `side` is that of a square which surely does."""
    area, widest = max(2 * BANDED_PIXELS // (1 + network.upscale**2), 2 * side**2), max(widest, side)
    for allowance in MEMORY_ALLOWANCES:
        most_pixels, most_columns = int(allowance * area), int(allowance * widest)
        if self_ensemble:  # it turns rows into columns, and holds more outputs
            shapes = [(min(most_columns, math.isqrt(most_pixels // 2)),) * 2]
        else:
            widths = range(min(most_columns, size[1]), min(side, size[1]) - 1, -WIDTH_STEP)
            shapes = [(most_pixels // columns, columns) for columns in widths]
        tiles = min((_cut(network, size, (rows, columns)) for rows, columns in shapes), key=pixels_read)
        if pixels_read(tiles) < (1 + MOST_MARGIN) * math.prod(size):
            break
    return tiles


def plan_tiles(
    network: nn.Module, height: int, width: int, tile: int | None = None, self_ensemble: bool = False
) -> list[Tile]:
    """Rows and columns of each tile. `tile` is the longest side that one may have, margins included."""
    network, whole = as_network(network), [(Span(0, height, 0, height), Span(0, width, 0, width))]
    if tile is not None:
        return whole if max(height, width) <= tile else _cut(network, (height, width), (tile, tile))
    if height * width <= network.whole_pixels():  # before a foreign network's reach is measured for nothing
        return whole
    side = max(math.isqrt(network.whole_pixels()), 4 * network.reach)
    if height * width <= side**2:
        return whole
    if (widest := network.widest_in_bands()) is None:
        return _cut(network, (height, width), (side, side))
    return _cut_for_bands(network, (height, width), side, widest, self_ensemble)


def fill_by_tiles(
    target: Any,
    network: nn.Module,
    compute: Callable[[slice, slice], Tensor],
    convert: Callable[[Tensor], Any],
    tile: int | None,
    self_ensemble: bool = False,
) -> None:
    """Fill the array or tensor `target` [C, H, W] from `compute(rows, columns)`, one input tile's output.

    When memory runs out, it starts again with smaller tiles.
    """
    network = as_network(network)
    height, width = (side // network.upscale for side in target.shape[1:])
    tiles = plan_tiles(network, height, width, tile, self_ensemble)
    while True:
        try:
            return _fill(target, network, tiles, compute, convert)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        release_memory()  # out here, where the traceback no longer holds the failed tile's tensors
        rows, columns = _largest(tiles)
        side = math.isqrt(rows * columns)
        while math.prod(_largest(tiles)) >= rows * columns:
            side = side * 2 // 3
            if side == 0:
                raise InputError(f"memory ran out on {columns}x{rows} pixels, and this network has no smaller tile")
            tiles = plan_tiles(network, height, width, side)
        logging.getLogger("mtsnet_arch").warning(f"Memory ran out on {columns}x{rows} pixels. Taking --tile {side}.")


def _largest(tiles: list[Tile]) -> Size:
    return max(map(_size, tiles), key=math.prod)


def _fill(
    target: Any,
    network: ImageNetwork,
    tiles: list[Tile],
    compute: Callable[[slice, slice], Tensor],
    convert: Callable[[Tensor], Any],
) -> None:
    scale, overlap = network.upscale, network.overlap if len(tiles) > 1 else 0
    if overlap:
        target[:] = 0
    for down, across in tiles:
        rows, columns = down.widened(overlap // 2), across.widened(overlap // 2)
        with torch.no_grad():
            kept = compute(down.read(), across.read())[:, rows.keep(scale), columns.keep(scale)]
        if not math.isfinite(kept.sum(dtype=torch.float32)):
            raise NonFiniteOutput("the network's output is not finite; check the weights, or use float32")
        place = target[:, rows.write(scale), columns.write(scale)]
        place[:] = _fade(place, convert(kept), down, across, overlap, scale) if overlap else convert(kept)
        del kept  # before the next tile needs its memory


def _fade(old: Any, new: Any, down: Span, across: Span, overlap: int, scale: int) -> Any:
    """A running weighted mean: the tiles above and to the left are in `old`, and the others are still to come."""
    below, (beside, before_next) = down.ramps(overlap, scale)[0][:, None], across.ramps(overlap, scale)
    share = below * beside * before_next / (1 - below + below * before_next)
    if isinstance(old, Tensor):
        return old.lerp(new.to(old), share.to(old))
    return np.rint(old * (1 - share.numpy()) + new * share.numpy())


def run_network(network: nn.Module, image: Tensor, self_ensemble: bool) -> Tensor:
    image = image.to(**placement(network))
    return _eight_ways(network, image) if self_ensemble else network(image)


def _eight_ways(network: nn.Module, image: Tensor) -> Tensor:
    def four_ways(view: Tensor) -> Any:
        outputs = (network(view.rot90(turns, (2, 3))).rot90(-turns, (2, 3)) for turns in range(4))
        return sum(output.to(torch.promote_types(output.dtype, torch.float32)) for output in outputs)

    return (four_ways(image) + four_ways(image.mT).mT) / 8


def restore(network: nn.Module, image: Tensor, *, tile: int | None = None, self_ensemble: bool = False) -> Tensor:
    """Run `network` on [B, C, H, W] of any size, in tiles where it is large. The result is not clipped.

    Any image-to-image module will do. To measure a foreign one only once, pass `as_network(module)`.

    Args:
        tile: the longest side of a tile; by default what keeps the features near 1 GB on a CPU.
        self_ensemble: average over the eight flips and rotations.
    """
    check_image(image)
    batch, channels, height, width = image.shape
    network = as_network(network, channels)
    check_image(image, network.in_chans)
    scale = network.upscale
    restored = image.new_empty(batch, channels, height * scale, width * scale)
    for source, target in zip(image, restored, strict=True):

        def compute(rows: slice, columns: slice, source: Tensor = source) -> Tensor:
            return run_network(network, source[None, :, rows, columns], self_ensemble)[0]

        fill_by_tiles(target, network, compute, lambda values: values, tile, self_ensemble)
    return restored
