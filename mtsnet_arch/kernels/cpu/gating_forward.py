"""The forward kernel of the gate and the feed-forward. `gating_tiles` says what it keeps in cache.

A task is a run of tiles that walks down the image. Each tile resumes from the unfinished sums of the one above,
so only the first expands the rows of its upper halo.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.bfloat16 import pack_rows
from mtsnet_arch.kernels.cpu.compiling import pasted, placed, read_record
from mtsnet_arch.kernels.cpu.depthwise import TAPS, Planes, Side, gate
from mtsnet_arch.kernels.cpu.gating_tiles import (
    Layout,
    Weights,
    chunk_at,
    load_source,
    planes_of,
    tile_region,
    with_halo,
)
from mtsnet_arch.kernels.cpu.lookahead import want
from mtsnet_arch.kernels.cpu.products import Matrix, Output, Rows, Size, matmul_at
from mtsnet_arch.kernels.cpu.team import join, next_task, share
from mtsnet_arch.kernels.cpu.tiles import Region, Tile, gather, scatter
from mtsnet_arch.rounding import ceil_div, round_up

RUN_ROWS = 64  # in a task, roughly


class Buffers(NamedTuple):
    source: int  # [groups][group_planes] haloed planes
    inverse_spreads: int  # one haloed plane
    left: int  # [chunk] haloed planes
    right: int
    products: int  # [chunk] planes, for the feed-forward
    tile: int  # [channels] planes of the output
    carried: int  # [heads][left, right][pairs][2 * tile_columns]
    wanted: int


class Job(NamedTuple):
    layout: Layout
    buffers: Buffers
    weights: Weights
    x: int
    residual: int
    y: int
    per_word: int  # 2 if the rows of `expand` and `project` are packed
    matmul: int


@pasted
def _add_pairs(job: Job, buffers: Buffers, region: Region, pixels: int, resumes: bool) -> None:
    """From the source's planes to the tile's."""
    layout, weights, tile = job.layout, job.weights, Rows(buffers.tile, job.layout.plane_stride)
    stride, depth = layout.haloed_stride, ceil_div(layout.group_planes, job.per_word)
    for head in range(layout.heads):
        first = 0
        while first < layout.pairs:
            chunk = chunk_at(layout, head, first)
            for row, source, planes in (
                (chunk.left_row, chunk.left_source, buffers.left),
                (chunk.right_row, chunk.right_source, buffers.right),
            ):
                size, expand = Size(chunk.pairs, pixels, depth), Matrix(weights.expand + row * depth, depth, 1)
                group = Rows(buffers.source + source, stride)
                matmul_at(job.matmul, size, expand, group, Rows(planes, stride), Output.STORE, buffers.wanted)
            shape, carry = Planes(chunk.pairs, region.rows, region.columns, stride), 2 * layout.tile_columns
            left = Side(
                buffers.left, weights.depthwise + TAPS * chunk.left_row, buffers.carried + carry * chunk.left_row
            )
            right = Side(
                buffers.right, weights.depthwise + TAPS * chunk.right_row, buffers.carried + carry * chunk.right_row
            )
            if layout.is_feed_forward:
                products, area = Rows(buffers.products, layout.plane_stride), region.rows * region.columns
                gate(shape, left, right, products, accumulate=False, resumes=resumes)
                if job.per_word == 2:
                    pack_rows(products.address, products.stride, chunk.pairs, area)
                size = Size(layout.channels, area, ceil_div(chunk.pairs, job.per_word))
                project = Matrix(weights.project + first // job.per_word, ceil_div(layout.pairs, job.per_word), 1)
                matmul_at(job.matmul, size, project, products, tile, Output.ADD, buffers.wanted)
            else:
                products = Rows(tile.address + first * tile.stride, tile.stride)
                gate(shape, left, right, products, accumulate=head > 0 or job.residual != 0, resumes=resumes)
            first += chunk.pairs


def forward_worker(team: int, index: int) -> None:
    worker = join(team, index)
    job = read_record(Job, worker.job, 0)
    layout, buffers = job.layout, placed(job.buffers, worker.scratch)
    down, across = ceil_div(layout.height, layout.tile_rows), ceil_div(layout.width, layout.tile_columns)
    tasks = round_up(ceil_div(layout.batch * across * layout.height, RUN_ROWS), worker.workers)
    while True:
        task = next_task(team)
        if task >= tasks:
            return
        start, stop = share(layout.batch * across * down, task, tasks)
        for number in range(start, stop):
            sample, region = number // (down * across), tile_region(layout, number % down, number // down % across)
            resumes = number > start and region.top > 0
            haloed = with_halo(region, 2 if resumes else 0)
            tile = Tile(buffers.tile, layout.plane_stride, region.columns)
            pixels = haloed.rows * haloed.columns
            load_source(layout, job.x, sample, haloed, buffers.source, buffers.inverse_spreads)
            if job.per_word == 2:
                for group in range(layout.groups):
                    planes = buffers.source + group * layout.group_planes * layout.haloed_stride
                    pack_rows(planes, layout.haloed_stride, layout.group_planes, pixels)
            if job.residual:
                gather(planes_of(layout, job.residual, sample, 0, layout.channels), region, tile)

            # The next tile may be another task's, but with few workers that is often this one's next.
            image = planes_of(layout, job.x, (number + 1) // (down * across), 0, layout.channels)
            other = image.address - job.x + job.residual if job.residual and job.residual != job.x else 0
            following = tile_region(layout, (number + 1) % down, (number + 1) // down % across)
            new_rows = Region(following.top, following.left - 1, following.rows + 1, following.columns + 2)
            want(buffers.wanted, image, other, new_rows)

            _add_pairs(job, buffers, region, pixels, resumes)
            scatter(planes_of(layout, job.y, sample, 0, layout.channels), region, tile, accumulate=False)
