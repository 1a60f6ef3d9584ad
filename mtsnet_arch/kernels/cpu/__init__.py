"""Numba kernels. Each works one cache-sized tile at a time, in float32, so no wide tensor reaches memory."""
