"""Choosing between the PyTorch definition and a family of fused kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.kernels.cuda import coverage

BACKENDS = ("auto", "torch", "numba", "triton")
KERNEL_PACKAGES = {"numba": "mtsnet_arch.kernels.cpu", "triton": "mtsnet_arch.kernels.cuda"}
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Choice(NamedTuple):
    backend: str
    reason: str


def choose_backend(requested: str, operation: str, tensors: Sequence[Tensor | None]) -> Choice:
    """What will run `operation` on these arguments, and why. A back end named but unable to run raises."""
    require_choice("backend", requested, BACKENDS)
    present = [tensor for tensor in tensors if tensor is not None]
    if requested == "torch":
        return Choice("torch", "asked for by name")
    if is_being_transformed():
        return Choice("torch", "export, tracing and torch.func need the definition")
    if present[0].numel() == 0:
        return Choice("torch", "the input is empty")
    if requested == "triton":
        return _choose_triton(operation, tensors, present)
    if requested == "auto" and present[0].device.type == "cuda":
        unproven = "the Triton kernels have not been proven on a GPU yet, so they run only when asked for by name"
        return Choice("torch", coverage.missing_support(present[0].device) or unproven)
    obstacle = _obstacle("cpu", present)
    if obstacle is None:
        return Choice("numba", "fused kernels cover float32 and 16-bit tensors on the CPU")
    if requested != "auto":
        raise InputError(f"backend {requested!r} cannot run {operation}: {obstacle}")
    return Choice("torch", obstacle)


def _choose_triton(operation: str, tensors: Sequence[Tensor | None], present: Sequence[Tensor]) -> Choice:
    device = present[0].device
    device_type = "cpu" if coverage.INTERPRETED and device.type == "cpu" else "cuda"
    obstacle = coverage.missing_support(device) or _obstacle(device_type, present)
    if obstacle is not None:
        raise InputError(f"backend 'triton' cannot run {operation}: {obstacle}")
    gap = coverage.uncovered(operation, tensors)
    return Choice("triton", "asked for by name") if gap is None else Choice("torch", gap)


def _obstacle(device_type: str, tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        if tensor.device.type != device_type or tensor.device != tensors[0].device:
            return f"the fused kernels need every tensor on one {device_type} device, not on {tensor.device}"
        if tensor.dtype not in KERNEL_DTYPES:
            return f"the fused kernels do not cover {tensor.dtype}"
    return None


def is_being_transformed() -> bool:
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
