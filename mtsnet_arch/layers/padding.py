"""Padding images to a whole number of windows."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]


def common_multiple(sizes: Iterable[Size]) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return math.lcm(*heights), math.lcm(*widths)


def padded_size(height: int, width: int, multiple: Size) -> Size:
    rows, columns = multiple
    return (height + rows - 1) // rows * rows, (width + columns - 1) // columns * columns


def pad_reflect(x: Tensor, multiple: Size) -> Tensor:
    """Mirror [..., H, W] at the bottom and right, as many times over as a small image needs."""
    for axis, target in zip((-2, -1), padded_size(x.shape[-2], x.shape[-1], multiple), strict=True):
        size = x.shape[axis]
        if not _always_equal(size, target):
            x = x.index_select(axis, _mirrored(size, target, x.device))
    return x


def pad_reflect_adjoint(x: Tensor, height: int, width: int) -> Tensor:
    """The transpose of `pad_reflect`: each mirrored pixel is added to the one it came from."""
    for axis, size in ((-2, height), (-1, width)):
        if x.shape[axis] != size:
            x = torch.zeros_like(x.narrow(axis, 0, size)).index_add(axis, _mirrored(size, x.shape[axis], x.device), x)
    return x


def _mirrored(size: int, target: int, device: torch.device) -> Tensor:
    period = torch.full((), 2 * size - 2, dtype=torch.long, device=device).clamp(min=1)
    phase = torch.arange(target, device=device) % period
    return torch.minimum(phase, period - phase)


def pad_zeros(x: Tensor, multiple: Size) -> Tensor:
    height, width = padded_size(x.shape[-2], x.shape[-1], multiple)
    if _always_equal(x.shape[-2], height) and _always_equal(x.shape[-1], width):
        return x
    return F.pad(x, (0, width - x.shape[-1], 0, height - x.shape[-2]))


def crop(x: Tensor, height: int, width: int) -> Tensor:
    if _always_equal(x.shape[-2], height) and _always_equal(x.shape[-1], width):
        return x
    return x.narrow(-2, 0, height).narrow(-1, 0, width).contiguous()


def _always_equal(first: int, second: int) -> bool:
    """An export must keep padding that its example happens not to need."""
    if torch.compiler.is_exporting():
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        return statically_known_true(first == second)
    return not torch.jit.is_tracing() and first == second
