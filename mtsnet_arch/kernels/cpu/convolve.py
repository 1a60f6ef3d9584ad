"""Laying out the 3x3 convolution's arguments for its kernels.

The library's convolution is fast in its own layout, but reordering to and from it doubles the time.
Products are in float32 at every precision, because the mixing would magnify bfloat16's rounding.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mtsnet_arch.kernels.cpu.convolve_tiles import (
    GROUP_ROWS,
    POINTS,
    Buffers,
    Job,
    Layout,
    forward_worker,
    weight_grad_worker,
)
from mtsnet_arch.kernels.cpu.launch import count_workers, launch
from mtsnet_arch.kernels.cpu.memory import Floats, add_up, address, allocate, floats, lay_out, spread_stride, zeros
from mtsnet_arch.kernels.cpu.tiles import Image
from mtsnet_arch.kernels.cpu.vectors import LANES
from mtsnet_arch.rounding import ceil_div, even_part, round_up

MOST_ROWS, MOST_COLUMNS = 8, 256  # of a tile


def _powers(count: int) -> NDArray[np.float64]:
    """Toom-Cook's Vandermonde matrix. Points evenly spaced in angle keep it well conditioned."""
    angles = np.linspace(0, np.pi, POINTS, endpoint=False)[:, None]
    return np.sin(angles) ** np.arange(count) * np.cos(angles) ** np.arange(count)[::-1]


TO_POINTS, FROM_POINTS, TAPS_TO_POINTS = (
    matrix.astype(np.float32, order="C")
    for matrix in (np.linalg.inv(_powers(POINTS)).T, _powers(GROUP_ROWS), _powers(3))
)


def _mixed(matrix: Floats, taps: Floats) -> Floats:
    """Along the first axis. `@` would start BLAS's threads."""
    return np.einsum("ij,j...->i...", matrix, np.ascontiguousarray(taps), out=allocate(len(matrix), *taps.shape[1:]))


@lru_cache(256)
def _plan(image: torch.Size, out_channels: int) -> tuple[Layout, Buffers, int]:
    batch, channels, height, width = image
    rows, columns = round_up(even_part(height, MOST_ROWS), GROUP_ROWS), round_up(even_part(width, MOST_COLUMNS), LANES)
    down, across, pitch, groups = ceil_div(height, rows), ceil_div(width, columns), columns + 2, rows // GROUP_ROWS
    layout = Layout(
        tiles=batch * down * across,
        tiles_down=down,
        tiles_across=across,
        rows=rows,
        columns=columns,
        pitch=pitch,
        plane_stride=spread_stride((rows + 2) * pitch + 2 * LANES),
        point_stride=spread_stride(groups * pitch + 2 * LANES),
        point_pixels=round_up(groups * pitch - 2, LANES),
    )
    sizes = Buffers(
        source=channels * layout.plane_stride,
        tile=out_channels * layout.plane_stride,
        source_points=POINTS * channels * layout.point_stride,
        tile_points=POINTS * out_channels * layout.point_stride,
    )
    return layout, *lay_out(sizes)


def _job(x: Tensor, y: Tensor) -> tuple[Job, int]:
    """And the working memory that it needs."""
    layout, buffers, scratch = _plan(x.shape, y.shape[1])
    images = Image(address(x), *x.shape[1:]), Image(address(y), *y.shape[1:])
    return Job(layout, buffers, *images, address(TO_POINTS), address(FROM_POINTS)), scratch


def _convolve(x: Tensor, weight: Floats, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    y = torch.from_numpy(allocate(len(x), len(weight), *x.shape[2:]))
    taps = _mixed(TAPS_TO_POINTS, weight.transpose(2, 3, 0, 1))
    job, scratch = _job(x, y)
    job = job._replace(taps=address(taps), bias=address(bias), residual=address(residual))
    launch(forward_worker, job, count_workers(job.layout.tiles), scratch)
    return y


def forward(precision: torch.dtype, x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias, residual = (None if tensor is None else floats(tensor) for tensor in (bias, residual))
    return _convolve(floats(x), floats(weight).numpy(force=True), bias, residual)


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, weight: Tensor, bias: Tensor | None
) -> list[Tensor | None]:
    source, grad_y = floats(x), floats(grad)
    grad_x = _convolve(grad_y, floats(weight).numpy(force=True).swapaxes(0, 1)[:, :, ::-1, ::-1], None, None)
    job, scratch = _job(source, grad_y)
    sums = zeros(count_workers(job.layout.tiles), POINTS * 3 * weight.shape[0] * weight.shape[1])
    launch(weight_grad_worker, job, len(sums), scratch, sums)
    grad_taps = add_up(sums).reshape(POINTS, 3, *weight.shape[:2])
    grad_weight = _mixed(TAPS_TO_POINTS.T, grad_taps).transpose(2, 3, 0, 1).copy()
    grad_bias = None if bias is None else grad.sum((0, 2, 3), dtype=torch.float32)
    return [grad_x, None, torch.from_numpy(grad_weight), grad_bias]
