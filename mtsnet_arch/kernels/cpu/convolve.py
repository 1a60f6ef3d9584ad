"""Laying out the 3x3 convolution's arguments for its kernels.

The library's convolution is fast in its own layout, but reordering to and from it doubles the time.
Products are in float32 at every precision, because the mixing would magnify bfloat16's rounding.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mtsnet_arch.kernels.cpu.convolve_tiles import GROUP_ROWS, POINTS, Job, forward_worker, weight_grad_worker
from mtsnet_arch.kernels.cpu.launch import count_workers, launch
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
from mtsnet_arch.kernels.cpu.vectors import LANES

MOST_ROWS, MOST_COLUMNS = 8, 256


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


def _job(x: Floats, y: Floats) -> Job:
    batch, channels, height, width = x.shape
    rows, columns = round_up(even_part(height, MOST_ROWS), GROUP_ROWS), round_up(even_part(width, MOST_COLUMNS), LANES)
    tiles, out_channels = batch * -(-height // rows) * -(-width // columns), y.shape[1]
    strides = [spread_stride(count * (columns + 2) + 2 * LANES) for count in (rows + 2, rows // GROUP_ROWS)]
    buffers = {
        "source": channels * strides[0],
        "tile": out_channels * strides[0],
        "source_points": POINTS * channels * strides[1],
        "tile_points": POINTS * out_channels * strides[1],
    }
    workers, tiling = count_workers(tiles), (tiles, rows, columns, address(TO_POINTS), address(FROM_POINTS))
    sizes = channels, out_channels, height, width
    return Job(workers, address(x), address(y), *sizes, *tiling, *strides, **scratch(workers, buffers))


def _convolve(x: Floats, weight: Floats, bias: Floats | None, residual: Floats | None) -> Tensor:
    y = allocate(len(x), len(weight), *x.shape[2:])
    taps = _mixed(TAPS_TO_POINTS, weight.transpose(2, 3, 0, 1))
    addresses = {"taps": address(taps), "bias": address(bias), "residual": address(residual)}
    launch(forward_worker, _job(x, y)._replace(**addresses))
    return torch.from_numpy(y)


def forward(precision: torch.dtype, x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias_values, residual_values = (None if tensor is None else floats(tensor) for tensor in (bias, residual))
    return _convolve(floats(x), floats(weight), bias_values, residual_values)


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, weight: Tensor, bias: Tensor | None
) -> list[Tensor | None]:
    source, grad_y = floats(x), floats(grad)
    grad_x = _convolve(grad_y, floats(weight).swapaxes(0, 1)[:, :, ::-1, ::-1], None, None)
    job = _job(source, grad_y)
    sums = PartialSums(job.workers, [(POINTS, 3, *weight.shape[:2])])
    launch(weight_grad_worker, job._replace(taps=address(sums.arrays[0]), grads_stride=sums.stride))
    grad_weight = _mixed(TAPS_TO_POINTS.T, sums.total()[0]).transpose(2, 3, 0, 1).copy()
    grad_bias = None if bias is None else grad.sum((0, 2, 3), dtype=torch.float32)
    return [grad_x, None, torch.from_numpy(grad_weight), grad_bias]
