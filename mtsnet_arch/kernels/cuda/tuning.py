"""Tile sizes and launch settings. They follow from shapes alone: no autotuning, and no wait for the device.

They were chosen from the compiler's reports of registers, spills and shared memory, which `scripts/compile_triton.py`
prints, and not from timings. Every card gets the same ones, so they must fit the smallest shared memory: sm_89's
99 KiB. `num_warps` is a program's threads in 32s, and `num_stages` how many steps' loads it keeps in shared memory.
A function that returns a number beside its settings gives the most programs to share the work between.
"""

from typing import Any

import torch

from mtsnet_arch.kernels.cuda.launch import block_size

type Settings = dict[str, Any]

MULTIPROCESSORS = 132  # of an H100. A launch aims at a few programs for each, so that none idles for long at the end
SUMMING_PROGRAMS = 1024  # about eight for each; every program more is one more partial sum to write and add up
PRODUCT_SIDE = 16  # the least that `tl.dot` takes, and the rows of a tile that one warp multiplies
MOST_REGISTERS = 255  # that a thread can have
NORM_TILE = 4096  # values that a program of the norm holds: 32 for each thread of its four warps


def spatial_side(precision: torch.dtype, window: int) -> int:
    """A tile holds whole windows. Float32 values are twice as wide, so its tiles start at half the side."""
    return max(block_size(window), 64 if precision.itemsize == 2 else 32)


def spatial_products(precision: torch.dtype, side: int) -> tuple[int, Settings]:
    """The backward pass holds two factors and their two gradients, which in float32 takes every register."""
    if precision.itemsize == 2:
        return SUMMING_PROGRAMS, {"num_warps": 4, "num_stages": 3}
    return SUMMING_PROGRAMS, {"num_warps": side // 8, "num_stages": 2, "maxnreg": MOST_REGISTERS}


def holds_projection(precision: torch.dtype, channels: int, units: int) -> bool:
    """Whether one program can compute every unit, and so project them. 128 units take eight warps."""
    return precision.itemsize == 2 and channels <= 64 and units <= 128


def inner(mode: str, precision: torch.dtype, heads: int, channels: int) -> int:
    """The staged channels of one step of the 1x1 convolution.

    A step is halved where its inputs take more room: one for each head, a split into TF32 parts, or wide float32.
    """
    is_short = heads > 1 or mode == "tf32x3" or (channels > 64 and precision.itemsize == 4)
    return min(block_size(channels), 32 if is_short else 64)


def sides(
    precision: torch.dtype, heads: int, units: int, step: int, projects: bool, backward: bool
) -> tuple[int, Settings]:
    """`heads` and `units` are padded counts, and `step` is `inner`. With strips of 32 columns, registers spill.

    Each warp takes 16 units. The gate's forward pass must sum over heads, so there each warp takes one head.
    """
    if heads > 1 and not backward:
        # A stage holds every head's inputs at three shifts of 16 columns, so this allows 48 KiB for all stages.
        stages = min(3, 1024 // (heads * step * precision.itemsize))
        programs, block, warps = 8 * MULTIPROCESSORS, PRODUCT_SIDE, heads
    else:
        block = units if projects and not backward else min(64, units)
        programs, warps, stages = 4 * MULTIPROCESSORS, block // PRODUCT_SIDE, 3 if precision.itemsize == 2 else 2
    return programs, {"BLOCK_UNITS": block, "BLOCK_COLUMNS": PRODUCT_SIDE, "num_warps": warps, "num_stages": stages}


def input_backward(channels: int) -> Settings:
    return {
        "BLOCK_PIXELS": min(128, 8192 // block_size(channels)),  # 32 sums for each thread, at most
        "BLOCK_WIDE": 32,  # every group's count of wide channels is a multiple of it
        "num_warps": 8,
        "num_stages": 1,  # asynchronous copies would bypass the cache that serves the overlapping taps
    }


def outer_products(precision: torch.dtype, rows: int, columns: int) -> tuple[int, Settings]:
    """Rows and pixels are set in bytes, so that float32 needs no more shared memory than 16 bits do."""
    return SUMMING_PROGRAMS, {
        "BLOCK_ROWS": min(block_size(rows), 256 // precision.itemsize),
        "BLOCK_COLUMNS": min(block_size(columns), 64),
        "BLOCK_PIXELS": 128 // precision.itemsize,  # one cache line of a plane
        "num_warps": 8,
        "num_stages": 3,
    }
