"""Where the Triton kernels can run, and on which shapes. torch.compile traces these checks."""

import os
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


def uncovered(operation: str, tensors: Any) -> str | None:
    """Why these arguments are left to the definition, if they are."""
    if operation == "convolve":
        return "on GPUs the 3x3 convolution is left to the library"
    _, channels, height, width = tensors[0].shape
    pixels = height * width
    if channels > MAX_CHANNELS:
        return f"the Triton kernels cover up to {MAX_CHANNELS} channels"
    if operation == "tensor_sum":
        for first in range(3, len(tensors), 3):
            for factor in tensors[first : first + 2]:
                if factor.shape[1] > MAX_WINDOW or factor.shape[2] > MAX_WINDOW:
                    return f"the Triton kernels cover windows of up to {MAX_WINDOW}"
        down, across = tensors[3].shape, tensors[4].shape
        pixels = max(pixels, height // down[1] * down[2] * (width // across[1] * across[2]))
    if operation == "multi_head_gate" and tensors[2].shape[0] > 2 * MAX_HEADS * channels:
        return f"the Triton kernels cover up to {MAX_HEADS} heads"
    if pixels > MAX_PIXELS:
        return f"the Triton kernels cover up to {MAX_PIXELS} pixels in one image"
    return None
