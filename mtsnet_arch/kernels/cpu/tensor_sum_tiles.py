"""The tensor sum, tile by tile.

A tile holds a whole number of every window, laid out [row][channel][column]. Each spatial factor
comes as a block-diagonal matrix over the tile, and products visit only its band, so any window
size suits any vector width. A strip of output rows passes all three modes while it is in cache.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, read_record
from mtsnet_arch.kernels.cpu.launch import next_task, share
from mtsnet_arch.kernels.cpu.pairs import pair_planes
from mtsnet_arch.kernels.cpu.products import BLOCK_ROWS, PAIR_COLUMNS, PAIR_ROWS, STORE, add_dots, matmul
from mtsnet_arch.kernels.cpu.tiles import Image, Region, clear, gather, normalise, normalise_backward, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES, fma, load, load_splat, splat, store

STRIP_ROWS = 8


class Scale(NamedTuple):
    terms: int
    window_height: int
    window_width: int
    out_window_height: int
    out_window_width: int
    along_height: int  # [tile_height][out_tile_height][terms]
    along_width: int  # [terms][pitch][out_pitch]
    along_channels: int  # [terms][channels][out_channels]
    along_width_transposed: int = 0
    grad_height: int = 0  # the gradients are laid out as the factors, one set per worker
    grad_width: int = 0
    grad_channels: int = 0


class Job(NamedTuple):
    workers: int
    x: int
    y: int  # the output, or its gradient
    norm_weight: int
    norm_bias: int
    scales: int
    num_scales: int
    channels: int
    height: int
    width: int
    out_channels: int
    out_height: int
    out_width: int
    tiles: int
    parts: int  # of a tile, each a run of strips, when there are too few tiles to go round
    tile_height: int
    tile_width: int
    out_tile_height: int
    out_tile_width: int
    pitch: int  # tile_width in whole vectors
    out_pitch: int
    row_stride: int
    plane_stride: int
    per_word: int  # 2 halves the depth of each factor, and of each buffer below as its reader sees it
    scratch_stride: int
    source: int  # [tile_height][channels][pitch]
    inverse_spreads: int
    after_height: int  # [STRIP_ROWS][terms][channels][pitch]
    after_width: int  # [terms][channels][STRIP_ROWS][out_pitch]
    strip: int  # [out_channels][STRIP_ROWS][out_pitch]
    grad_source: int = 0
    grad_x: int = 0  # [parts] batches, to be summed
    batch_stride: int = 0
    grad_norm: int = 0  # [weight, bias][channels][LANES]
    grads_stride: int = 0


@inline
def _band(start: int, stop: int, window: int, other_window: int) -> tuple[int, int]:
    """First index and length of the other side of a block-diagonal matrix, for indices [start, stop)."""
    first = start // window * other_window
    return first, (stop + window - 1) // window * other_window - first


@inline
def _part(job: Job, task: int) -> tuple[int, int, int]:
    """The task's tile, and the output rows at which its strips start and stop."""
    start, stop = share(-(-job.out_tile_height // STRIP_ROWS), task % job.parts, job.parts)
    return task // job.parts, start * STRIP_ROWS, stop * STRIP_ROWS


@inline
def _locate(job: Job, tile: int) -> tuple[int, int, int]:
    """The tile's sample, and its row and column among that sample's tiles."""
    down, across = job.height // job.tile_height, (job.width + job.tile_width - 1) // job.tile_width
    return tile // (down * across), tile // across % down, tile % across


@inline
def _input_region(job: Job, base: int, tile: int) -> tuple[Image, Region]:
    sample, down, across = _locate(job, tile)
    image = base + sample * job.channels * job.height * job.width, job.height, job.width
    return image, (down * job.tile_height, across * job.tile_width, job.tile_height, job.tile_width)


@inline
def _output_region(job: Job, tile: int, top: int, rows: int) -> tuple[Image, Region]:
    sample, down, across = _locate(job, tile)
    image = job.y + sample * job.out_channels * job.out_height * job.out_width, job.out_height, job.out_width
    return image, (down * job.out_tile_height + top, across * job.out_tile_width, rows, job.out_tile_width)


@inline
def _load_source(job: Job, own: int, tile: int, norm_weight: int) -> None:
    image, region = _input_region(job, job.x, tile)
    gather(job.channels, image, region, (own + job.source, job.pitch, job.row_stride))
    for row in range(job.tile_height if job.norm_weight else 0):
        source, spreads = own + job.source + row * job.row_stride, own + job.inverse_spreads + row * job.pitch
        normalise(source, job.channels, job.pitch, job.pitch, norm_weight, job.norm_bias, spreads)
    if job.per_word == 2:
        pair_planes(own + job.source, job.tile_height, job.row_stride, job.channels * job.pitch)


@inline
def _column_block(window: int) -> int:
    """Columns to take at once: more than a window's would multiply by the zeros beside the band."""
    return 2 * LANES if window > LANES else LANES


@inline
def _lines(job: Job, scale: Scale, rows: int) -> tuple[int, int, tuple[int, int], tuple[int, int]]:
    """A term's lines are (row, channel) pairs. Products run along the longer index and loop over the other.

    Returns both counts, and their strides in `after_height` and in `after_width`.
    """
    row_stride = scale.terms * job.row_stride
    if job.channels >= BLOCK_ROWS:
        return rows, job.channels, (row_stride, job.pitch), (job.out_pitch, job.plane_stride)
    return job.channels, rows, (job.pitch, row_stride), (job.plane_stride, job.out_pitch)


@inline
def _spatial_products(job: Job, scale: Scale, own: int, top: int, rows: int) -> None:
    halving = job.per_word - 1
    first, depth = _band(top, top + rows, scale.out_window_height, scale.window_height >> halving)
    factor_row = job.out_tile_height * scale.terms
    matmul(
        (rows * scale.terms, job.channels * job.pitch, depth),
        (scale.along_height + first * factor_row + top * scale.terms, 1, factor_row),
        (own + job.source + first * job.row_stride, job.row_stride),
        (own + job.after_height, job.row_stride),
        PAIR_COLUMNS if halving else STORE,
        job.per_word,
    )
    loops, lines, before, after = _lines(job, scale, rows)
    block = _column_block(scale.out_window_width)
    for term in range(scale.terms):
        source = own + job.after_height + term * job.row_stride
        target = own + job.after_width + term * (job.channels >> halving) * job.plane_stride
        for left in range(0, job.out_pitch, block):
            right = min(left + block, job.out_tile_width)
            first, depth = _band(left, right, scale.out_window_width, scale.window_width >> halving)
            factor = scale.along_width + (term * (job.pitch >> halving) + first) * job.out_pitch + left
            for loop in range(loops):
                matmul(
                    (lines, right - left, depth),
                    (source + loop * before[0] + first, before[1] >> halving, 1),
                    (factor, job.out_pitch),
                    (target + loop * after[0] + left, after[1]),
                    PAIR_ROWS if halving else STORE,
                    job.per_word,
                )


@inline
def _forward_strip(job: Job, own: int, tile: int, top: int) -> None:
    rows = min(STRIP_ROWS, job.out_tile_height - top)
    for index in range(job.num_scales):
        scale = read_record(Scale, job.scales, index)
        _spatial_products(job, scale, own, top, rows)
        matmul(
            (job.out_channels, rows * job.out_pitch, scale.terms * job.channels // job.per_word),
            (scale.along_channels, 1, job.out_channels),
            (own + job.after_width, job.plane_stride),
            (own + job.strip, job.plane_stride),
            index > 0,
            job.per_word,
        )
    image, region = _output_region(job, tile, top, rows)
    scatter(job.out_channels, image, region, (own + job.strip, job.plane_stride, job.out_pitch), False)


def forward_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own = worker * job.scratch_stride
    while True:
        task = next_task(job_address)
        if task >= job.tiles * job.parts:
            return
        tile, start, stop = _part(job, task)
        _load_source(job, own, tile, job.norm_weight)
        for top in range(start, stop, STRIP_ROWS):
            _forward_strip(job, own, tile, top)


@inline
def _channels_backward(job: Job, scale: Scale, own: int, grads: int, rows: int) -> None:
    """Replaces `after_width` by its gradient."""
    mixed, grad = (own + job.after_width, job.plane_stride), (own + job.strip, job.plane_stride)
    planes, pixels = scale.terms * job.channels, rows * job.out_pitch
    add_dots((planes, job.out_channels, pixels), mixed, grad, (grads + scale.grad_channels, job.out_channels))
    matmul((planes, pixels, job.out_channels), (scale.along_channels, job.out_channels, 1), grad, mixed, False)


@inline
def _width_backward(job: Job, scale: Scale, own: int, grads: int, rows: int) -> None:
    """Replaces `after_height` by its gradient."""
    loops, lines, before, after = _lines(job, scale, rows)
    out_block, block = _column_block(scale.out_window_width), _column_block(scale.window_width)
    for term in range(scale.terms):
        for loop in range(loops):
            source = own + job.after_height + term * job.row_stride + loop * before[0]
            grad = own + job.after_width + term * job.channels * job.plane_stride + loop * after[0]
            for left in range(0, job.out_pitch, out_block):
                right = min(left + out_block, job.out_tile_width)
                first, depth = _band(left, right, scale.out_window_width, scale.window_width)
                matmul(
                    (depth, right - left, lines),
                    (source + first, 1, before[1]),
                    (grad + left, after[1]),
                    (grads + scale.grad_width + (term * job.pitch + first) * job.out_pitch + left, job.out_pitch),
                    True,
                )
            for left in range(0, job.pitch, block):
                right = min(left + block, job.tile_width)
                first, depth = _band(left, right, scale.window_width, scale.out_window_width)
                matmul(
                    (lines, right - left, depth),
                    (grad + first, after[1], 1),
                    (scale.along_width_transposed + (term * job.out_pitch + first) * job.pitch + left, job.pitch),
                    (source + left, before[1]),
                    False,
                )


@inline
def _height_backward(job: Job, scale: Scale, own: int, grads: int, top: int, rows: int) -> None:
    first, depth = _band(top, top + rows, scale.out_window_height, scale.window_height)
    factor_row, length = job.out_tile_height * scale.terms, job.channels * job.pitch
    corner, band = first * factor_row + top * scale.terms, own + first * job.row_stride
    grad = own + job.after_height, job.row_stride
    add_dots(
        (depth, rows * scale.terms, length),
        (band + job.source, job.row_stride),
        grad,
        (grads + scale.grad_height + corner, factor_row),
    )
    matmul(
        (depth, length, rows * scale.terms),
        (scale.along_height + corner, factor_row, 1),
        grad,
        (band + job.grad_source, job.row_stride),
        True,
    )


@inline
def _norm_backward(job: Job, own: int, grads: int, tile: int) -> None:
    _load_source(job, own, tile, 0)
    for row in range(job.tile_height):
        unit, grad = own + job.source + row * job.row_stride, own + job.grad_source + row * job.row_stride
        for channel in range(job.channels):
            weight, grad_weight, grad_bias = load_splat(job.norm_weight + channel), splat(0.0), splat(0.0)
            for at in range(channel * job.pitch, (channel + 1) * job.pitch, LANES):
                value = load(grad + at)
                grad_weight, grad_bias = fma(value, load(unit + at), grad_weight), grad_bias + value
                store(grad + at, value * weight)
            lanes = grads + job.grad_norm + channel * LANES
            store(lanes, load(lanes) + grad_weight)
            store(lanes + job.channels * LANES, load(lanes + job.channels * LANES) + grad_bias)
        normalise_backward(grad, unit, job.channels, job.pitch, job.pitch, own + job.inverse_spreads + row * job.pitch)


def backward_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own, grads = worker * job.scratch_stride, worker * job.grads_stride
    first_task, last_task = share(job.tiles * job.parts, worker, job.workers)
    for task in range(first_task, last_task):
        tile, start, stop = _part(job, task)
        _load_source(job, own, tile, job.norm_weight)
        clear(own + job.grad_source, job.tile_height * job.row_stride)
        for top in range(start, stop, STRIP_ROWS):
            rows = min(STRIP_ROWS, job.out_tile_height - top)
            image, region = _output_region(job, tile, top, rows)
            gather(job.out_channels, image, region, (own + job.strip, job.plane_stride, job.out_pitch))
            for index in range(job.num_scales):
                scale = read_record(Scale, job.scales, index)
                _spatial_products(job, scale, own, top, rows)
                _channels_backward(job, scale, own, grads, rows)
                _width_backward(job, scale, own, grads, rows)
                _height_backward(job, scale, own, grads, top, rows)
        if job.norm_weight:
            _norm_backward(job, own, grads, tile)
        image, region = _input_region(job, job.grad_x + task % job.parts * job.batch_stride, tile)
        scatter(job.channels, image, region, (own + job.grad_source, job.pitch, job.row_stride), False)
