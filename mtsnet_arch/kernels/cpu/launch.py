"""Running a kernel on as many threads as torch uses.

A kernel is `def kernel(team: int, index: int)`. It starts with `worker = join(team, index)`, reads its job from
`worker.job`, and then takes tasks by `next_task` or by `share`.
"""

import os
import threading
from array import array
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.core import cgutils

from mtsnet_arch.kernels.cpu import memory
from mtsnet_arch.kernels.cpu.compiling import by_address, compiled, from_cache, inline, read_record
from mtsnet_arch.kernels.cpu.vectors import constant, emit_pointer, instruction, integer

type Kernel = Callable[[int, int], None]

_pool_lock = threading.Lock()  # Numba's fallback pool aborts when two threads enter it
_importing_process = os.getpid()


class _Team(NamedTuple):
    tasks_taken: int  # first, so that the team's address is this counter's
    workers: int
    job: int
    scratch: int
    scratch_stride: int
    sums: int
    sums_stride: int


class Worker(NamedTuple):
    number: int
    workers: int
    job: int
    scratch: int  # its own working memory
    sums: int  # its own set of gradients


def count_workers(tasks: int) -> int:
    # An OpenMP pool does not survive a fork.
    threads = torch.get_num_threads() if os.getpid() == _importing_process else 1
    return max(1, min(threads, tasks))


@inline
def join(team_address: int, index: int) -> Worker:
    team = read_record(_Team, team_address, 0)
    scratch, sums = team.scratch + index * team.scratch_stride, team.sums + index * team.sums_stride
    return Worker(index, team.workers, team.job, scratch, sums)


@inline
def share(tasks: int, taker: int, takers: int) -> tuple[int, int]:
    """Where a taker's run of tasks starts and stops. It is fixed, so that gradients are summed in a fixed order."""
    return tasks * taker // takers, tasks * (taker + 1) // takers


@instruction(integer(integer))
def next_task(builder: Any, team: Any) -> Any:
    """A task that no worker has taken. Forward passes need no fixed order, so a faster core takes more."""
    return builder.atomic_rmw("add", emit_pointer(builder, team, cgutils.intp_t), constant(1), "monotonic")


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
    team = Table(
        _Team(0, workers, job_table.address, memory.address(arena), scratch, memory.address(sums), sums_stride)
    )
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
