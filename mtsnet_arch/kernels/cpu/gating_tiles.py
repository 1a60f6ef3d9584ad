"""What the forward and backward kernels of the multi-head gate and of the gated feed-forward share.

Both operations expand the channels, convolve the planes depthwise and multiply them in pairs, a left side by a right.
The gate sums the products over heads; the feed-forward has one head, a norm before it and a projection after.

In the second-level cache: a tile of the input with its halo, a tile of the output, and one chunk of expanded
pairs at a time. `products` and `depthwise` say what is in registers.

Each group of input planes is followed by one that is 1 inside the image and 0 outside: it carries the bias, and
leaves the halo beyond the image zero.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, routine
from mtsnet_arch.kernels.cpu.tiles import Image, Pixels, Region, Tile, gather, normalise
from mtsnet_arch.kernels.cpu.vectors import LANES, ones_in_lanes, store
from mtsnet_arch.rounding import round_up


class Layout(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    heads: int
    pairs: int  # in each head
    groups: int
    group_planes: int  # a group's channels, and the plane of ones
    is_feed_forward: bool
    tile_rows: int
    tile_columns: int  # whole vectors
    chunk: int  # the most pairs at a time
    haloed_stride: int
    plane_stride: int


class Weights(NamedTuple):
    expand: int  # [heads][left, right][pairs][group_planes], the bias last
    depthwise: int  # [heads][left, right][pairs][TAPS]
    project: int  # [channels][pairs]; the gate has none


class Chunk(NamedTuple):
    """Neighbouring pairs of one head, of which each side reads one group."""

    pairs: int
    left_row: int  # of `expand` and `depthwise`
    right_row: int
    left_source: int  # the offset of the group's planes
    right_source: int


@inline
def chunk_at(layout: Layout, head: int, first_pair: int) -> Chunk:
    group_rows = 2 * layout.heads * layout.pairs // layout.groups
    left = 2 * head * layout.pairs + first_pair
    right, group_stride = left + layout.pairs, layout.group_planes * layout.haloed_stride
    within_groups = group_rows - max(left % group_rows, right % group_rows)
    pairs = min(min(layout.chunk, layout.pairs - first_pair), within_groups)
    return Chunk(pairs, left, right, left // group_rows * group_stride, right // group_rows * group_stride)


@inline
def planes_of(layout: Layout, tensor: int, sample: int, first: int, count: int) -> Image:
    address = tensor + (sample * layout.channels + first) * layout.height * layout.width
    return Image(address, count, layout.height, layout.width)


@inline
def tile_region(layout: Layout, down: int, across: int) -> Region:
    top, left = down * layout.tile_rows, across * layout.tile_columns
    columns = min(layout.tile_columns, round_up(layout.width - left, LANES))
    return Region(top, left, min(layout.tile_rows, layout.height - top), columns)


@inline
def with_halo(region: Region, rows_done: int) -> Region:
    return Region(region.top - 1 + rows_done, region.left - 1, region.rows + 2 - rows_done, region.columns + 2)


@routine
def load_source(layout: Layout, x: int, sample: int, haloed: Region, source: int, inverse_spreads: int) -> None:
    """Fill [groups][group_planes] haloed planes, and normalise them for the feed-forward."""
    group_width, pitch = layout.group_planes - 1, haloed.columns
    for group in range(layout.groups):
        planes = source + group * layout.group_planes * layout.haloed_stride
        image = planes_of(layout, x, sample, group * group_width, group_width)
        gather(image, haloed, Tile(planes, layout.haloed_stride, pitch))
        for row in range(haloed.rows):
            ones = planes + group_width * layout.haloed_stride + row * pitch
            stop = min(pitch, layout.width - haloed.left) if 0 <= haloed.top + row < layout.height else 0
            for at in range(0, pitch, LANES):
                store(ones + at, ones_in_lanes(-haloed.left - at, stop - at))
    if layout.is_feed_forward:
        pixels = Pixels(source, haloed.rows * pitch, layout.channels, layout.haloed_stride, inverse_spreads)
        normalise(pixels, weight=0, bias=0)
