"""The gradient of a matrix that was applied at every pixel: outer products, summed in a fixed order."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from mtsnet_arch.kernels.cuda import tuning
from mtsnet_arch.kernels.cuda.launch import Launch, allocate, ceil_div, share_steps
from mtsnet_arch.kernels.cuda.tiles import below, locate, neighbour, product


class Operand(NamedTuple):
    """How a tensor is read as [B, groups, pixels, channels]."""

    channels: int
    strides: tuple[int, int, int, int]


def channels_last(groups: int, pixels: int, channels: int) -> Operand:
    return Operand(channels, (groups * pixels * channels, pixels * channels, channels, 1))


def in_planes(pixels: int, channels: int) -> Operand:
    return Operand(channels, (channels * pixels, channels * pixels, 1, pixels))


class OuterProducts:
    """Tensors of M and of N channels give float32 [groups, M, taps * N]. `size` is batch, groups, height and width.

    Products have the precision of the left one. With nine taps, the right one is read around each pixel.
    """

    def __init__(
        self, precision: torch.dtype, mode: str, size: Sequence[int], left: Operand, right: Operand, taps: int = 1
    ) -> None:
        batch, groups, height, width = size
        rows, columns = left.channels, taps * right.channels
        programs, settings = tuning.outer_products(precision, rows, columns)
        blocks = ceil_div(rows, settings["BLOCK_ROWS"]) * ceil_div(columns, settings["BLOCK_COLUMNS"])
        tiles = batch * ceil_div(height * width, settings["BLOCK_PIXELS"])
        shares, steps = share_steps(tiles, blocks * groups, programs)
        self.partial_shape = shares, groups, rows, columns
        self.launch = Launch(
            _sum_outer_products,
            (blocks, groups, shares),  # programs that read the same pixels run together, and share the cache
            *(left.strides, right.strides, batch, height, width, steps),
            ROWS=rows,
            CHANNELS=right.channels,
            TAPS=taps,
            MODE=mode,
            **settings,
        )

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        partial = allocate(left, torch.float32, self.partial_shape)
        self.launch(left, right, partial)
        return partial.sum(0)


@triton.jit(do_not_specialize=["batch", "steps"])
def _sum_outer_products(
    left: tl.tensor, right: tl.tensor, partial: tl.tensor, left_strides: tl.tuple, right_strides: tl.tuple,
    batch: tl.tensor, height: tl.tensor, width: tl.tensor, steps: tl.tensor,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, TAPS: tl.constexpr, MODE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    COLUMNS: tl.constexpr = TAPS * CHANNELS
    ROW_BLOCKS: tl.constexpr = (ROWS + BLOCK_ROWS - 1) // BLOCK_ROWS
    row = tl.program_id(0) % ROW_BLOCKS * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.program_id(0) // ROW_BLOCKS * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    group, share = tl.program_id(1).to(tl.int64), tl.program_id(2)
    left += group * left_strides[1] + row.to(tl.int64)[:, None] * left_strides[3]
    right += group * right_strides[1] + (column % CHANNELS).to(tl.int64)[None, :] * right_strides[3]
    total = tl.full((BLOCK_ROWS, BLOCK_COLUMNS), 0.0, tl.float32)
    for step in range(steps):
        image, pixel = locate(share * steps + step, height * width, BLOCK_PIXELS)
        present = below(pixel, height * width, image < batch)
        source, mask = pixel.to(tl.int64)[:, None], present[:, None] & (column < COLUMNS)[None, :]
        if TAPS > 1:
            source, inside = neighbour(pixel[:, None], (column // CHANNELS)[None, :], height, width)
            mask &= inside
        offsets = image * left_strides[0] + pixel.to(tl.int64)[None, :] * left_strides[2]
        lefts = tl.load(left + offsets, (row < ROWS)[:, None] & present[None, :], 0.0)
        rights = tl.load(right + (image * right_strides[0] + source * right_strides[2]), mask, 0.0)
        total = product(lefts, rights, total, lefts.dtype, MODE)
    partial += ((share * tl.num_programs(1) + group) * ROWS + row[:, None]) * COLUMNS + column[None, :]
    tl.store(partial, total, (row < ROWS)[:, None] & (column < COLUMNS)[None, :])
