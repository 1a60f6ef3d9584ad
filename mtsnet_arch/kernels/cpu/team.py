"""How the workers that `launch` starts find their job and divide it.

A kernel is `def kernel(team: int, index: int)`. It starts with `worker = join(team, index)`, reads its job from
`worker.job`, and then takes tasks by `next_task` or by `share`.
"""

from typing import Any, NamedTuple

from numba.core import cgutils

from mtsnet_arch.kernels.cpu.compiling import inline, read_record
from mtsnet_arch.kernels.cpu.vectors import constant, emit_pointer, instruction, integer


class Team(NamedTuple):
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


@inline
def join(team_address: int, index: int) -> Worker:
    team = read_record(Team, team_address, 0)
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
