"""The tensor sum, tile by tile: the forward kernel, and what the backward one shares with it.

A tile holds a whole number of every window. It is cut into strips of output rows, and each strip passes all three
modes, one scale after another: `source` to `after_height` to `after_width`, which is added to `strip`.
Tiles at the bottom and right may pass the image's edge, where they read zeros and write nothing.

In the second-level cache: those four buffers, and the matrices of `tensor_sum_factors`.
All the arithmetic is that of `products`, which says what is in registers.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.bfloat16 import pack_rows
from mtsnet_arch.kernels.cpu.compiling import inline, placed, read_record, routine
from mtsnet_arch.kernels.cpu.lookahead import want
from mtsnet_arch.kernels.cpu.products import BLOCK_ROWS, Matrix, Output, Rows, Size, matmul_at
from mtsnet_arch.kernels.cpu.team import join, next_task, share
from mtsnet_arch.kernels.cpu.tensor_sum_factors import Factor, Scale
from mtsnet_arch.kernels.cpu.tiles import Image, Pixels, Region, Tile, gather, in_batch, normalise, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES
from mtsnet_arch.rounding import ceil_div

STRIP_ROWS = 8
RUN_TILES = 8  # the most in a forward task


class Layout(NamedTuple):
    channels: int
    tiles: int  # in the whole batch
    tiles_down: int
    tiles_across: int
    tile_height: int
    tile_width: int
    out_tile_height: int
    out_tile_width: int
    pitch: int  # tile_width in whole vectors
    out_pitch: int
    row_stride: int  # of [channels][pitch]
    plane_stride: int  # of [STRIP_ROWS][out_pitch]
    per_word: int  # 2 halves the depth of each matrix, and of each buffer as its reader sees it


class Buffers(NamedTuple):
    source: int  # [tile_height][channels][pitch]
    inverse_spreads: int  # [tile_height][pitch]
    after_height: int  # [STRIP_ROWS][terms][channels][pitch]
    after_width: int  # [terms][channels][STRIP_ROWS][out_pitch]
    strip: int  # [out_channels][STRIP_ROWS][out_pitch]
    wanted: int
    grad_source: int  # only in the backward pass


class Job(NamedTuple):
    layout: Layout
    buffers: Buffers
    x: Image  # the first of the batch
    y: Image  # the output, or its gradient
    norm_weight: int
    norm_bias: int
    scales: int  # a table of Scale
    num_scales: int
    matrices: int
    parts: int  # of a tile, each a run of strips, when there are too few tiles to go round
    matmul: int


class Part(NamedTuple):
    sample: int
    source: Region
    out_top: int  # of the whole tile
    out_left: int
    start: int  # this part's rows of the output tile
    stop: int


class Lines(NamedTuple):
    """A term's lines are its rows of each channel. Products run along the longer, and loop over the other."""

    loops: int
    lines: int
    loop_stride: int  # in `after_height`
    line_stride: int
    out_loop_stride: int  # in `after_width`
    out_line_stride: int


@inline
def band(start: int, stop: int, window: int, other_window: int) -> tuple[int, int]:
    """First index and length of the other side of a block-diagonal matrix, for indices [start, stop)."""
    first = start // window * other_window
    return first, ceil_div(stop, window) * other_window - first


@inline
def locate(layout: Layout, parts: int, number: int) -> Part:
    tile, part = divmod(number, parts)
    row_of_tiles, across = divmod(tile, layout.tiles_across)
    sample, down = divmod(row_of_tiles, layout.tiles_down)
    first_strip, last_strip = share(ceil_div(layout.out_tile_height, STRIP_ROWS), part, parts)
    return Part(
        sample,
        Region(down * layout.tile_height, across * layout.tile_width, layout.tile_height, layout.tile_width),
        out_top=down * layout.out_tile_height,
        out_left=across * layout.out_tile_width,
        start=first_strip * STRIP_ROWS,
        stop=min(last_strip * STRIP_ROWS, layout.out_tile_height),
    )


@inline
def column_block(window: int) -> int:
    """Columns to take at once: more than a window's would multiply by the zeros beside the band."""
    return 2 * LANES if window > LANES else LANES


@inline
def lines_of(layout: Layout, terms: int, rows: int) -> Lines:
    row_stride = terms * layout.row_stride
    if layout.channels >= BLOCK_ROWS:
        return Lines(rows, layout.channels, row_stride, layout.pitch, layout.out_pitch, layout.plane_stride)
    return Lines(layout.channels, rows, layout.pitch, row_stride, layout.plane_stride, layout.out_pitch)


@inline
def source_row(layout: Layout, buffers: Buffers, row: int) -> Pixels:
    first, spreads = buffers.source + row * layout.row_stride, buffers.inverse_spreads + row * layout.pitch
    return Pixels(first, layout.pitch, layout.channels, layout.pitch, spreads)


@inline
def load_source(job: Job, buffers: Buffers, part: Part, norm_weight: int) -> None:
    layout = job.layout
    gather(in_batch(job.x, part.sample), part.source, Tile(buffers.source, layout.pitch, layout.row_stride))
    if job.norm_weight:
        for row in range(layout.tile_height):
            normalise(source_row(layout, buffers, row), norm_weight, job.norm_bias)
    if layout.per_word == 2:
        pack_rows(buffers.source, layout.row_stride, layout.tile_height, layout.channels * layout.pitch)


@routine
def spatial_products(
    layout: Layout, buffers: Buffers, height: Factor, width: Factor, matrices: int, matmul: int, top: int, rows: int
) -> None:
    """From `source` to `after_width`, for one scale and one strip."""
    is_packed, halving = layout.per_word == 2, layout.per_word - 1
    first, depth = band(top, top + rows, height.out_window, height.window >> halving)
    matmul_at(
        matmul,
        Size(rows * height.terms, layout.channels * layout.pitch, depth),
        Matrix(matrices + height.offset + first * height.row_stride + top * height.terms, 1, height.row_stride),
        Rows(buffers.source + first * layout.row_stride, layout.row_stride),
        Rows(buffers.after_height, layout.row_stride),
        Output.PACK_COLUMNS if is_packed else Output.STORE,
        buffers.wanted,
    )
    lines, block = lines_of(layout, width.terms, rows), column_block(width.out_window)
    for term in range(width.terms):
        source = buffers.after_height + term * layout.row_stride
        target = buffers.after_width + term * (layout.channels >> halving) * layout.plane_stride
        for left in range(0, layout.out_pitch, block):
            right = min(left + block, layout.out_tile_width)
            first, depth = band(left, right, width.out_window, width.window >> halving)
            factor = matrices + width.offset + term * (width.term_stride >> halving) + first * width.row_stride + left
            for loop in range(lines.loops):
                matmul_at(
                    matmul,
                    Size(lines.lines, right - left, depth),
                    Matrix(source + loop * lines.loop_stride + first, lines.line_stride >> halving, 1),
                    Rows(factor, width.row_stride),
                    Rows(target + loop * lines.out_loop_stride + left, lines.out_line_stride),
                    Output.PACK_ROWS if is_packed else Output.STORE,
                    buffers.wanted,
                )


def forward_worker(team: int, index: int) -> None:
    """A task is a run of tiles, so that a worker knows which to fetch next."""
    worker = join(team, index)
    job = read_record(Job, worker.job, 0)
    layout, buffers = job.layout, placed(job.buffers, worker.scratch)
    parts = layout.tiles * job.parts
    tasks = max(ceil_div(parts, RUN_TILES), min(parts, RUN_TILES * worker.workers))
    while True:
        task = next_task(team)
        if task >= tasks:
            return
        start, stop = share(parts, task, tasks)
        for number in range(start, stop):
            part, following = locate(layout, job.parts, number), locate(layout, job.parts, number + 1)
            load_source(job, buffers, part, job.norm_weight)
            want(buffers.wanted, in_batch(job.x, following.sample), 0, following.source)
            for top in range(part.start, part.stop, STRIP_ROWS):
                rows = min(STRIP_ROWS, part.stop - top)
                for which in range(job.num_scales):
                    height, width, channels = read_record(Scale, job.scales, which)
                    spatial_products(layout, buffers, height, width, job.matrices, job.matmul, top, rows)
                    matmul_at(
                        job.matmul,
                        Size(job.y.planes, rows * layout.out_pitch, channels.rows // layout.per_word),
                        Matrix(job.matrices + channels.offset, 1, channels.row_stride),
                        Rows(buffers.after_width, layout.plane_stride),
                        Rows(buffers.strip, layout.plane_stride),
                        Output.ADD if which else Output.STORE,
                        buffers.wanted,
                    )
                region = Region(part.out_top + top, part.out_left, rows, layout.out_tile_width)
                strip = Tile(buffers.strip, layout.plane_stride, layout.out_pitch)
                scatter(in_batch(job.y, part.sample), region, strip, accumulate=False)
