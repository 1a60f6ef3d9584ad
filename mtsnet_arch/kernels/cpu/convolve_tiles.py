"""The 3x3 convolution, tile by tile, with Winograd's minimal filtering down the columns.

A group of four output rows reads six input rows. Those are mixed into six points, each point is
convolved along its row alone, and the results are mixed into the four rows: half the products.
Every plane has the haloed pitch, so a shift by one tap is a shift of the whole plane.

In the second-level cache: a tile of the input and one of the output, each as rows and as points.
All the arithmetic is that of `products` and `dots`, which say what is in registers.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, placed, read_record, routine
from mtsnet_arch.kernels.cpu.dots import add_dots
from mtsnet_arch.kernels.cpu.lookahead import NO_LIST
from mtsnet_arch.kernels.cpu.products import Matrix, Output, Rows, Size, matmul
from mtsnet_arch.kernels.cpu.team import join, next_task, share
from mtsnet_arch.kernels.cpu.tiles import Image, Region, Tile, clear, gather, in_batch, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES, load, load_splat, store

GROUP_ROWS = 4
POINTS = GROUP_ROWS + 2


class Layout(NamedTuple):
    tiles: int  # in the whole batch
    tiles_down: int
    tiles_across: int
    rows: int  # of a tile: whole groups
    columns: int  # whole vectors
    pitch: int  # with the halo
    plane_stride: int
    point_stride: int  # of a plane with one row for each group
    point_pixels: int  # in such a plane, as far as a tap's shift allows


class Buffers(NamedTuple):
    source: int  # [channels] haloed planes
    tile: int  # [out_channels] planes of the output, or of its gradient
    source_points: int  # [POINTS][channels] planes
    tile_points: int  # [POINTS][out_channels] planes


class Job(NamedTuple):
    layout: Layout
    buffers: Buffers
    x: Image  # the first of the batch
    y: Image  # the output, or its gradient
    to_points: int  # [POINTS][POINTS]
    from_points: int  # [POINTS][GROUP_ROWS]
    taps: int = 0  # [POINTS][3][out_channels][channels], as is their gradient in a worker's sums
    bias: int = 0
    residual: int = 0


@inline
def _locate(layout: Layout, tile: int) -> tuple[int, Region]:
    """Its sample, and its region of the output."""
    strip, across = divmod(tile, layout.tiles_across)
    sample, down = divmod(strip, layout.tiles_down)
    return sample, Region(down * layout.rows, across * layout.columns, layout.rows, layout.columns)


@inline
def _group(layout: Layout, planes: int, points: int, channels: int, channel: int, group: int) -> tuple[Rows, Rows]:
    """One channel's group, as rows and as points."""
    rows = planes + channel * layout.plane_stride + group * GROUP_ROWS * layout.pitch
    first_point = points + channel * layout.point_stride + group * layout.pitch
    return Rows(rows, layout.pitch), Rows(first_point, channels * layout.point_stride)


@routine
def _load_source(layout: Layout, buffers: Buffers, image: Image, region: Region, to_points: int) -> None:
    haloed = Region(region.top - 1, region.left - 1, region.rows + 2, layout.pitch)
    gather(image, haloed, Tile(buffers.source, layout.plane_stride, layout.pitch))
    for channel in range(image.planes):
        for group in range(layout.rows // GROUP_ROWS):
            rows, points = _group(layout, buffers.source, buffers.source_points, image.planes, channel, group)
            matmul(
                Size(POINTS, layout.pitch, POINTS), Matrix(to_points, POINTS, 1), rows, points, Output.STORE, NO_LIST
            )


def forward_worker(team: int, index: int) -> None:
    worker = join(team, index)
    job = read_record(Job, worker.job, 0)
    layout, buffers = job.layout, placed(job.buffers, worker.scratch)
    channels, out_channels = job.x.planes, job.y.planes
    tile, stride = Tile(buffers.tile, layout.plane_stride, layout.pitch), layout.point_stride
    while True:
        task = next_task(team)
        if task >= layout.tiles:
            return
        sample, region = _locate(layout, task)
        _load_source(layout, buffers, in_batch(job.x, sample), region, job.to_points)
        for point in range(POINTS):
            for tap in range(3):
                matmul(
                    Size(out_channels, layout.point_pixels, channels),
                    Matrix(job.taps + (3 * point + tap) * out_channels * channels, channels, 1),
                    Rows(buffers.source_points + point * channels * stride + tap, stride),
                    Rows(buffers.tile_points + point * out_channels * stride, stride),
                    Output.ADD if tap else Output.STORE,
                    NO_LIST,
                )
        if job.residual:
            gather(in_batch(Image(job.residual, out_channels, job.y.height, job.y.width), sample), region, tile)
        size, mixing = Size(GROUP_ROWS, layout.columns, POINTS), Matrix(job.from_points, 1, GROUP_ROWS)
        for channel in range(out_channels):
            for group in range(layout.rows // GROUP_ROWS):
                rows, points = _group(layout, buffers.tile, buffers.tile_points, out_channels, channel, group)
                matmul(size, mixing, points, rows, Output.ADD if job.residual else Output.STORE, NO_LIST)
            if job.bias:
                plane, bias = buffers.tile + channel * layout.plane_stride, load_splat(job.bias + channel)
                for at in range(plane, plane + layout.rows * layout.pitch, LANES):
                    store(at, load(at) + bias)
        scatter(in_batch(job.y, sample), region, tile, accumulate=False)


def weight_grad_worker(team: int, index: int) -> None:
    worker = join(team, index)
    job = read_record(Job, worker.job, 0)
    layout, buffers = job.layout, placed(job.buffers, worker.scratch)
    channels, out_channels = job.x.planes, job.y.planes
    stride = layout.point_stride
    # The sums run over the gaps between rows too.
    clear(buffers.source, buffers.tile_points + POINTS * out_channels * stride - buffers.source)
    start, stop = share(layout.tiles, worker.number, worker.workers)
    for task in range(start, stop):
        sample, region = _locate(layout, task)
        _load_source(layout, buffers, in_batch(job.x, sample), region, job.to_points)
        gather(in_batch(job.y, sample), region, Tile(buffers.tile, layout.plane_stride, layout.pitch))
        size, mixing = Size(POINTS, layout.columns, GROUP_ROWS), Matrix(job.from_points, GROUP_ROWS, 1)
        for channel in range(out_channels):
            for group in range(layout.rows // GROUP_ROWS):
                rows, points = _group(layout, buffers.tile, buffers.tile_points, out_channels, channel, group)
                matmul(size, mixing, rows, points, Output.STORE, NO_LIST)
        for point in range(POINTS):
            for tap in range(3):
                add_dots(
                    Size(out_channels, channels, layout.point_pixels),
                    Rows(buffers.tile_points + point * out_channels * stride, stride),
                    Rows(buffers.source_points + point * channels * stride + tap, stride),
                    Rows(worker.sums + (3 * point + tap) * out_channels * channels, channels),
                )
