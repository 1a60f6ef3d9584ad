"""Choosing between the PyTorch definition and a family of fused kernels. torch.compile traces all of this."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops import verdicts
from mtsnet_arch.ops.operations import Arguments, Operation

BACKENDS = ("auto", "torch", "numba", "triton")
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Choice(NamedTuple):
    backend: str
    reason: str
    recomputes: bool = False  # the definition then keeps only its arguments for the backward pass, as kernels do


def choose_backend(requested: str, operation: Operation, tensors: Arguments) -> Choice:
    """What will run `operation` on these arguments, and why. A back end named but unable to run raises."""
    if requested not in BACKENDS:
        require_choice("backend", requested, BACKENDS)
    if requested == "torch":
        return Choice("torch", "asked for by name")
    if is_being_transformed():
        return Choice("torch", "export, tracing and torch.func need the definition")
    present = [tensor for tensor in tensors if tensor is not None]
    if present[0].numel() == 0:
        return Choice("torch", "the input is empty")
    device_type = present[0].device.type
    if requested == "triton":
        return _named_triton(operation, tensors, present)
    if requested == "auto" and device_type == verdicts.CARD_TYPE:
        return _proven_triton(operation, tensors, present)
    obstacle = _obstacle("cpu", present) or operation.kernels["numba"](tensors)
    if obstacle is None:
        return Choice("numba", "fused kernels cover float32 and 16-bit tensors on the CPU")
    if requested != "auto":
        raise InputError(f"backend {requested!r} cannot run {operation.name}: {obstacle}")
    if device_type == "cpu":
        return Choice("torch", obstacle)
    return Choice("torch", f"there are no fused kernels for {device_type}", recomputes=True)


def _named_triton(operation: Operation, tensors: Arguments, present: Sequence[Tensor]) -> Choice:
    device = present[0].device
    device_type = "cpu" if coverage.INTERPRETED and device.type == "cpu" else "cuda"
    obstacle = coverage.missing_support(device) or _obstacle(device_type, present)
    if obstacle is not None:
        raise InputError(f"backend 'triton' cannot run {operation.name}: {obstacle}")
    gap = _uncovered(operation, tensors)
    return Choice("triton", "asked for by name") if gap is None else Choice("torch", gap, recomputes=True)


def _proven_triton(operation: Operation, tensors: Any, present: Sequence[Tensor]) -> Choice:
    """A verdict vouches for the dtypes and the weights' shapes, so the usual call is spared their checks."""
    x, reason = present[0], verdicts.UNCHECKED
    if "triton" in operation.kernels:
        device, out_shape = x.device, operation.output_shape(tensors)
        is_used, reason = verdicts.look_up(operation, precision_of(x), tensors, out_shape)
        if is_used and not coverage.too_large(x.shape, out_shape) and all(one.device == device for one in present):
            return Choice("triton", reason)
    gap = beyond_triton(operation, tensors)
    if gap is None and reason == verdicts.UNCHECKED and not torch.compiler.is_compiling():
        _mention_the_check()
    return Choice("torch", gap or reason, recomputes=True)


@cache
def _mention_the_check() -> None:
    logging.getLogger("mtsnet_arch").info(
        "Some layers run in plain PyTorch, because their kernels are unchecked on this card. "
        "To check them, once, run mtsnet info --check with the same --weights and --precision."
    )


def beyond_triton(operation: Operation, tensors: Arguments) -> str | None:
    """Why no proof could let the Triton kernels take these arguments, if none could."""
    present = [tensor for tensor in tensors if tensor is not None]
    device = present[0].device
    return coverage.missing_support(device) or _obstacle(device.type, present) or _uncovered(operation, tensors)


def _uncovered(operation: Operation, tensors: Any) -> str | None:
    if "triton" not in operation.kernels:
        return "on GPUs it is left to the library"
    too_large = coverage.too_large(tensors[0].shape, operation.output_shape(tensors))
    return too_large or operation.kernels["triton"](tensors)


def _obstacle(device_type: str, tensors: Sequence[Tensor]) -> str | None:
    device = tensors[0].device
    for tensor in tensors:
        if tensor.device != device:
            return f"the fused kernels need every tensor on one {device_type} device, not on {tensor.device}"
        if tensor.dtype not in KERNEL_DTYPES:
            return f"the fused kernels do not cover {tensor.dtype}"
    if device.type != device_type:
        return f"the fused kernels need every tensor on one {device_type} device, not on {device}"
    return None


def takes_partial_windows(requested: str, x: Tensor) -> bool:
    """The CPU kernels do, which saves two copies of the image. Triton's do not, and an export must always pad."""
    could_be_triton = requested == "triton" or x.device.type == verdicts.CARD_TYPE or not x.is_cpu
    return not (could_be_triton or torch.compiler.is_compiling() or is_being_transformed())


def precision_of(x: Tensor) -> torch.dtype:
    """The dtype that products of `x` may be rounded to."""
    device = "cuda" if x.is_cuda else "cpu" if x.is_cpu else x.device.type  # the last is the slowest
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else x.dtype


def is_being_transformed() -> bool:
    if torch.compiler.is_compiling():
        from mtsnet_arch.ops import traced

        return traced.is_exporting()
    return (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
