"""Compiling the forward kernels in a second process, while the first is still importing torch.

The two meet only in Numba's cache. Whatever is not there yet when the first needs it, it compiles itself.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress

from mtsnet_arch.kernels.cpu.caching import seems_cached


def give_head_start() -> None:
    """Call it before torch is imported. It does nothing once the kernels are cached, or on a single core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores == 1 or "torch" in sys.modules or seems_cached("convolve_tiles.forward_worker"):
        return
    with suppress(OSError):
        quiet = subprocess.DEVNULL
        process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(process.wait)
        atexit.register(process.kill)


def compile_forward_kernels() -> None:
    """The tensor sum's is left out, because a network starts with it, and so the first process compiles that."""
    from mtsnet_arch.kernels.cpu import convolve_tiles, gating_forward
    from mtsnet_arch.kernels.cpu.compiling import compiled

    compiled(gating_forward.forward_worker)
    compiled(convolve_tiles.forward_worker)


if __name__ == "__main__":
    compile_forward_kernels()
