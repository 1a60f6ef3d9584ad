"""Real processes that cost little: they fork from the data workers' server, which has imported torch already."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch

from mtsnet_arch.cli import main
from mtsnet_arch.plugin.run.workers import worker_context
from tests.helpers import free_port


def _run(folder, output, entry, arguments, environment, prepare):
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    torch.set_num_threads(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with output.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if prepare:
        prepare()
    entry(arguments)


def fork(folder, *arguments, entry=main, prepare=None, **environment):
    """`mtsnet ARGUMENTS` in a group of its own, after `prepare()`."""
    output = Path(folder, f"output-{time.monotonic_ns()}.txt")
    texts = {name: str(value) for name, value in environment.items()}
    process = worker_context().Process(
        target=_run, args=(folder, output, entry, [*map(str, arguments)], texts, prepare)
    )
    process.start()
    process.output = output
    return process


def fork_ranks(folder, ranks, *arguments, prepare_last=None):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks}
    return [
        fork(
            folder, *arguments, prepare=prepare_last if rank == ranks - 1 else None, RANK=rank, LOCAL_RANK=rank, **place
        )
        for rank in range(ranks)
    ]


def join(*processes, status=0):
    """Their joined output, once each has exited with `status`, or with its entry in that list."""
    for process in processes:
        process.join(120)
    statuses = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    output = "".join(process.output.read_text() for process in processes)
    assert statuses == (status if isinstance(status, list) else [status] * len(processes)), output[-4000:]
    return output


def at_step(step, action):
    """Call `action` as that step begins."""
    from mtsnet_arch.plugin.patches.steps import Steps

    begin = Steps.begin_step
    Steps.begin_step = lambda model, number: (begin(model, number), number == step and action())


def signal_group(number):
    """As a terminal or Slurm does, to the data workers and their server too."""
    os.killpg(0, number)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_saving(name):
    """With that file written, but not yet under its name."""
    replace = Path.replace
    Path.replace = lambda path, target: die() if target.name == name else replace(path, target)


def pause():
    Path("paused").touch()
    time.sleep(120)


def fail():
    raise RuntimeError("the card fell off the bus")


def cap_memory(spare_bytes):
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def shorten_the_time_limit():
    from torch.distributed.distributed_c10d import _set_pg_timeout

    at_step(3, lambda: _set_pg_timeout(timedelta(seconds=2)))


def note_verdicts():
    """The proof names the rank that ran it, and each rank writes down the verdict that it adopts."""
    from mtsnet_arch.ops.proof import Report
    from mtsnet_arch.plugin.patches import steps

    steps.prove = lambda *_: Report(notes=[f"Proven on rank {os.environ['RANK']}."])
    Report.adopt = lambda report: Path(f"verdict{os.environ['RANK']}").write_text(report.notes[0])
