"""What every launch shares.

A training step has hundreds of launches, so all that follows from shapes is worked out once, in an object that `plan`
keeps. A call then only allocates and launches. The tensors' device must be the current one.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

from mtsnet_arch.kernels.cuda.coverage import INTERPRETED, allows_tf32
from mtsnet_arch.kernels.cuda.installation import keep_cache_local

WORKSPACE_BYTES = 2**30  # a larger batch or image runs in pieces
FEWEST_STEPS = 8  # with fewer, a program spends more on starting and finishing than on its steps

keep_cache_local()


@lru_cache(maxsize=1024)
def plan(kind: Callable[..., Any], *shapes: Any) -> Any:
    return kind(*shapes)


class Launch:
    """A kernel with its grid and all its arguments but the tensors, which come first."""

    def __init__(self, kernel: Any, grid: tuple[int, ...], *numbers: Any, **settings: Any) -> None:
        self.kernel, self.grid = kernel, (*grid, 1, 1)[:3]
        constants = [settings.pop(name) for name in kernel.arg_names if name in settings]
        self.rest, self.options = (*numbers, *constants), settings | {"enable_fp_fusion": True}
        self.compiled: dict[tuple[Any, ...], Callable[[Sequence[Any]], None]] = {}

    def __call__(self, *tensors: Any) -> None:
        """Triton would work out from every argument which compiled kernel to run. Here only the tensors can change."""
        key = _specialisation(tensors)
        if (compiled := self.compiled.get(key)) is not None:
            compiled(tensors)
        elif (kernel := self.kernel[self.grid](*tensors, *self.rest, **self.options)) is not None:  # not interpreted
            self.compiled[key] = self._bind(kernel)

    def _bind(self, kernel: Any) -> Callable[[Sequence[Any]], None]:
        """The call that Triton itself ends with, as Inductor makes it too. The Nones are a profiler's hooks."""
        device, find_stream = driver.active.get_current_device(), driver.active.get_current_stream
        run, handles = partial(kernel.run, *self.grid), (kernel.function, kernel.packed_metadata, None, None, None)
        rest = self.rest
        return lambda tensors: run(find_stream(device), *handles, *tensors, *rest)


def _specialisation(tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Triton compiles for each device, each pointer's dtype, and whether the pointer is a multiple of 16."""
    key: list[Any] = [tensors[0].get_device()]
    for one in tensors:
        if one is None:
            key.append(None)
        elif type(one) is tuple:
            key += _specialisation(one)
        else:
            key += one.dtype, one.data_ptr() & 15
    return tuple(key)


def allocate(like: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    """Uninitialised memory on the device of `like`."""
    return torch.empty(size=shape, dtype=dtype, device=like.device)


def runs_of_images(workspace_per_image: int, *batches: Tensor) -> Iterable[Sequence[Tensor]]:
    """Matching runs of images whose workspace fits the limit, or single images."""
    step = max(1, WORKSPACE_BYTES // workspace_per_image)
    return [batches] if step >= batches[0].shape[0] else zip(*(batch.split(step) for batch in batches), strict=True)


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
