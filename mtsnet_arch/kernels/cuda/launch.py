"""What every launch shares. Settings follow from shapes alone: no autotuning, and no wait for the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from mtsnet_arch.kernels.cuda.coverage import INTERPRETED

WORKSPACE_BYTES = 2**28
SUMMING_PROGRAMS = 1024  # several for each multiprocessor, yet few enough that their partial sums stay small
FEWEST_STEPS = 8  # with fewer, writing a partial sum costs more than computing it


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **settings: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **settings)


def allocate(like: Tensor, dtype: torch.dtype, *shape: int) -> Tensor:
    """Uninitialised memory on the device of `like`."""
    return torch.empty(shape, dtype=dtype, device=like.device)


def sum_over_images(
    function: Callable[..., list[Tensor]], workspace_per_image: int, batches: Sequence[Tensor], *others: Tensor
) -> list[Tensor]:
    """Sum the results of `function` over runs of images whose workspace fits the limit, or over single images."""
    step = max(1, WORKSPACE_BYTES // workspace_per_image)
    totals = function(*(batch[:step] for batch in batches), *others)
    for first in range(step, len(batches[0]), step):
        parts = function(*(batch[first : first + step] for batch in batches), *others)
        for total, part in zip(totals, parts, strict=True):
            total.add_(part)
    return totals


def share_steps(steps: int, other_programs: int) -> tuple[int, Any]:
    """Split a sum of `steps` steps between programs: how many of them, and the steps of each."""
    each = min(max(ceil_div(steps * other_programs, SUMMING_PROGRAMS), FEWEST_STEPS), steps)
    # Triton 3.6's interpreter cannot loop up to a run-time bound.
    return ceil_div(steps, each), tl.constexpr(each) if INTERPRETED else each


def product_mode(precision: torch.dtype, convolution: bool) -> str:
    """How to multiply float32: as the definition would, and torch has one TF32 setting for each kind of product."""
    backends: Any = torch.backends
    library = backends.cudnn.conv if convolution else backends.cuda.matmul
    return "tf32" if precision == torch.float32 and library.fp32_precision == "tf32" else "ieee"


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def block_size(size: int) -> int:
    """The smallest side of a tile that holds `size`: a power of two, and at least the 16 that products need."""
    return max(16, 1 << (size - 1).bit_length())
