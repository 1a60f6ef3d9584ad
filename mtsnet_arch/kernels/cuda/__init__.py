"""Fused Triton kernels for NVIDIA GPUs. Of these modules, only `coverage` loads without Triton."""
