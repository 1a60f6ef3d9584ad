"""Laying out the tensor sum's arguments for its kernels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.launch import count_workers, launch, table
from mtsnet_arch.kernels.cpu.memory import (
    Floats,
    PartialSums,
    address,
    allocate,
    floats,
    round_up,
    scratch,
    spread_stride,
    zeros,
)
from mtsnet_arch.kernels.cpu.pairs import packed, values_per_word
from mtsnet_arch.kernels.cpu.products import BLOCK_ROWS
from mtsnet_arch.kernels.cpu.tensor_sum_tiles import STRIP_ROWS, Job, Scale, backward_worker, forward_worker
from mtsnet_arch.kernels.cpu.vectors import LANES

SMALLEST_TILE = 32


def _tile_side(factors: Sequence[Floats], side: int, must_divide: bool) -> tuple[int, int]:
    """The tile's size along one axis, before and after the layer."""
    period = math.lcm(*(factor.shape[1] for factor in factors))
    _, window, out_window = factors[0].shape
    repeats = min(
        -(-SMALLEST_TILE // min(period, period * out_window // window)), max(1, 128 // period), side // period
    )
    while must_divide and side % (period * repeats):
        repeats -= 1
    return period * repeats, period * repeats * out_window // window


def _diagonal(matrix: Floats, factor: Floats, side: int) -> Floats:
    """A view [windows, T, size in, size out] of the diagonal blocks of [T, rows, columns]."""
    _, window, out_window = factor.shape
    next_block = window * matrix.strides[1] + out_window * matrix.strides[2]
    return np.lib.stride_tricks.as_strided(matrix, (side // window, *factor.shape), (next_block, *matrix.strides))


class _Plan:
    """Tile sizes and block-diagonal factors. It owns every array whose address the kernel gets."""

    def __init__(
        self, x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, factors: Sequence[Tensor], per_word: int
    ) -> None:
        self.x = floats(x)
        self.norm = [None if tensor is None else floats(tensor) for tensor in (norm_weight, norm_bias)]
        self.heights, self.widths, self.channels = ([floats(f) for f in factors[mode::3]] for mode in range(3))
        batch, channels, height, width = x.shape
        can_pair = channels >= BLOCK_ROWS and not any(factor.shape[1] % 2 for factor in factors)
        self.per_word = per_word if can_pair else 1
        self.tile_height, self.out_tile_height = _tile_side(self.heights, height, must_divide=True)
        self.tile_width, self.out_tile_width = _tile_side(self.widths, width, must_divide=False)
        self.pitch, self.out_pitch = round_up(self.tile_width, LANES), round_up(self.out_tile_width, LANES)
        self.tiles = batch * (height // self.tile_height) * -(-width // self.tile_width)
        self.workers = count_workers(self.tiles * -(-self.out_tile_height // STRIP_ROWS))
        self.parts = -(-self.workers // self.tiles)
        out_size = height * self.out_tile_height // self.tile_height, width * self.out_tile_width // self.tile_width
        self.out_shape = (batch, self.channels[0].shape[2], *out_size)

        self.dense_heights = [zeros(self.tile_height, self.out_tile_height, len(f)) for f in self.heights]
        self.dense_widths = [zeros(len(f), self.pitch, self.out_pitch) for f in self.widths]
        self.scales, self.matrices = [], []
        for index, (along_height, along_width) in enumerate(zip(self.heights, self.widths, strict=True)):
            dense = self.dense_heights[index], self.dense_widths[index]
            blocks = self.diagonals(index, *dense)
            blocks[0][:], blocks[1][:] = along_height, along_width
            windows = (factor.shape[side] for side in (1, 2) for factor in (along_height, along_width))
            by_depth_axis = zip((*dense, self.channels[index]), (0, 1, 1), strict=True)
            self.matrices.append([packed(matrix, self.per_word, axis) for matrix, axis in by_depth_axis])
            self.scales.append(Scale(len(along_height), *windows, *map(address, self.matrices[-1])))

    def diagonals(self, index: int, dense_height: Floats, dense_width: Floats) -> tuple[Floats, Floats]:
        return (
            _diagonal(dense_height.transpose(2, 0, 1), self.heights[index], self.tile_height),
            _diagonal(dense_width, self.widths[index], self.tile_width),
        )

    def job(self, y: Floats, backward: bool) -> Job:
        channels, out_channels = self.channels[0].shape[1:]
        terms = max(map(len, self.channels))
        row_stride, plane_stride = spread_stride(channels * self.pitch), spread_stride(STRIP_ROWS * self.out_pitch)
        buffers = {
            "source": self.tile_height * row_stride,
            "inverse_spreads": self.tile_height * self.pitch,
            "after_height": STRIP_ROWS * terms * row_stride,
            "after_width": terms * channels * plane_stride,
            "strip": out_channels * plane_stride,
            "grad_source": self.tile_height * row_stride * backward,
        }
        self.scale_table = table(self.scales)
        return Job(
            workers=self.workers,
            x=address(self.x),
            y=address(y),
            norm_weight=address(self.norm[0]),
            norm_bias=address(self.norm[1]),
            scales=self.scale_table.ctypes.data,
            num_scales=len(self.scales),
            channels=channels,
            height=self.x.shape[2],
            width=self.x.shape[3],
            out_channels=out_channels,
            out_height=y.shape[2],
            out_width=y.shape[3],
            tiles=self.tiles,
            parts=self.parts,
            tile_height=self.tile_height,
            tile_width=self.tile_width,
            out_tile_height=self.out_tile_height,
            out_tile_width=self.out_tile_width,
            pitch=self.pitch,
            out_pitch=self.out_pitch,
            row_stride=row_stride,
            plane_stride=plane_stride,
            per_word=self.per_word,
            **scratch(self.workers, buffers),
        )


def forward(
    precision: torch.dtype, x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, *factors: Tensor
) -> Tensor:
    plan = _Plan(x, norm_weight, norm_bias, factors, values_per_word(precision))
    y = allocate(*plan.out_shape)
    launch(forward_worker, plan.job(y, backward=False))
    return torch.from_numpy(y)


def backward(
    precision: torch.dtype,
    grad: Tensor,
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    *factors: Tensor,
) -> list[Tensor | None]:
    plan = _Plan(x, norm_weight, norm_bias, factors, per_word=1)
    grad_y, grad_x = floats(grad), allocate(plan.parts, *x.shape)
    sums = PartialSums(
        plan.workers, [(2, x.shape[1], LANES), *(matrix.shape for three in plan.matrices for matrix in three)]
    )
    transposed = [allocate(*matrix.mT.shape) for matrix in plan.dense_widths]
    for index, matrix in enumerate(transposed):
        matrix[:] = plan.dense_widths[index].mT
        height, width, channels = map(address, sums.arrays[1 + 3 * index : 4 + 3 * index])
        plan.scales[index] = plan.scales[index]._replace(
            along_width_transposed=address(matrix), grad_height=height, grad_width=width, grad_channels=channels
        )
    outputs = {"grad_x": address(grad_x), "grad_norm": address(sums.arrays[0]), "grads_stride": sums.stride}
    launch(backward_worker, plan.job(grad_y, backward=True)._replace(batch_stride=x.numel(), **outputs))

    norm, *dense = sums.total()
    grads = [
        grad_x.sum(0) if plan.parts > 1 else grad_x[0],
        *(None if norm_weight is None else lanes.sum(1) for lanes in norm),
    ]
    for index in range(len(plan.scales)):
        grads += [blocks.sum(0) for blocks in plan.diagonals(index, *dense[3 * index : 3 * index + 2])]
        grads.append(dense[3 * index + 2].copy())
    return [None if array is None else torch.from_numpy(array) for array in grads]
