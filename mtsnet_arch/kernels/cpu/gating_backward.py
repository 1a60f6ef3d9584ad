"""The backward kernel of the gate and the feed-forward.

It expands each chunk again, and replaces the expanded planes by their gradients. So the cache holds what
`gating_tiles` says, and a haloed tile of the input's gradient. Each worker has its own sums of the weights' gradients.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, pasted, placed, read_record
from mtsnet_arch.kernels.cpu.depthwise import TAPS, Planes, SideGrads, gate_backward
from mtsnet_arch.kernels.cpu.dots import add_dots
from mtsnet_arch.kernels.cpu.gating_tiles import (
    Chunk,
    Layout,
    Weights,
    chunk_at,
    load_source,
    planes_of,
    tile_region,
    with_halo,
)
from mtsnet_arch.kernels.cpu.lookahead import NO_LIST
from mtsnet_arch.kernels.cpu.products import Matrix, Output, Rows, Size, matmul
from mtsnet_arch.kernels.cpu.team import join, share
from mtsnet_arch.kernels.cpu.tiles import Pixels, Region, Tile, clear, gather, normalise_backward, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES
from mtsnet_arch.rounding import ceil_div, round_up


class Buffers(NamedTuple):
    source: int  # [groups][group_planes] haloed planes
    grad_source: int
    inverse_spreads: int  # one haloed plane
    left: int  # [chunk] haloed planes
    right: int
    grad_left: int  # two haloed planes: room for one, and for the zeros around it
    grad_right: int
    products: int  # [chunk] planes, for the feed-forward
    grad_products: int
    grad_tile: int  # [channels] planes of the output's gradient


class Job(NamedTuple):
    layout: Layout
    buffers: Buffers
    weights: Weights
    grads: Weights  # offsets in a worker's sums
    x: int
    grad_y: int
    grad_x: int  # it is added to
    first_strip: int  # 0 or 1


@inline
def _side(weights: Weights, grads: Weights, row: int, planes: int, grad_side: int) -> SideGrads:
    return SideGrads(planes, weights.depthwise + TAPS * row, grads.depthwise + TAPS * row, grad_side + LANES)


@pasted
def _chunk_backward(job: Job, buffers: Buffers, grads: Weights, region: Region, chunk: Chunk, first: int) -> None:
    layout, weights, stride, depth = job.layout, job.weights, job.layout.haloed_stride, job.layout.group_planes
    area, pixels = region.rows * region.columns, round_up((region.rows + 2) * (region.columns + 2), LANES)
    sides = (chunk.left_row, chunk.left_source, buffers.left), (chunk.right_row, chunk.right_source, buffers.right)
    for row, source, planes in sides:
        expand, group = Matrix(weights.expand + row * depth, depth, 1), Rows(buffers.source + source, stride)
        matmul(Size(chunk.pairs, pixels, depth), expand, group, Rows(planes, stride), Output.STORE, NO_LIST)

    shape = Planes(chunk.pairs, region.rows, region.columns, stride)
    left = _side(weights, grads, chunk.left_row, buffers.left, buffers.grad_left)
    right = _side(weights, grads, chunk.right_row, buffers.right, buffers.grad_right)
    grad_tile = Rows(buffers.grad_tile, layout.plane_stride)
    if layout.is_feed_forward:
        products = Rows(buffers.products, grad_tile.stride)
        grad_products = Rows(buffers.grad_products, grad_tile.stride)
        transposed = Matrix(weights.project + first, 1, layout.pairs)
        matmul(Size(chunk.pairs, area, layout.channels), transposed, grad_tile, grad_products, Output.STORE, NO_LIST)
        gate_backward(shape, left, right, grad_products, products.address)
        add_dots(
            Size(layout.channels, chunk.pairs, area), grad_tile, products, Rows(grads.project + first, layout.pairs)
        )
    else:
        gate_backward(
            shape, left, right, Rows(grad_tile.address + first * grad_tile.stride, grad_tile.stride), products=0
        )

    for row, source, planes in sides:
        grad, group = Rows(planes, stride), Rows(buffers.source + source, stride)
        add_dots(Size(chunk.pairs, depth, pixels), grad, group, Rows(grads.expand + row * depth, depth))
        transposed = Matrix(weights.expand + row * depth, 1, depth)
        grad_group = Rows(buffers.grad_source + source, stride)
        matmul(Size(depth - 1, pixels, chunk.pairs), transposed, grad, grad_group, Output.ADD, NO_LIST)


@pasted
def _tile_backward(job: Job, buffers: Buffers, grads: Weights, sample: int, region: Region) -> None:
    layout, haloed, stride = job.layout, with_halo(region, 0), job.layout.haloed_stride
    grad_tile = Tile(buffers.grad_tile, layout.plane_stride, region.columns)
    load_source(layout, job.x, sample, haloed, buffers.source, buffers.inverse_spreads)
    gather(planes_of(layout, job.grad_y, sample, 0, layout.channels), region, grad_tile)
    clear(buffers.grad_source, layout.groups * layout.group_planes * stride)
    clear(buffers.grad_left, 2 * stride)
    clear(buffers.grad_right, 2 * stride)
    for head in range(layout.heads):
        first = 0
        while first < layout.pairs:
            chunk = chunk_at(layout, head, first)
            _chunk_backward(job, buffers, grads, region, chunk, first)
            first += chunk.pairs
    if layout.is_feed_forward:
        pixels = Pixels(buffers.source, haloed.rows * haloed.columns, layout.channels, stride, buffers.inverse_spreads)
        normalise_backward(pixels, buffers.grad_source)
        through_residual = planes_of(layout, job.grad_x, sample, 0, layout.channels)
        scatter(through_residual, region, grad_tile, accumulate=True)
    group_width = layout.group_planes - 1
    for group in range(layout.groups):
        grad_group = Tile(buffers.grad_source + group * layout.group_planes * stride, stride, haloed.columns)
        image = planes_of(layout, job.grad_x, sample, group * group_width, group_width)
        scatter(image, haloed, grad_group, accumulate=True)


def backward_worker(team: int, index: int) -> None:
    """Takes every other strip of tiles, because a tile adds to its neighbours' gradient through its halo."""
    worker = join(team, index)
    job = read_record(Job, worker.job, 0)
    buffers, grads = placed(job.buffers, worker.scratch), placed(job.grads, worker.sums)
    strips = ceil_div(ceil_div(job.layout.height, job.layout.tile_rows) - job.first_strip, 2)
    start, stop = share(job.layout.batch * strips, worker.number, worker.workers)
    for task in range(start, stop):
        for across in range(ceil_div(job.layout.width, job.layout.tile_columns)):
            region = tile_region(job.layout, task % strips * 2 + job.first_strip, across)
            _tile_backward(job, buffers, grads, task // strips, region)
