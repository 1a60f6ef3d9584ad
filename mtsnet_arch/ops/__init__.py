"""The operations: their shape checks, and the call to a back end. `definitions` gives the arguments."""

from torch import Tensor

from mtsnet_arch.errors import InputError
from mtsnet_arch.ops.backends import takes_partial_windows
from mtsnet_arch.ops.dispatch import run
from mtsnet_arch.ops.operations import CONVOLVE, GATED_FEED_FORWARD, MULTI_HEAD_GATE, TENSOR_SUM


def tensor_sum(
    x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, *factors: Tensor, backend: str = "auto"
) -> Tensor:
    if not factors or len(factors) % 3:
        raise InputError(f"factors must come three to a scale, got {len(factors)}")
    _, channels, out_channels = factors[2].shape
    check_image(x, channels)
    if norm_weight is not None or norm_bias is not None:
        _check_shape("norm_weight", norm_weight, channels)
        _check_shape("norm_bias", norm_bias, channels)
    shapes, size = [factor.shape for factor in factors], x.shape[2:]
    for first in range(0, len(shapes), 3):
        terms = shapes[first][0]
        if shapes[first + 2] != (terms, channels, out_channels):
            _check_shape("a channel factor", factors[first + 2], terms, channels, out_channels)
        for axis in (0, 1):
            shape = shapes[first + axis]
            if len(shape) != 3 or shape[0] != terms:
                _check_shape("a spatial factor", factors[first + axis], terms, shape[-2], shape[-1])
            if size[axis] % shape[1] and not takes_partial_windows(backend, x):
                raise InputError(f"a side of {size[axis]} is not a whole number of windows of {shape[1]}")
            if shape[2] * shapes[axis][1] != shape[1] * shapes[axis][2]:
                raise InputError("every scale must resize its window by the same factor")
    return run(backend, TENSOR_SUM, x, norm_weight, norm_bias, *factors)


def multi_head_gate(
    x: Tensor, residual: Tensor | None, expand: Tensor, bias: Tensor, depthwise: Tensor, *, backend: str = "auto"
) -> Tensor:
    check_image(x)
    rows, group_width = _check_sides(expand, bias, depthwise)
    channels = x.shape[1]
    if channels % group_width or rows % (2 * channels) or rows % (channels // group_width):
        raise InputError(f"expand of shape {[rows, group_width]} does not suit {channels} channels")
    if residual is not None:
        _check_shape("residual", residual, *x.shape)
    return run(backend, MULTI_HEAD_GATE, x, residual, expand, bias, depthwise)


def gated_feed_forward(
    x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor, project: Tensor, *, backend: str = "auto"
) -> Tensor:
    channels, hidden = project.shape
    check_image(x, channels)
    _check_shape("expand", expand, 2 * hidden, channels)
    _check_sides(expand, bias, depthwise)
    return run(backend, GATED_FEED_FORWARD, x, expand, bias, depthwise, project)


def convolve(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None, *, backend: str = "auto"
) -> Tensor:
    out_channels, channels = weight.shape[:2]
    check_image(x, channels)
    _check_shape("weight", weight, out_channels, channels, 3, 3)
    if bias is not None:
        _check_shape("bias", bias, out_channels)
    if residual is not None:
        _check_shape("residual", residual, x.shape[0], out_channels, *x.shape[2:])
    return run(backend, CONVOLVE, x, residual, weight, bias)


def check_image(x: Tensor, channels: int | None = None) -> None:
    if x.ndim != 4 or (channels is not None and x.shape[1] != channels):
        raise InputError(f"expected a tensor of shape [B, {channels or 'C'}, H, W], got {list(x.shape)}")
    if not x.is_floating_point():
        raise InputError(f"expected a floating-point tensor, got {x.dtype}")


def _check_sides(expand: Tensor, bias: Tensor, depthwise: Tensor) -> tuple[int, int]:
    rows, group_width = expand.shape
    _check_shape("bias", bias, rows)
    _check_shape("depthwise", depthwise, rows, 3, 3)
    return rows, group_width


def _check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is None or tensor.shape != shape:
        raise InputError(f"{name} must have shape {list(shape)}, got {None if tensor is None else list(tensor.shape)}")
