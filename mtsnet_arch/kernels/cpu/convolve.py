"""The 3x3 convolution on the CPU: nine products with one haloed tile, each shifted by its tap.

The library's convolution is as fast in its own layout, but reordering to and from it doubles the time.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.compiling import inline, read_record
from mtsnet_arch.kernels.cpu.launch import count_workers, launch, next_task, share
from mtsnet_arch.kernels.cpu.memory import (
    Floats,
    PartialSums,
    address,
    allocate,
    even_part,
    floats,
    round_up,
    scratch,
    spread_stride,
)
from mtsnet_arch.kernels.cpu.pairs import packed, pair_planes, values_per_word
from mtsnet_arch.kernels.cpu.products import BLOCK_VECTORS, add_dots, matmul
from mtsnet_arch.kernels.cpu.tiles import Image, Region, clear, gather, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES, load, load_splat, store

MOST_ROWS, MOST_COLUMNS = 16, 128
PANEL = BLOCK_VECTORS * LANES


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
    pixels: int  # of an output plane, which has the haloed plane's pitch
    plane_stride: int
    scratch_stride: int
    source: int
    tile: int
    taps: int = 0  # [9][out_channels][channels]: the weights, or their gradient
    per_word: int = 1  # 2 halves the last axis of `taps`
    bias: int = 0
    residual: int = 0
    grads_stride: int = 0


@inline
def _load_source(job: Job, own: int, task: int) -> tuple[int, Region]:
    down, across = -(-job.height // job.rows), -(-job.width // job.columns)
    sample, top, left = task // (down * across), task // across % down * job.rows, task % across * job.columns
    image = job.x + sample * job.channels * job.height * job.width, job.height, job.width
    haloed = top - 1, left - 1, job.rows + 2, job.columns + 2
    gather(job.channels, image, haloed, (own + job.source, job.plane_stride, job.columns + 2))
    return sample, (top, left, job.rows, job.columns)


@inline
def _output_image(job: Job, base: int, sample: int) -> Image:
    return base + sample * job.out_channels * job.height * job.width, job.height, job.width


@inline
def _shifted(job: Job, own: int, tap: int) -> int:
    return own + job.source + tap // 3 * (job.columns + 2) + tap % 3


def forward_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own = worker * job.scratch_stride
    tile, words = (own + job.tile, job.plane_stride, job.columns + 2), -(-job.channels // job.per_word)
    while True:
        task = next_task(job_address)
        if task >= job.tiles:
            return
        sample, region = _load_source(job, own, task)
        if job.per_word == 2:
            pair_planes(own + job.source, job.channels, job.plane_stride, (job.rows + 2) * (job.columns + 2))
        if job.residual:
            gather(job.out_channels, _output_image(job, job.residual, sample), region, tile)
        for at in range(0, job.pixels, PANEL):
            for tap in range(9):
                matmul(
                    (job.out_channels, min(PANEL, job.pixels - at), words),
                    (job.taps + tap * job.out_channels * words, words, 1),
                    (_shifted(job, own, tap) + at, job.plane_stride),
                    (own + job.tile + at, job.plane_stride),
                    tap > 0 or job.residual != 0,
                    job.per_word,
                )
        for channel in range(job.out_channels if job.bias else 0):
            plane, bias = own + job.tile + channel * job.plane_stride, load_splat(job.bias + channel)
            for at in range(plane, plane + job.pixels, LANES):
                store(at, load(at) + bias)
        scatter(job.out_channels, _output_image(job, job.y, sample), region, tile, False)


def weight_grad_worker(job_address: int, worker: int) -> None:
    job = read_record(Job, job_address, 0)
    own = worker * job.scratch_stride
    # The sums run over the gaps between rows too.
    clear(own + job.source, job.channels * job.plane_stride)
    clear(own + job.tile, job.out_channels * job.plane_stride)
    start, stop = share(job.tiles, worker, job.workers)
    for task in range(start, stop):
        sample, region = _load_source(job, own, task)
        tile = own + job.tile, job.plane_stride, job.columns + 2
        gather(job.out_channels, _output_image(job, job.y, sample), region, tile)
        for tap in range(9):
            add_dots(
                (job.out_channels, job.channels, job.pixels),
                (own + job.tile, job.plane_stride),
                (_shifted(job, own, tap), job.plane_stride),
                (job.taps + worker * job.grads_stride + tap * job.out_channels * job.channels, job.channels),
            )


def _job(x: Floats, y: Floats) -> Job:
    batch, channels, height, width = x.shape
    rows, columns = even_part(height, MOST_ROWS), round_up(even_part(width, MOST_COLUMNS), LANES)
    tiles = batch * -(-height // rows) * -(-width // columns)
    workers, plane_stride = count_workers(tiles), spread_stride((rows + 2) * (columns + 2) + 2 * LANES)
    buffers = scratch(workers, {"source": channels * plane_stride, "tile": y.shape[1] * plane_stride})
    tiling = tiles, rows, columns, round_up(rows * (columns + 2), LANES), plane_stride
    return Job(workers, address(x), address(y), channels, y.shape[1], height, width, *tiling, **buffers)


def _convolve(x: Floats, weight: Floats, bias: Floats | None, residual: Floats | None, per_word: int) -> Tensor:
    y = allocate(len(x), len(weight), *x.shape[2:])
    taps = packed(weight.transpose(2, 3, 0, 1).copy(), per_word, 3)
    addresses = {"taps": address(taps), "bias": address(bias), "residual": address(residual)}
    launch(forward_worker, _job(x, y)._replace(per_word=per_word, **addresses))
    return torch.from_numpy(y)


def forward(precision: torch.dtype, x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias_values, residual_values = (None if tensor is None else floats(tensor) for tensor in (bias, residual))
    return _convolve(floats(x), floats(weight), bias_values, residual_values, values_per_word(precision))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, weight: Tensor, bias: Tensor | None
) -> list[Tensor | None]:
    source, grad_y = floats(x), floats(grad)
    grad_x = _convolve(grad_y, floats(weight).swapaxes(0, 1)[:, :, ::-1, ::-1], None, None, per_word=1)
    job = _job(source, grad_y)
    sums = PartialSums(job.workers, [(3, 3, *weight.shape[:2])])
    launch(weight_grad_worker, job._replace(taps=address(sums.arrays[0]), grads_stride=sums.stride))
    grad_weight = torch.from_numpy(sums.total()[0].transpose(2, 3, 0, 1).copy())
    return [grad_x, None, grad_weight, None if bias is None else grad.sum((0, 2, 3), dtype=torch.float32)]
