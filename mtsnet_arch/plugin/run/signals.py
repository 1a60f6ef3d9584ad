"""Stopping between two steps, on any signal that asks a job to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Ctrl-C, a closed terminal, and what schedulers send before their time limit.
_NAMES = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = tuple(number for number in signal.Signals if number.name in _NAMES)
_received: list[int] = []


class Stopped(Exception):
    def __init__(self, signal_number: int, step: int) -> None:
        saved = f"and saved after iteration {step}. Carry on with --auto_resume" if step else "before the first step"
        super().__init__(f"Stopped by {signal.Signals(signal_number).name} {saved}.")
        self.exit_status = 128 + signal_number


def received() -> int:
    return _received[0] if _received else 0


def _note(number: int, frame: Any) -> None:
    if number == signal.SIGINT and number in _received:  # a second Ctrl-C means now
        raise KeyboardInterrupt
    _received.append(number)


@contextmanager
def deferring_stops() -> Iterator[None]:
    """Note stop signals instead of dying. Under nohup, a closed terminal still stops nothing."""
    heeded = [one for one in STOP_SIGNALS if one.name != "SIGHUP" or signal.getsignal(one) != signal.SIG_IGN]
    previous = {number: signal.signal(number, _note) for number in heeded}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)
