"""Autograd and torch.compile wiring, shared by every operation and every family of kernels."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.ops import definitions
from mtsnet_arch.ops.backends import KERNEL_PACKAGES

Arguments = Sequence[Tensor | None]

# torch.library.custom_op would import the compiler at first call, which costs every command a second.
_library = torch.library.Library("mtsnet", "DEF")
_library.define("forward(str backend, str operation, ScalarType precision, Tensor?[] tensors) -> Tensor")
_library.define(
    "backward(str backend, str operation, ScalarType precision, Tensor grad, Tensor?[] tensors) -> Tensor[]"
)


def _kernel(backend: str, operation: str) -> ModuleType:
    return import_module(f"{KERNEL_PACKAGES[backend]}.{operation}")


def _residual(operation: str, tensors: Arguments) -> Tensor | None:
    return tensors[1] if operation in ("multi_head_gate", "convolve") else None


def _output_dtype(backend: str, operation: str, precision: torch.dtype, tensors: Any) -> torch.dtype:
    """As the definition under autocast: a residual keeps its own precision."""
    if backend == "numba" and tensors[0].dtype == torch.float32:
        return torch.float32  # these kernels read and write float32, so rounding would only cost two more passes
    residual = tensors[0] if operation == "gated_feed_forward" else _residual(operation, tensors)
    return precision if residual is None else torch.promote_types(precision, residual.dtype)


def _forward(backend: str, operation: str, precision: torch.dtype, tensors: Arguments) -> Tensor:
    output = _kernel(backend, operation).forward(precision, *tensors)
    return output.to(_output_dtype(backend, operation, precision, tensors))


def _backward(backend: str, operation: str, precision: torch.dtype, grad: Tensor, tensors: Arguments) -> list[Tensor]:
    grads = _kernel(backend, operation).backward(precision, grad, *tensors)
    return [_like(one, tensor) for one, tensor in zip(grads, tensors, strict=True) if tensor is not None]


def _like(grad: Tensor, tensor: Tensor) -> Tensor:
    if grad.dtype == tensor.dtype and grad.shape == tensor.shape and grad.is_contiguous():
        return grad  # autograd adds to this in place, but would copy a view of it
    return grad.to(tensor.dtype).reshape(tensor.shape).contiguous()


def _fake_forward(backend: str, operation: str, precision: torch.dtype, tensors: Any) -> Tensor:
    x = tensors[0]
    batch, channels, height, width = x.shape
    if operation == "tensor_sum":
        along_height, along_width, along_channels = tensors[3:6]
        channels = along_channels.shape[2]
        height = height // along_height.shape[1] * along_height.shape[2]
        width = width // along_width.shape[1] * along_width.shape[2]
    elif operation == "convolve":
        channels = tensors[2].shape[0]
    return x.new_empty((batch, channels, height, width), dtype=_output_dtype(backend, operation, precision, tensors))


def _fake_backward(
    backend: str, operation: str, precision: torch.dtype, grad: Tensor, tensors: Arguments
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None]


_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("mtsnet::forward", _fake_forward, lib=_library)
torch.library.register_fake("mtsnet::backward", _fake_backward, lib=_library)


class Fused(torch.autograd.Function):
    """Keeps only an operation's inputs; its backward kernel recomputes the rest."""

    @staticmethod
    def forward(ctx: Any, backend: str, operation: str, precision: torch.dtype, *tensors: Tensor | None) -> Tensor:
        ctx.call = (backend, operation, precision)
        ctx.save_for_backward(*tensors)
        return torch.ops.mtsnet.forward(backend, operation, precision, list(tensors))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, operation, precision = ctx.call
        tensors = list(ctx.saved_tensors)
        if torch.is_grad_enabled():
            return (None, None, None, *_differentiable_grads(operation, grad, tensors))
        has_residual = _residual(operation, tensors) is not None
        if has_residual:
            tensors[1] = None  # its gradient is `grad` itself, which needs no kernel
        computed = iter(torch.ops.mtsnet.backward(backend, operation, precision, grad, tensors))
        grads = [None if tensor is None else next(computed) for tensor in tensors]
        if has_residual:
            grads[1] = grad
        return (None, None, None, *grads)


def _differentiable_grads(operation: str, grad: Tensor, tensors: Arguments) -> list[Tensor | None]:
    """Gradients through the definition, for second derivatives."""
    # Views keep the arguments apart when one of them was computed from another.
    inputs = [None if tensor is None else tensor.float().view_as(tensor) for tensor in tensors]
    wanted = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    output = getattr(definitions, operation)(*inputs)
    computed = iter(torch.autograd.grad(output, wanted, grad.to(output.dtype), create_graph=True))
    return [next(computed) if tensor is not None and tensor.requires_grad else None for tensor in inputs]
