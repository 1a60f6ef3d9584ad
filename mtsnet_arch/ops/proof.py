"""Proving a network's Triton kernels on the card that will run them."""

import logging
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from signal import Signals

import torch
from torch import nn

from mtsnet_arch.kernels.cuda import installation
from mtsnet_arch.ops import verdicts
from mtsnet_arch.ops.backends import beyond_triton, precision_of
from mtsnet_arch.ops.dispatch import listen
from mtsnet_arch.ops.operations import Arguments, Operation
from mtsnet_arch.ops.verdicts import Call, Layer, Machine, Trial

WORKER = ("-m", "mtsnet_arch.ops.trials")
SECONDS_EACH = 90.0  # a trial compiles for some seconds, and then runs for less
SECONDS_IN_ALL = 300.0  # other ranks are waiting, and NCCL gives up after ten minutes
CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")  # any other signal comes from outside
HEADINGS = ("operation", "channels", "weights", "images", "precision", "error/limit", "forward", "step", "runs on")

_logger = logging.getLogger("mtsnet_arch")


@dataclass
class Report:
    """`calls` are those of this network, and `trials` all that is known of their layers."""

    machine: Machine = ()
    calls: list[Call] = field(default_factory=list)
    trials: dict[Layer, list[Trial]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def adopt(self) -> None:
        """Make this process choose as the one that made the report, on cards and software like its own."""
        verdicts.adopt(self.machine, self.trials)

    def rows(self) -> list[tuple[str, ...]]:
        """The cells under HEADINGS, and last the reason."""
        return [self._row(call) for call in self.calls]

    def lines(self) -> list[str]:
        lines = []
        for name, channels, weights, images, precision, *figures, backend, reason in self.rows():
            labels = ("error {} of its limit", "speed {} forward", "{} in training")
            measured = ", ".join(label.format(one) for label, one in zip(labels, figures, strict=True) if one != "-")
            call = f"{name} ({channels} channels, {weights} weights) on {images} in {precision}"
            lines.append(f"{call} runs on {backend}: {reason}" + (f" ({measured})." if measured else "."))
        return [*lines, *self.notes]

    def _row(self, call: Call) -> tuple[str, ...]:
        layer, trials = call.layer, self.trials[call.layer]
        trial = next((trial for trial in trials if trial.call == call), Trial(call))
        is_used, reason = verdicts.follow(verdicts.make_rules(trials, call.training), call.size, call.sides is None)
        weights = sum(math.prod(one[1]) for one in layer.arguments if one and one[1])
        return (
            *(layer.operation, str(layer.channels), f"{weights:,}", "x".join(map(str, call.size)), layer.precision),
            "-" if trial.error is None else f"{trial.error:.2f}",
            *(f"{speed:.2f}x" if speed else "-" for speed in (trial.forward_speed, trial.step_speed)),
            "triton" if is_used else "torch",
            reason,
        )


def prove(
    network: nn.Module,
    shapes: Iterable[Sequence[int]],
    precision: torch.dtype = torch.float32,
    *,
    again: bool = False,
    say: Callable[[str], object] = _logger.info,
) -> Report:
    """Check and time the kernels of every layer whose back end is "auto", and use those that pass from now on.

    Args:
        network: any module, already on its card.
        shapes: of the batches [B, C, H, W] that it will train on. Inference in float32 is checked too.
        precision: that of autocast, or float32 for none.
        again: measure what is stored already, too.
        say: is told before the wait begins.
    """
    weight = next(network.parameters(), None)
    if weight is None or weight.device.type != verdicts.CARD_TYPE:
        return Report()
    try:
        calls, gaps = _find_calls(network, weight, [tuple(shape) for shape in shapes], precision)
    except torch.OutOfMemoryError:
        return Report(notes=["The GPU kernels were not checked, for lack of memory."])
    report = Report(verdicts.describe_machine(weight.device) if calls else (), calls, notes=gaps)
    known = {call.layer: {one.call: one for one in verdicts.known_trials(report.machine, call.layer)} for call in calls}
    faulty = [call for trials in known.values() for call, trial in trials.items() if trial.fault]
    barred = {call.layer for call in faulty}
    new = [call for call in calls if call not in known[call.layer] and call.layer not in barred]
    if wanted := list(dict.fromkeys([*calls, *faulty])) if again else new:
        say("Checking the GPU kernels on this card. It takes about a minute, and the verdict is stored.")
        torch.cuda.empty_cache()  # for the other process
        for trial in _run_trials(wanted, weight.device):
            known[trial.call.layer][trial.call] = trial
    report.trials = {layer: list(trials.values()) for layer, trials in known.items()}
    try:
        for layer in {call.layer for call in wanted}:
            if all(trial.is_lasting for trial in report.trials[layer]):
                verdicts.store(report.machine, layer, report.trials[layer])
    except OSError as error:
        report.notes.append(f"The verdict was not stored: {error.strerror}. Set MTSNET_CACHE to a writable folder.")
    report.adopt()
    return report


def _find_calls(
    network: nn.Module, weight: torch.Tensor, shapes: list[tuple[int, ...]], precision: torch.dtype
) -> tuple[list[Call], list[str]]:
    """The distinct calls that a proof could give to the kernels, and why the others are beyond them."""
    calls: list[Call] = []
    gaps: list[str] = []

    def hear(training: bool, requested: str, operation: Operation, tensors: Arguments) -> None:
        if requested != "auto" or "triton" not in operation.kernels or tensors[0] is None:
            return
        if gap := beyond_triton(operation, tensors):
            gaps.append(f"{operation.name} runs on torch: {gap}.")
        else:
            calls.append(verdicts.describe_call(operation, precision_of(tensors[0]), tensors, training))

    if any(getattr(module, "backend", None) == "auto" for module in network.modules()):
        single = (1, *max(shapes, key=lambda shape: math.prod(shape[1:]))[1:])
        for shape, dtype, training in [*((shape, precision, True) for shape in shapes), (single, torch.float32, False)]:
            mixed = torch.autocast(weight.device.type, dtype, enabled=dtype != torch.float32)
            with mixed, torch.compiler.set_stance("force_eager"):
                listen(network, weight.new_zeros(shape), partial(hear, training))
    return list(dict.fromkeys(calls)), list(dict.fromkeys(gaps))


def _run_trials(calls: list[Call], device: torch.device) -> Iterator[Trial]:
    """A worker that fails is replaced. Its layer is then left out; after a hang, which costs more, its operation."""
    deadline = time.monotonic() + SECONDS_IN_ALL
    while calls:
        try:
            ending = _run_worker(calls, device, deadline - time.monotonic())
        except OSError as error:
            yield from _put_off(calls, f"the check could not start ({error.strerror})")
            return
        yield from ending.trials
        calls = calls[len(ending.trials) :]
        if not calls:
            return
        if reason := ending.reason_to_stop():
            yield from _put_off(calls, reason)
            return
        layer = ending.trials[-1].call.layer if ending.status == 0 else calls[0].layer
        if ending.hung:
            alike = [call for call in calls if call.layer.operation == layer.operation]
            yield from _put_off(alike, f"a check of this operation did not end within {SECONDS_EACH:g} s")
            calls = [call for call in calls if call not in alike]
        elif ending.signal:
            yield Trial(calls[0], f"the kernels crashed ({ending.signal})", "bad_alloc" not in ending.output)
        elif ending.status:
            yield from _put_off(calls[:1], f"the check failed ({ending.last_error()})")
        calls = [call for call in calls if call.layer != layer]


def _put_off(calls: list[Call], reason: str) -> list[Trial]:
    return [Trial(call, reason, is_lasting=False) for call in calls]


@dataclass
class _Ending:
    """How a worker ended. `status` is None if the time for the whole check ran out."""

    triton_ran: bool
    trials: list[Trial]
    status: int | None
    output: str

    @property
    def signal(self) -> str | None:
        names = {-one.value: one.name for one in Signals}
        return names.get(self.status, "a signal") if self.status is not None and self.status < 0 else None

    @property
    def hung(self) -> bool:
        return "Timeout (" in self.output  # as faulthandler puts it

    def last_error(self) -> str:
        errors = [line for line in self.output.splitlines() if "Error" in line and not line.startswith(" ")]
        return (errors or self.output.strip().splitlines() or [self.signal or "it printed nothing"])[-1][:200]

    def reason_to_stop(self) -> str | None:
        if self.status is None or (self.hung and not self.triton_ran):
            return "the check ran out of time"
        if self.signal and self.signal not in CRASHES:
            return f"the check was ended by {self.signal}"
        if not self.triton_ran:
            return f"no kernel could be tried ({installation.missing_tool() or self.last_error()})"
        return None


def _run_worker(calls: list[Call], device: torch.device, seconds: float) -> _Ending:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, status, answers = Path(name), None, []
        (folder / "job").write_bytes(pickle.dumps((device, calls, SECONDS_EACH)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with (folder / "output").open("wb") as output:
            command = [sys.executable, "-P", *WORKER, name]
            worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
        try:
            with suppress(subprocess.TimeoutExpired):
                status = worker.wait(seconds)
        finally:
            worker.kill()
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver may never end
                worker.wait(10)
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), (folder / "answers").open("rb") as file:
            while True:
                answers.append(pickle.load(file))
        return _Ending(bool(answers), answers[1:], status, (folder / "output").read_text(errors="replace"))
