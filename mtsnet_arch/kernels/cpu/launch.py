"""Memory and threads for the kernels."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray
from torch import Tensor

from mtsnet_arch.kernels.cpu.compiling import compiled, fingerprinted, inline
from mtsnet_arch.kernels.cpu.vectors import instruction

Floats = NDArray[np.float32]
LINE = 16  # floats in a cache line

_thread_state = threading.local()
_pool_lock = threading.Lock()  # Numba's fallback pool aborts when two threads enter it
_importing_process = os.getpid()


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def spread_stride(size: int) -> int:
    """An odd number of cache lines, so that rows this far apart use different cache sets."""
    return round_up(size, 2 * LINE) + LINE


def floats(tensor: Tensor) -> Floats:
    return tensor.detach().to(torch.float32).contiguous().numpy(force=True)


def address(array: Floats | None) -> int:
    return 0 if array is None else array.__array_interface__["data"][0] // 4


def allocate(*shape: int) -> Floats:
    """Uninitialised and line-aligned. NumPy asks for huge pages where torch does not, which saves most page faults."""
    size = math.prod(shape)
    memory = np.empty(size + LINE, np.float32)
    skip = -address(memory) % LINE
    return memory[skip : skip + size].reshape(shape)


def zeros(*shape: int) -> Floats:
    array = allocate(*shape)
    array.fill(0)
    return array


def scratch(workers: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Job fields for named buffers: worker 0's address of each, and `scratch_stride` to the next worker's."""
    offsets, stride = {}, 0
    for name, size in sizes.items():
        offsets[name] = stride
        stride += spread_stride(size)
    base = address(arena(workers * stride))
    return {name: base + offset for name, offset in offsets.items()} | {"scratch_stride": stride}


def arena(size: int) -> Floats:
    """This thread's working memory, kept between calls because fresh pages cost more than a small kernel."""
    if getattr(_thread_state, "arena", np.empty(0)).size < size:
        _thread_state.arena = allocate(size)
    return _thread_state.arena


def count_workers(tasks: int) -> int:
    # An OpenMP pool does not survive a fork.
    threads = torch.get_num_threads() if os.getpid() == _importing_process else 1
    return max(1, min(threads, tasks))


@inline
def share(tasks: int, worker: int, workers: int) -> tuple[int, int]:
    """A fixed run of tasks for each worker, so that gradients are summed in a fixed order."""
    return tasks * worker // workers, tasks * (worker + 1) // workers


def table(records: Sequence[Any]) -> NDArray[np.intp]:
    return np.array(records, np.intp)


def launch(kernel: Callable[[int, int], None], job: Any) -> None:
    """Run `kernel(address of the job, worker)` for each of `job.workers`."""
    record = table(job)
    if job.workers == 1:
        compiled(kernel).ctypes(record.ctypes.data, 0)
        return
    with _pool_lock:
        entry, fan_out, threads = compiled(kernel).address, _fan_out(), torch.get_num_threads()
        # All of torch's threads, even for fewer workers: OpenMP rebuilds its team when the size changes.
        previous = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        try:
            fan_out(entry, record.ctypes.data, job.workers)
        finally:
            numba.set_num_threads(previous)


@instruction(types.none(types.intp, types.intp, types.intp))
def _call(builder: Any, entry: Any, job: Any, worker: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * 2)
    builder.call(builder.inttoptr(entry, signature.as_pointer()), [job, worker])


def _run_workers(entry: int, job: int, workers: int) -> None:
    for worker in numba.prange(workers):  # type: ignore[attr-defined]
        _call(entry, job, np.intp(worker))


@cache
def _fan_out() -> Any:
    threads = torch.get_num_threads()
    run = numba.njit("void(intp, intp, intp)", parallel=True, nogil=True, cache=True)(fingerprinted(_run_workers))
    torch.set_num_threads(threads)  # starting Numba's pool resets the OpenMP thread count that torch shares
    return run


class PartialSums:
    """Zeroed gradients of the given shapes, one set per worker, `stride` floats apart."""

    def __init__(self, workers: int, shapes: Sequence[tuple[int, ...]]) -> None:
        sizes = [math.prod(shape) for shape in shapes]
        starts = list(accumulate((round_up(size, LINE) for size in sizes), initial=0))
        self.stride = starts[-1]
        self._sets = zeros(workers, self.stride)
        self.arrays = [
            self._sets[0, start : start + size].reshape(shape)
            for start, size, shape in zip(starts, sizes, shapes, strict=False)
        ]

    def total(self) -> list[Floats]:
        for other in self._sets[1:]:
            self._sets[0] += other
        return self.arrays
