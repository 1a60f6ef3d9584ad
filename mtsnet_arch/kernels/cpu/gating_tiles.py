"""The multi-head gate and the gated feed-forward, tile by tile.

Both expand the channels, convolve them depthwise and multiply pairs. The gate sums the products
over heads; the feed-forward has one head, a norm before it and a projection after. A few pairs
are expanded at a time. Each group of input planes is followed by one that is 1 inside the image
and 0 outside: it carries the bias, and leaves the halo beyond the image zero.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, read_record
from mtsnet_arch.kernels.cpu.depthwise import convolve_backward, convolve_side
from mtsnet_arch.kernels.cpu.launch import next_task, share
from mtsnet_arch.kernels.cpu.pairs import pair_planes
from mtsnet_arch.kernels.cpu.products import add_dots, matmul
from mtsnet_arch.kernels.cpu.tiles import (
    Image,
    Region,
    clear,
    gather,
    normalise,
    normalise_backward,
    scatter,
    whole_vectors,
)
from mtsnet_arch.kernels.cpu.vectors import LANES, ones_in_lanes, store

RUN_ROWS = 64  # of a forward task, which walks down the image so that only its first tile needs the upper halo


class Job(NamedTuple):
    workers: int
    x: int
    y: int  # the output, or its gradient
    expand: int  # [heads][2][pairs][group_width + 1], the bias last
    depthwise: int
    project: int  # [channels][pairs], or 0 for the gate
    batch: int
    channels: int
    height: int
    width: int
    heads: int
    pairs: int
    groups: int
    tile_rows: int
    tile_columns: int
    chunk: int  # pairs at a time
    haloed_stride: int
    plane_stride: int
    per_word: int  # 2 halves the last axis of `expand` and `project`
    scratch_stride: int
    source: int  # [groups][group_width + 1] haloed planes
    inverse_spreads: int
    expanded: int  # [2][chunk] haloed planes
    products: int  # [chunk] planes
    tile: int  # [channels] planes of y
    side: int = 0  # one plane
    carried: int = 0  # [rows of expand][2 * tile_columns]
    residual: int = 0
    grad_source: int = 0
    grad_products: int = 0
    grad_sides: int = 0
    grad_x: int = 0
    grad_expand: int = 0
    grad_depthwise: int = 0
    grad_project: int = 0
    grads_stride: int = 0
    parity: int = 0


@inline
def _image(job: Job, base: int, sample: int, channel: int) -> Image:
    return base + (sample * job.channels + channel) * job.height * job.width, job.height, job.width


@inline
def _region(job: Job, strip: int, across: int) -> Region:
    top, left = strip * job.tile_rows, across * job.tile_columns
    return top, left, min(job.tile_rows, job.height - top), min(job.tile_columns, whole_vectors(job.width - left))


@inline
def _with_halo(region: Region, resumes: bool = False) -> Region:
    done = 2 * resumes  # by the tile above
    return region[0] - 1 + done, region[1] - 1, region[2] + 2 - done, region[3] + 2


@inline
def _load_source(job: Job, own: int, sample: int, haloed: Region) -> int:
    """Returns the floats in a haloed plane, in whole vectors."""
    top, left, rows, pitch = haloed
    group_width = job.channels // job.groups
    for group in range(job.groups):
        planes = own + job.source + group * (group_width + 1) * job.haloed_stride
        gather(group_width, _image(job, job.x, sample, group * group_width), haloed, (planes, job.haloed_stride, pitch))
        for row in range(rows):
            stop = min(pitch, job.width - left) if 0 <= top + row < job.height else 0
            for at in range(0, pitch, LANES):
                store(planes + group_width * job.haloed_stride + row * pitch + at, ones_in_lanes(-left - at, stop - at))
    return whole_vectors(rows * pitch)


@inline
def _normalise_source(job: Job, own: int, pixels: int) -> None:
    normalise(own + job.source, job.channels, job.haloed_stride, pixels, 0, 0, own + job.inverse_spreads)


@inline
def _chunk(job: Job, head: int, first: int) -> tuple[int, int, int, int, int]:
    """How many pairs from `first` on keep each side within one group; each side's row of `expand` and group."""
    group_rows = 2 * job.heads * job.pairs // job.groups
    left = 2 * head * job.pairs + first
    right = left + job.pairs
    count = min(job.chunk, job.pairs - first, group_rows - left % group_rows, group_rows - right % group_rows)
    return count, left, right, left // group_rows, right // group_rows


@inline
def _words(job: Job, values: int) -> int:
    return (values + job.per_word - 1) // job.per_word


@inline
def _expand(job: Job, own: int, pixels: int, count: int, row: int, group: int, target: int) -> None:
    depth = job.channels // job.groups + 1
    source = own + job.source + group * depth * job.haloed_stride, job.haloed_stride
    words = _words(job, depth)
    weights = job.expand + row * words, words, 1
    matmul((count, pixels, words), weights, source, (target, job.haloed_stride), False, job.per_word)


@inline
def _project(job: Job, own: int, area: int, first: int, count: int) -> None:
    products, tile = (own + job.products, job.plane_stride), (own + job.tile, job.plane_stride)
    if job.per_word == 2:
        pair_planes(products[0], count, job.plane_stride, area)
    weights = job.project + _words(job, first), _words(job, job.pairs), 1
    matmul((job.channels, area, _words(job, count)), weights, products, tile, True, job.per_word)


@inline
def _forward_side(
    job: Job, own: int, size: tuple[int, int], plane: int, row: int, output: tuple[int, int, bool], resumes: bool
) -> None:
    carry = own + job.carried + 2 * row * job.tile_columns, resumes
    convolve_side(size, plane, job.depthwise + 9 * row, output, carry, (0, 0))


@inline
def _forward_tile(job: Job, own: int, sample: int, region: Region, resumes: bool) -> None:
    size, tile = (region[2], region[3]), (own + job.tile, job.plane_stride, region[3])
    pixels = _load_source(job, own, sample, _with_halo(region, resumes))
    if job.residual:
        gather(job.channels, _image(job, job.residual, sample, 0), region, tile)
    if job.project:
        _normalise_source(job, own, pixels)
    depth = job.channels // job.groups + 1
    for group in range(job.groups if job.per_word == 2 else 0):
        pair_planes(own + job.source + group * depth * job.haloed_stride, depth, job.haloed_stride, pixels)
    for head in range(job.heads):
        first = 0
        while first < job.pairs:
            count, left_row, right_row, left_group, right_group = _chunk(job, head, first)
            left, right = own + job.expanded, own + job.expanded + count * job.haloed_stride
            _expand(job, own, pixels, count, left_row, left_group, left)
            _expand(job, own, pixels, count, right_row, right_group, right)
            products = own + (job.products if job.project else job.tile + first * job.plane_stride)
            accumulate = job.project == 0 and (head > 0 or job.residual != 0)
            for pair in range(count):
                offset, side = pair * job.haloed_stride, own + job.side
                product = products + pair * job.plane_stride, side, accumulate
                _forward_side(job, own, size, left + offset, left_row + pair, (side, 0, False), resumes)
                _forward_side(job, own, size, right + offset, right_row + pair, product, resumes)
            if job.project:
                _project(job, own, size[0] * size[1], first, count)
            first += count
    scatter(job.channels, _image(job, job.y, sample, 0), region, tile, False)


def forward_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    strips, across = -(-job.height // job.tile_rows), -(-job.width // job.tile_columns)
    tiles = job.batch * across * strips
    tasks = -(-job.batch * across * job.height // (RUN_ROWS * job.workers)) * job.workers
    while True:
        task = next_task(job_address)
        if task >= tasks:
            return
        start, stop = share(tiles, task, tasks)
        for tile in range(start, stop):
            sample, strip = tile // (strips * across), tile % strips
            region = _region(job, strip, tile // strips % across)
            _forward_tile(job, worker * job.scratch_stride, sample, region, tile > start and strip > 0)


@inline
def _expand_backward(job: Job, own: int, grads: int, pixels: int, count: int, row: int, group: int, grad: int) -> None:
    depth = job.channels // job.groups + 1
    planes, expanded = own + group * depth * job.haloed_stride, (grad, job.haloed_stride)
    grad_expand = grads + job.grad_expand + row * depth, depth
    add_dots((count, depth, pixels), expanded, (planes + job.source, job.haloed_stride), grad_expand)
    transposed = job.expand + row * depth, 1, depth
    matmul((depth - 1, pixels, count), transposed, expanded, (planes + job.grad_source, job.haloed_stride), True)


@inline
def _backward_chunk(job: Job, own: int, grads: int, size: tuple[int, int], pixels: int, head: int, first: int) -> int:
    count, left_row, right_row, left_group, right_group = _chunk(job, head, first)
    left, right = own + job.expanded, own + job.expanded + count * job.haloed_stride
    _expand(job, own, pixels, count, left_row, left_group, left)
    _expand(job, own, pixels, count, right_row, right_group, right)
    area, grad_y = size[0] * size[1], (own + job.tile, job.plane_stride)
    grad_products = own + (job.grad_products if job.project else job.tile + first * job.plane_stride)
    if job.project:
        project = job.project + first, 1, job.pairs
        matmul((count, area, job.channels), project, grad_y, (grad_products, job.plane_stride), False)
    grad_sides = own + job.grad_sides + LANES, own + job.grad_sides + LANES + 2 * job.haloed_stride
    for pair in range(count):
        planes = left + pair * job.haloed_stride, right + pair * job.haloed_stride
        rows = 9 * (left_row + pair), 9 * (right_row + pair)
        product = own + job.products + pair * job.plane_stride if job.project else 0
        weights = job.depthwise + rows[0], job.depthwise + rows[1]
        grad_product = grad_products + pair * job.plane_stride
        convolve_side(size, planes[0], weights[0], (product, 0, False), (0, False), (grad_product, grad_sides[1]))
        convolve_side(size, planes[1], weights[1], (product, product, False), (0, False), (grad_product, grad_sides[0]))
        for side in range(2):
            grad_weights = grads + job.grad_depthwise + rows[side]
            convolve_backward(size, planes[side], grad_sides[side], weights[side], grad_weights)
    if job.project:
        grad_project = grads + job.grad_project + first, job.pairs
        add_dots((job.channels, count, area), grad_y, (own + job.products, job.plane_stride), grad_project)
    _expand_backward(job, own, grads, pixels, count, left_row, left_group, left)
    _expand_backward(job, own, grads, pixels, count, right_row, right_group, right)
    return count


@inline
def _backward_tile(job: Job, own: int, grads: int, sample: int, region: Region) -> None:
    pixels, pitch = _load_source(job, own, sample, _with_halo(region)), region[3] + 2
    if job.project:
        _normalise_source(job, own, pixels)
    gather(job.channels, _image(job, job.y, sample, 0), region, (own + job.tile, job.plane_stride, region[3]))
    clear(own + job.grad_source, (job.channels + job.groups) * job.haloed_stride)
    clear(own + job.grad_sides, 4 * job.haloed_stride)
    for head in range(job.heads):
        first = 0
        while first < job.pairs:
            first += _backward_chunk(job, own, grads, (region[2], region[3]), pixels, head, first)
    if job.project:
        spreads = own + job.inverse_spreads
        normalise_backward(own + job.grad_source, own + job.source, job.channels, job.haloed_stride, pixels, spreads)
        tile = own + job.tile, job.plane_stride, region[3]
        scatter(job.channels, _image(job, job.grad_x, sample, 0), region, tile, True)  # through the residual
    group_width = job.channels // job.groups
    for group in range(job.groups):
        tile = own + job.grad_source + group * (group_width + 1) * job.haloed_stride, job.haloed_stride, pitch
        scatter(group_width, _image(job, job.grad_x, sample, group * group_width), _with_halo(region), tile, True)


def backward_worker(job_address: int, worker: int) -> None:
    """Takes every other strip of tiles, because a tile adds to its neighbours' gradient through its halo."""
    job = read_record(Job, job_address, 0)
    strips = (-(-job.height // job.tile_rows) + 1 - job.parity) // 2
    start, stop = share(job.batch * strips, worker, job.workers)
    for task in range(start, stop):
        for across in range(-(-job.width // job.tile_columns)):
            region = _region(job, task % strips * 2 + job.parity, across)
            _backward_tile(job, worker * job.scratch_stride, worker * job.grads_stride, task // strips, region)
