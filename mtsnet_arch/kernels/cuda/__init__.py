"""Fused Triton kernels for NVIDIA GPUs. Of these modules, `coverage` and `installation` load without Triton."""
