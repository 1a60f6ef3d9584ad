"""Autograd and torch.compile wiring, shared by every operation and every family of kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from mtsnet_arch.ops.operations import OPERATIONS, Arguments, Operation

# torch.library.custom_op would import the compiler at first call, which costs every command a second.
_library = torch.library.Library("mtsnet", "DEF")
_library.define("forward(str backend, str operation, ScalarType precision, Tensor?[] tensors) -> Tensor")
_library.define(
    "backward(str backend, str operation, ScalarType precision, Tensor grad, Tensor?[] tensors) -> Tensor[]"
)


def run_kernels(backend: str, operation: Operation, precision: torch.dtype, tensors: Arguments) -> Tensor:
    if torch.is_grad_enabled():
        return Fused.apply(backend, operation.name, precision, *tensors)
    return _call_forward(backend, operation.name, precision, tensors)


def _is_watched(x: Any) -> bool:
    """Whether a compiler, fake tensors or the like must see an operator. Otherwise its dispatch is time lost."""
    return torch.compiler.is_compiling() or type(x) is not Tensor or is_in_torch_dispatch_mode()


def _call_forward(backend: str, name: str, precision: torch.dtype, tensors: Arguments) -> Tensor:
    forward = torch.ops.mtsnet.forward if _is_watched(tensors[0]) else _forward
    return forward(backend, name, precision, list(tensors))


def output_dtype(operation: Operation, precision: torch.dtype, tensors: Arguments) -> torch.dtype:
    """As the definition under autocast: a residual keeps its own precision."""
    residual = None if operation.residual is None else tensors[operation.residual]
    return precision if residual is None else torch.promote_types(precision, residual.dtype)


def _kernels_dtype(backend: str, operation: Operation, precision: torch.dtype, tensors: Any) -> torch.dtype:
    if backend == "numba" and tensors[0].dtype == torch.float32:
        return torch.float32  # these kernels read and write float32, so rounding would only cost two more passes
    return output_dtype(operation, precision, tensors)


def _forward(backend: str, name: str, precision: torch.dtype, tensors: Any) -> Tensor:
    operation = OPERATIONS[name]
    with torch.cuda.device_of(tensors[0]):
        output = operation.load_kernels(backend).forward(precision, *tensors)
    dtype = _kernels_dtype(backend, operation, precision, tensors)
    return output if output.dtype == dtype else output.to(dtype)


def _grads(backend: str, name: str, precision: torch.dtype, grad: Tensor, tensors: Arguments) -> list[Any]:
    """Autograd casts them, and makes a parameter's contiguous."""
    with torch.cuda.device_of(grad):
        grads = OPERATIONS[name].load_kernels(backend).backward(precision, grad, *tensors)
    # Autograd adds to a gradient in place, but would copy a view of it.
    return [
        None if tensor is None else one if one.shape == tensor.shape else one.reshape(tensor.shape)
        for one, tensor in zip(grads, tensors, strict=True)
    ]


def _backward(backend: str, name: str, precision: torch.dtype, grad: Tensor, tensors: Arguments) -> list[Tensor]:
    """An operator's results must be as its fake ones, and may not share memory, as a kernel's small ones do."""
    pairs = zip(_grads(backend, name, precision, grad, tensors), tensors, strict=True)
    return [one.to(tensor.dtype, copy=one.ndim < 4).contiguous() for one, tensor in pairs if tensor is not None]


def _fake_forward(backend: str, name: str, precision: torch.dtype, tensors: Any) -> Tensor:
    operation = OPERATIONS[name]
    dtype = _kernels_dtype(backend, operation, precision, tensors)
    return tensors[0].new_empty(operation.output_shape(tensors), dtype=dtype)


def _fake_backward(backend: str, name: str, precision: torch.dtype, grad: Tensor, tensors: Arguments) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None]


_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("mtsnet::forward", _fake_forward, lib=_library)
torch.library.register_fake("mtsnet::backward", _fake_backward, lib=_library)


class Fused(torch.autograd.Function):
    """Keeps only an operation's inputs; its backward kernel recomputes the rest."""

    @staticmethod
    def forward(ctx: Any, backend: str, name: str, precision: torch.dtype, *tensors: Tensor | None) -> Tensor:
        ctx.call = (backend, name, precision)
        ctx.save_for_backward(*tensors)
        return _call_forward(backend, name, precision, tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, name, precision = ctx.call
        operation, tensors = OPERATIONS[name], ctx.saved_tensors
        if torch.is_grad_enabled():
            return (None, None, None, *_differentiable_grads(operation, grad, tensors))
        given = operation.without_residual(tensors)
        if _is_watched(grad) or not grad.data_ptr():  # the dispatcher gives memory to zeros that have none
            computed = iter(torch.ops.mtsnet.backward(backend, name, precision, grad, given))
            grads = [None if tensor is None else next(computed) for tensor in given]
        else:
            grads = _grads(backend, name, precision, grad, given)
        if operation.residual and tensors[operation.residual] is not None:
            grads[operation.residual] = grad
        return (None, None, None, *grads)


def _differentiable_grads(operation: Operation, grad: Tensor, tensors: Arguments) -> list[Tensor | None]:
    """Gradients through the definition, for second derivatives."""
    # Views keep the arguments apart when one of them was computed from another.
    inputs = [None if tensor is None else tensor.float().view_as(tensor) for tensor in tensors]
    wanted = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    output = operation.definition(*inputs)
    computed = iter(torch.autograd.grad(output, wanted, grad.to(output.dtype), create_graph=True))
    return [next(computed) if tensor is not None and tensor.requires_grad else None for tensor in inputs]
