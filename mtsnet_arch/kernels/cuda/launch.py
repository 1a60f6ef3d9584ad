"""What every launch shares."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from mtsnet_arch.kernels.cuda.coverage import INTERPRETED, allows_tf32
from mtsnet_arch.kernels.cuda.installation import keep_cache_local

WORKSPACE_BYTES = 2**30
FEWEST_STEPS = 8  # with fewer, a program spends more on starting and finishing than on its steps

keep_cache_local()


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **settings: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **settings)


def allocate(like: Tensor, dtype: torch.dtype, *shape: int) -> Tensor:
    """Uninitialised memory on the device of `like`."""
    return torch.empty(shape, dtype=dtype, device=like.device)


def runs_of_images(workspace_per_image: int, *batches: Tensor) -> Iterable[Sequence[Tensor]]:
    """Matching runs of images whose workspace fits the limit, or single images."""
    step = max(1, WORKSPACE_BYTES // workspace_per_image)
    return [batches] if step >= len(batches[0]) else zip(*(batch.split(step) for batch in batches), strict=True)


def add_up(totals: list[Tensor], parts: list[Tensor]) -> list[Tensor]:
    """Running sums, which start from an empty list."""
    return [total.add_(part) for total, part in zip(totals, parts, strict=True)] if totals else parts


def share_steps(steps: int, other_programs: int, programs: int, most: int = 2**30) -> tuple[int, Any]:
    """Split `steps` steps between about `programs` in all: into how many shares, and the steps of each."""
    each = min(max(ceil_div(steps, max(1, programs // other_programs)), FEWEST_STEPS), steps, most)
    # Triton 3.6's interpreter cannot loop up to a run-time bound.
    return ceil_div(steps, each), tl.constexpr(each) if INTERPRETED else each


def product_mode(precision: torch.dtype, convolution: bool) -> str:
    """How to multiply float32. Three TF32 products give float32's precision, and still run on the tensor cores."""
    return "tf32x3" if precision == torch.float32 and not allows_tf32(convolution) else "tf32"


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def block_size(size: int) -> int:
    """The smallest side of a tile that holds `size`: a power of two, and at least the 16 that products need."""
    return max(16, 1 << (size - 1).bit_length())
