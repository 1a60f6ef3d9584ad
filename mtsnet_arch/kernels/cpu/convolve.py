"""Laying out the 3x3 convolution's arguments for its kernels.

The library's convolution is fast in its own layout, but reordering to and from it doubles the time.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.convolve_tiles import Job, forward_worker, weight_grad_worker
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
from mtsnet_arch.kernels.cpu.pairs import packed, values_per_word
from mtsnet_arch.kernels.cpu.vectors import LANES

MOST_ROWS, MOST_COLUMNS = 8, 256
GROUP_ROWS = {1: 4, 2: 2}  # by values per word: larger groups would magnify bfloat16's rounding


class Mixing(NamedTuple):
    to_points: Floats
    from_points: Floats
    taps_to_points: Floats


@cache
def _mixing(group_rows: int) -> Mixing:
    """Toom-Cook's matrices. Points evenly spaced in angle keep them well conditioned."""
    angles = np.linspace(0, np.pi, group_rows + 2, endpoint=False)[:, None]
    inputs, outputs, taps = (
        np.sin(angles) ** np.arange(size) * np.cos(angles) ** np.arange(size)[::-1]
        for size in (group_rows + 2, group_rows, 3)
    )
    return Mixing(*(matrix.astype(np.float32, order="C") for matrix in (np.linalg.inv(inputs).T, outputs, taps)))


def _job(x: Floats, y: Floats, group_rows: int) -> Job:
    batch, channels, height, width = x.shape
    rows, columns = round_up(even_part(height, MOST_ROWS), group_rows), round_up(even_part(width, MOST_COLUMNS), LANES)
    tiles, out_channels = batch * -(-height // rows) * -(-width // columns), y.shape[1]
    strides = [spread_stride(count * (columns + 2) + 2 * LANES) for count in (rows + 2, rows // group_rows)]
    buffers = {
        "source": channels * strides[0],
        "tile": out_channels * strides[0],
        "source_points": (group_rows + 2) * channels * strides[1],
        "tile_points": (group_rows + 2) * out_channels * strides[1],
    }
    workers, tiling = count_workers(tiles), (tiles, rows, columns, group_rows, *map(address, _mixing(group_rows)[:2]))
    sizes = channels, out_channels, height, width
    return Job(workers, address(x), address(y), *sizes, *tiling, *strides, **scratch(workers, buffers))


def _convolve(x: Floats, weight: Floats, bias: Floats | None, residual: Floats | None, per_word: int) -> Tensor:
    y, group_rows = allocate(len(x), len(weight), *x.shape[2:]), GROUP_ROWS[per_word]
    by_tap = weight.transpose(2, 3, 0, 1).copy()
    taps = packed(np.einsum("pv,vhdc->phdc", _mixing(group_rows).taps_to_points, by_tap, order="C"), per_word, 3)
    addresses = {"taps": address(taps), "bias": address(bias), "residual": address(residual)}
    launch(forward_worker, _job(x, y, group_rows)._replace(per_word=per_word, **addresses))
    return torch.from_numpy(y)


def forward(precision: torch.dtype, x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias_values, residual_values = (None if tensor is None else floats(tensor) for tensor in (bias, residual))
    return _convolve(floats(x), floats(weight), bias_values, residual_values, values_per_word(precision))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, weight: Tensor, bias: Tensor | None
) -> list[Tensor | None]:
    source, grad_y = floats(x), floats(grad)
    grad_x = _convolve(grad_y, floats(weight).swapaxes(0, 1)[:, :, ::-1, ::-1], None, None, per_word=1)
    job, taps_to_points = _job(source, grad_y, GROUP_ROWS[1]), _mixing(GROUP_ROWS[1]).taps_to_points
    sums = PartialSums(job.workers, [(len(taps_to_points), 3, *weight.shape[:2])])
    launch(weight_grad_worker, job._replace(taps=address(sums.arrays[0]), grads_stride=sums.stride))
    grad_weight = np.einsum("pv,phdc->vhdc", taps_to_points, sums.total()[0]).transpose(2, 3, 0, 1).copy()
    grad_bias = None if bias is None else grad.sum((0, 2, 3), dtype=torch.float32)
    return [grad_x, None, torch.from_numpy(grad_weight), grad_bias]
