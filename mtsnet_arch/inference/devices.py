"""Choosing where a network runs, and how precisely."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from mtsnet_arch.errors import InputError, require_choice

PRECISIONS = ("float32", "bfloat16", "float16")


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or the accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device; try cpu, cuda, cuda:1 or mps") from error
    is_present = (
        accelerator and device.type == accelerator.type and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not is_present:
        raise InputError(f"this machine has no device {name!r} that torch can use")
    return device


def in_precision(name: str, device: torch.device) -> AbstractContextManager[Any]:
    """Autocast, which keeps the image and the residual stream in float32."""
    require_choice("precision", name, PRECISIONS)
    if name == "float32":
        return nullcontext()
    if device.type == "cpu":
        from mtsnet_arch.kernels.cpu.vectors import HAS_BFLOAT16

        if name == "float16":
            raise InputError("float16 is not supported on the CPU; use float32 or bfloat16")
        if not HAS_BFLOAT16:
            raise InputError("bfloat16 is not supported on this CPU, which lacks AVX512-BF16; use float32")
    if name == "bfloat16" and device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(f"bfloat16 is not supported on {torch.cuda.get_device_name(device)}; use float16 or float32")
    return torch.autocast(device.type, getattr(torch, name))
