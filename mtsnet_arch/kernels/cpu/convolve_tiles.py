"""The 3x3 convolution, tile by tile, with Winograd's minimal filtering down the columns.

A group of four output rows reads six input rows. Those are mixed into six points, each point is
convolved along its row alone, and the results are mixed into the four rows: half the products.
Every plane has the haloed pitch, so a shift by one tap is a shift of the whole plane.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, read_record
from mtsnet_arch.kernels.cpu.launch import next_task, share
from mtsnet_arch.kernels.cpu.products import add_dots, matmul
from mtsnet_arch.kernels.cpu.tiles import Image, Region, clear, gather, scatter, whole_vectors
from mtsnet_arch.kernels.cpu.vectors import LANES, load, load_splat, store

GROUP_ROWS = 4
POINTS = GROUP_ROWS + 2


class Job(NamedTuple):
    workers: int
    x: int
    y: int  # the output, or its gradient
    channels: int
    out_channels: int
    height: int
    width: int
    tiles: int
    rows: int
    columns: int
    to_points: int  # [POINTS][POINTS]
    from_points: int  # [POINTS][GROUP_ROWS]
    plane_stride: int
    point_stride: int  # of a plane with one row for each group
    scratch_stride: int
    source: int
    tile: int
    source_points: int  # [POINTS][channels] planes
    tile_points: int  # [POINTS][out_channels] planes
    taps: int = 0  # [POINTS][3][out_channels][channels]: the weights, or their gradient
    bias: int = 0
    residual: int = 0
    grads_stride: int = 0


@inline
def _load_source(job: Job, own: int, task: int) -> tuple[int, Region]:
    down, across = -(-job.height // job.rows), -(-job.width // job.columns)
    sample, top, left = task // (down * across), task // across % down * job.rows, task % across * job.columns
    image = job.x + sample * job.channels * job.height * job.width, job.height, job.width
    pitch = job.columns + 2
    gather(job.channels, image, (top - 1, left - 1, job.rows + 2, pitch), (own + job.source, job.plane_stride, pitch))
    for channel in range(job.channels):
        for group in range(job.rows // GROUP_ROWS):
            rows = own + job.source + channel * job.plane_stride + group * GROUP_ROWS * pitch
            target = own + job.source_points + channel * job.point_stride + group * pitch
            mixing = job.to_points, POINTS, 1
            matmul((POINTS, pitch, POINTS), mixing, (rows, pitch), (target, job.channels * job.point_stride), False)
    return sample, (top, left, job.rows, job.columns)


@inline
def _output_image(job: Job, base: int, sample: int) -> Image:
    return base + sample * job.out_channels * job.height * job.width, job.height, job.width


@inline
def _output_group(job: Job, own: int, channel: int, group: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Its rows and its points, as matrices."""
    pitch = job.columns + 2
    rows = own + job.tile + channel * job.plane_stride + group * GROUP_ROWS * pitch
    points = own + job.tile_points + channel * job.point_stride + group * pitch
    return (rows, pitch), (points, job.out_channels * job.point_stride)


@inline
def _point_planes(job: Job, own: int, point: int) -> tuple[int, int, int]:
    """The source's and the tile's first plane, and the floats in each."""
    source = own + job.source_points + point * job.channels * job.point_stride
    tile = own + job.tile_points + point * job.out_channels * job.point_stride
    return source, tile, whole_vectors(job.rows // GROUP_ROWS * (job.columns + 2) - 2)


@inline
def _convolve_point(job: Job, own: int, point: int) -> None:
    source, tile, pixels = _point_planes(job, own, point)
    for tap in range(3):
        weights = job.taps + (3 * point + tap) * job.out_channels * job.channels, job.channels, 1
        shifted, target = (source + tap, job.point_stride), (tile, job.point_stride)
        matmul((job.out_channels, pixels, job.channels), weights, shifted, target, tap > 0)


def forward_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own = worker * job.scratch_stride
    tile, shape = (own + job.tile, job.plane_stride, job.columns + 2), (GROUP_ROWS, job.columns, POINTS)
    while True:
        task = next_task(job_address)
        if task >= job.tiles:
            return
        sample, region = _load_source(job, own, task)
        for point in range(POINTS):
            _convolve_point(job, own, point)
        if job.residual:
            gather(job.out_channels, _output_image(job, job.residual, sample), region, tile)
        for channel in range(job.out_channels):
            for group in range(job.rows // GROUP_ROWS):
                rows, points = _output_group(job, own, channel, group)
                matmul(shape, (job.from_points, 1, GROUP_ROWS), points, rows, job.residual != 0)
            if job.bias:
                plane, bias = own + job.tile + channel * job.plane_stride, load_splat(job.bias + channel)
                for at in range(plane, plane + job.rows * (job.columns + 2), LANES):
                    store(at, load(at) + bias)
        scatter(job.out_channels, _output_image(job, job.y, sample), region, tile, False)


def weight_grad_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own, grads = worker * job.scratch_stride, job.taps + worker * job.grads_stride
    tile, shape = (own + job.tile, job.plane_stride, job.columns + 2), (POINTS, job.columns, GROUP_ROWS)
    clear(own + job.source, job.scratch_stride)  # the sums run over the gaps between rows too
    start, stop = share(job.tiles, worker, job.workers)
    for task in range(start, stop):
        sample, region = _load_source(job, own, task)
        gather(job.out_channels, _output_image(job, job.y, sample), region, tile)
        for channel in range(job.out_channels):
            for group in range(job.rows // GROUP_ROWS):
                rows, points = _output_group(job, own, channel, group)
                matmul(shape, (job.from_points, GROUP_ROWS, 1), rows, points, False)
        for point in range(POINTS):
            source, grad, pixels = _point_planes(job, own, point)
            for tap in range(3):
                add_dots(
                    (job.out_channels, job.channels, pixels),
                    (grad, job.point_stride),
                    (source + tap, job.point_stride),
                    (grads + (3 * point + tap) * job.out_channels * job.channels, job.channels),
                )
