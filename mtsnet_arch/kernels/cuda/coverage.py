"""Where the Triton kernels can run, and on which shapes. torch.compile traces these checks."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch

HAS_TRITON = find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

MAX_CHANNELS = 256  # a norm holds all of a pixel's channels in registers
MAX_HEADS = 8  # the gate gives each head a warp
MAX_WINDOW = 64  # the backward pass holds a window and its factors on the chip
MAX_PIXELS = 2**30  # offsets have 64 bits, but a pixel's number within its image has 32


def missing_support(device: torch.device) -> str | None:
    """Why this installation cannot run the kernels on `device`, if it cannot."""
    if not HAS_TRITON:
        return "Triton is not installed"
    if INTERPRETED:
        return None
    if torch.version.hip is not None:
        return "the Triton kernels are written for NVIDIA GPUs, not AMD's"
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        return "the Triton kernels need compute capability 8.0 or newer"
    return None


def allows_tf32(convolution: bool) -> bool:
    """torch has one setting for convolutions, and one for matrix products."""
    backends: Any = torch.backends
    return (backends.cudnn.conv if convolution else backends.cuda.matmul).fp32_precision == "tf32"


def too_large(shape: Sequence[int], out_shape: Sequence[int]) -> str | None:
    if shape[1] > MAX_CHANNELS:
        return f"the Triton kernels cover up to {MAX_CHANNELS} channels"
    if shape[2] * shape[3] > MAX_PIXELS or out_shape[2] * out_shape[3] > MAX_PIXELS:
        return f"the Triton kernels cover up to {MAX_PIXELS} pixels in one image"
    return None


def too_wide_windows(tensors: Any) -> str | None:
    for factor in (*tensors[3::3], *tensors[4::3]):
        _, size, out_size = factor.shape
        if size > MAX_WINDOW or out_size > MAX_WINDOW:
            return f"the Triton kernels cover windows of up to {MAX_WINDOW}"
    return None


def too_many_heads(tensors: Any) -> str | None:
    if tensors[2].shape[0] > 2 * MAX_HEADS * tensors[0].shape[1]:
        return f"the Triton kernels cover up to {MAX_HEADS} heads"
    return None
