"""Tile sizes and launch settings. They follow from shapes alone: no autotuning, and no wait for the device.

Every card gets the same ones, so they must fit the smallest shared memory: sm_89's 99 KiB.
A function that returns a number beside its settings gives the most programs to share the work between.
"""

from typing import Any

import torch

from mtsnet_arch.kernels.cuda.launch import block_size

Settings = dict[str, Any]


def spatial_side(precision: torch.dtype, window: int) -> int:
    return max(block_size(window), 64 if precision.itemsize == 2 else 32)


def spatial_products(precision: torch.dtype, side: int) -> tuple[int, Settings]:
    if precision.itemsize == 2:
        return 1024, {"num_warps": 4, "num_stages": 3}
    return 1024, {"num_warps": side // 8, "num_stages": 2, "maxnreg": 255}


def holds_projection(precision: torch.dtype, channels: int, units: int) -> bool:
    """Whether one program can compute every unit, and so project them."""
    return precision.itemsize == 2 and channels <= 64 and units <= 128


def inner(mode: str, precision: torch.dtype, heads: int, channels: int) -> int:
    """The staged channels of one step of the 1x1 convolution."""
    is_short = heads > 1 or mode == "tf32x3" or (channels > 64 and precision.itemsize == 4)
    return min(block_size(channels), 32 if is_short else 64)


def sides(
    precision: torch.dtype, heads: int, units: int, step: int, projects: bool, backward: bool
) -> tuple[int, Settings]:
    """`heads` and `units` are padded counts, and `step` is `inner`. With strips of 32 columns, registers spill."""
    half = precision.itemsize == 2
    if heads > 1 and not backward:
        stages = min(3, 1024 // (heads * step * precision.itemsize))  # a stage holds every head's inputs
        return 1056, {"BLOCK_UNITS": 16, "BLOCK_COLUMNS": 16, "num_warps": heads, "num_stages": stages}
    block = units if projects and not backward else min(64, units)
    return 528, {"BLOCK_UNITS": block, "BLOCK_COLUMNS": 16, "num_warps": block // 16, "num_stages": 2 + half}


def input_backward(channels: int) -> Settings:
    return {
        "BLOCK_PIXELS": min(128, 8192 // block_size(channels)),
        "BLOCK_WIDE": 32,
        "num_warps": 8,
        "num_stages": 1,  # asynchronous copies would bypass the cache that serves the overlapping taps
    }


def outer_products(precision: torch.dtype, rows: int, columns: int) -> tuple[int, Settings]:
    return 1024, {
        "BLOCK_ROWS": min(block_size(rows), 256 // precision.itemsize),
        "BLOCK_COLUMNS": min(block_size(columns), 64),
        "BLOCK_PIXELS": 128 // precision.itemsize,
        "num_warps": 8,
        "num_stages": 3,
    }
