"""Stopping between two steps on SIGTERM or Ctrl-C."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_received: list[int] = []


class Stopped(Exception):
    def __init__(self, signal_number: int, step: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name} and saved after iteration {step}. Carry on with --auto_resume.")
        self.exit_status = 128 + signal_number


def received() -> int:
    return _received[0] if _received else 0


def _note(number: int, frame: Any) -> None:
    if number == signal.SIGINT and number in _received:  # a second Ctrl-C means now
        raise KeyboardInterrupt
    _received.append(number)


@contextmanager
def deferring_stops() -> Iterator[Any]:
    """Note stop signals instead of dying. Yields a flag, shared with data workers, that is set on the way out."""
    finished = multiprocessing.RawValue("b", 0)
    previous = {number: signal.signal(number, _note) for number in STOP_SIGNALS}
    try:
        yield finished
    finally:
        finished.value = 1
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def shield_worker(finished: Any, worker_id: int) -> None:
    """Terminals and Slurm signal every process of a job, and a dead worker would crash the run before it saves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0) if finished.value else None)
