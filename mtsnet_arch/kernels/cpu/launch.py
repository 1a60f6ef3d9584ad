"""Running a kernel on as many threads as torch uses."""

import os
import threading
from array import array
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

from mtsnet_arch.kernels.cpu import memory
from mtsnet_arch.kernels.cpu.bfloat16 import PACKING_IS_FASTER
from mtsnet_arch.kernels.cpu.compiling import by_address, compiled, from_cache
from mtsnet_arch.kernels.cpu.team import Team

type Kernel = Callable[[int, int], None]

_pool_lock = threading.Lock()  # Numba's fallback pool aborts when two threads enter it
_importing_process = os.getpid()


def count_workers(tasks: int) -> int:
    # An OpenMP pool does not survive a fork.
    threads = torch.get_num_threads() if os.getpid() == _importing_process else 1
    return max(1, min(threads, tasks))


def values_per_word(precision: torch.dtype) -> int:
    return 2 if PACKING_IS_FASTER and precision == torch.bfloat16 else 1


class Table:
    """Records in memory, for `read_record`."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._integers = array("q")
        self._extend(records)
        self.address = self._integers.buffer_info()[0] // 4

    def _extend(self, fields: Iterable[Any]) -> None:
        for field in fields:
            if isinstance(field, tuple):
                self._extend(field)
            else:
                self._integers.append(field)


def launch(kernel: Kernel, job: tuple[Any, ...], workers: int = 1, scratch: int = 0, sums: Any = None) -> None:
    """Run `kernel` once for each worker.

    Args:
        scratch: the floats of working memory that each needs.
        sums: an array with a row for each, to which it adds its gradients.
    """
    job_table, arena = Table(job), memory.arena(workers * scratch)
    sums_stride = 0 if sums is None else sums.shape[1]
    team = Table(Team(0, workers, job_table.address, memory.address(arena), scratch, memory.address(sums), sums_stride))
    if workers == 1:
        compiled(kernel).ctypes(team.address, 0)
        return
    with _pool_lock:
        entry, fan_out, threads = compiled(kernel).address, _fan_out(), torch.get_num_threads()
        # All of torch's threads, even for fewer workers: OpenMP rebuilds its team when the size changes.
        previous = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        try:
            fan_out(entry, team.address, workers)
        finally:
            numba.set_num_threads(previous)


def _any_kernel(team: int, index: int) -> None: ...


_call_kernel = by_address(_any_kernel)


def _run_workers(entry: int, team: int, workers: int) -> None:
    for index in numba.prange(workers):
        _call_kernel(entry, team, np.intp(index))


@cache
def _fan_out() -> Any:
    threads = torch.get_num_threads()
    run = from_cache(numba.njit("void(intp, intp, intp)", parallel=True, nogil=True, cache=True), _run_workers)
    torch.set_num_threads(threads)  # starting Numba's pool resets the OpenMP thread count that torch shares
    return run
