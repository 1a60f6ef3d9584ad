"""Running a kernel on as many threads as torch uses."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from mtsnet_arch.kernels.cpu.compiling import compiled, from_cache, inline
from mtsnet_arch.kernels.cpu.vectors import instruction

_pool_lock = threading.Lock()  # Numba's fallback pool aborts when two threads enter it
_importing_process = os.getpid()


def count_workers(tasks: int) -> int:
    # An OpenMP pool does not survive a fork.
    threads = torch.get_num_threads() if os.getpid() == _importing_process else 1
    return max(1, min(threads, tasks))


@inline
def share(tasks: int, worker: int, workers: int) -> tuple[int, int]:
    """A fixed run of tasks for each worker, so that gradients are summed in a fixed order."""
    return tasks * worker // workers, tasks * (worker + 1) // workers


@instruction(types.intp(types.intp))
def _count_task(builder: Any, job_address: Any) -> Any:
    counter = builder.gep(builder.inttoptr(job_address, cgutils.intp_t.as_pointer()), [cgutils.intp_t(-1)])
    return builder.atomic_rmw("add", counter, cgutils.intp_t(1), "monotonic")


@inline
def next_task(job_address: int) -> int:
    """A task that no worker has taken. Forward passes need no fixed order, so a faster core takes more."""
    return _count_task(job_address)


def table(records: Sequence[Any]) -> NDArray[np.intp]:
    return np.array(records, np.intp)


def launch(kernel: Callable[[int, int], None], job: Any) -> None:
    """Run `kernel(address of the job, worker)` for each of `job.workers`."""
    record = table((0, *job))[1:]  # with the count of tasks taken just before it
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
    for worker in numba.prange(workers):
        _call(entry, job, np.intp(worker))


@cache
def _fan_out() -> Any:
    threads = torch.get_num_threads()
    run = from_cache(numba.njit("void(intp, intp, intp)", parallel=True, nogil=True, cache=True), _run_workers)
    torch.set_num_threads(threads)  # starting Numba's pool resets the OpenMP thread count that torch shares
    return run
