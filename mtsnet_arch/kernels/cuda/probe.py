"""A kernel that fails only if Triton itself cannot run here, as when it has no C compiler."""

import torch
import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.launch import Launch


@triton.jit
def _set_to_one(value: tl.tensor) -> None:
    tl.store(value, 1.0)


def run_smallest_kernel(device: torch.device) -> None:
    value = torch.zeros(1, device=device)
    Launch(_set_to_one, (1,))(value)
    if value.item() != 1:
        raise RuntimeError("a kernel that stores one number stored nothing")
