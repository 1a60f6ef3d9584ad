"""Data workers, which outlive a stop signal and never outlive their run.

They fork from a server that has imported the plugin and done nothing else: the run's own process has
threads, whose locks a fork would leave held. Terminals and Slurm signal every process of a job, and a dead worker
or server would crash the run before it saves.
"""

import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import wait
from typing import Any

from mtsnet_arch.plugin.run.signals import STOP_SIGNALS


def worker_context() -> Any:
    """Starts the server, which takes seconds to import torch, and returns without waiting for it."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload(["mtsnet_arch.plugin.run.stream"])
    # Both inherit the mask. The tracker goes first, since starting it unblocks two of these signals here.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        for server in (resource_tracker, forkserver):
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            server.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return multiprocessing.get_context("forkserver")


def start_worker(lifeline: Any, worker_id: int) -> None:
    """`lifeline` is a pipe, whose other end closes when the run finishes or is killed."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def leave_with_the_run() -> None:
        wait([lifeline])
        os._exit(0)

    threading.Thread(target=leave_with_the_run, daemon=True).start()
