"""Trying an operation's Triton kernels against its definition. `proof` runs this module as a process of its own."""

import faulthandler
import math
import os
import pickle
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.ops.backends import Choice
from mtsnet_arch.ops.dispatch import run_chosen
from mtsnet_arch.ops.operations import OPERATIONS, Arguments, Operation
from mtsnet_arch.ops.verdicts import Call, Trial

KERNELS, DEFINITION = Choice("triton", "on trial"), Choice("torch", "what would run instead", recomputes=True)
RUNS = 3  # that must agree in every bit
ROUNDS, CALLS_IN_A_ROUND = 5, 3
MARGIN = 3  # times the definition's own error in the same precision
# The library may be more exact than it was asked to be. These allow for one rounding to 16 bits; for the six or so
# truncations to TF32 on the way to a result; and for a long float32 sum on the tensor cores.
LEAST_LIMITS = {"bfloat16": 2**-7, "float16": 2**-10, "tf32": 2**-7, "float32": 1e-4}


class Bench:
    """Random arguments for one call, scaled so that no residual hides the branch beside it."""

    def __init__(self, call: Call, device: torch.device) -> None:
        self.call, self.device, self.operation = call, device, OPERATIONS[call.layer.operation]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = call.layer.precision == "tf32"
        self.precision = getattr(torch, call.layer.precision.replace("tf32", "float32"))
        torch.manual_seed(0)
        self.tensors = [None if one is None else self._draw(*one) for one in call.layer.arguments]
        self.grad = torch.randn(self.operation.output_shape(self.tensors), device=device).to(self.precision)

    def _draw(self, dtype: str, shape: Sequence[int]) -> Tensor:
        batch, height, width = self.call.size
        values = torch.randn(shape or (batch, self.call.layer.channels, height, width), device=self.device)
        return (values / math.sqrt(shape[1]) if len(shape) > 1 else values).to(getattr(torch, dtype))

    def results(self, choice: Choice, training: bool) -> list[Tensor]:
        def forward(*tensors: Any) -> Tensor:
            with torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32):
                return run_chosen(choice, self.operation, *tensors)

        return _with_grads(forward, self.tensors, self.grad if training else None)

    def exact_results(self) -> list[Tensor]:
        """In float64, an image at a time to save memory."""
        each = [_exactly(self.operation, self.tensors, self.grad, one, self.call) for one in range(len(self.grad))]
        return [
            torch.cat(parts) if parts[0].ndim == 4 else torch.stack(parts).sum(0) for parts in zip(*each, strict=True)
        ]

    def speed(self, training: bool) -> float:
        """The median of alternating rounds, after one in which cuDNN searches. Python's time counts too."""

        def seconds(choice: Choice) -> float:
            self.wait()
            start = perf_counter()
            for _ in range(CALLS_IN_A_ROUND):
                self.results(choice, training)
            self.wait()
            return perf_counter() - start

        return statistics.median([seconds(DEFINITION) / seconds(KERNELS) for _ in range(1 + ROUNDS)][1:])

    def wait(self) -> None:
        torch.get_device_module(self.device).synchronize(self.device)


def _with_grads(forward: Callable[..., Tensor], tensors: Arguments, grad: Tensor | None) -> list[Tensor]:
    if grad is None:
        with torch.no_grad():
            return [forward(*tensors)]
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in tensors]
    output = forward(*leaves)
    grads = torch.autograd.grad(output, [leaf for leaf in leaves if leaf is not None], grad.to(output.dtype))
    return [output.detach(), *grads]


def _exactly(operation: Operation, tensors: Arguments, grad: Tensor, image: int, call: Call) -> list[Tensor]:
    def part(tensor: Tensor) -> Tensor:
        return (tensor[image : image + 1] if tensor.ndim == 4 else tensor).double()

    arguments = [None if tensor is None else part(tensor) for tensor in tensors]
    return _with_grads(operation.definition, arguments, part(grad) if call.training else None)


def _errors(results: Sequence[Tensor], exact: Sequence[Tensor]) -> Tensor:
    """For each result, the relative error's norm and its largest value."""
    return torch.stack(
        [
            torch.linalg.vector_norm(result - wanted, order) / torch.linalg.vector_norm(wanted, order).clamp(min=1e-12)
            for result, wanted in zip(results, exact, strict=True)
            for order in (2, math.inf)
        ]
    )


@contextmanager
def _checking() -> Iterator[None]:
    """In this mode torch fills fresh memory with NaN, and its own share of the work repeats exactly."""
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.benchmark = True  # as BasicSR sets it, so that the definition is timed at its best


def try_kernels(call: Call, device: torch.device) -> Trial:
    bench = Bench(call, device)
    trial = check(bench)
    if trial.fault:
        return trial
    return trial._replace(forward_speed=bench.speed(False), step_speed=bench.speed(True) if call.training else 0)


def check(bench: Bench) -> Trial:
    """The output and every gradient against float64, and against further runs, where a race would show."""
    call, run = bench.call, partial(bench.results, training=bench.call.training)
    with _checking():
        exact = bench.exact_results()
        limits = (MARGIN * _errors(run(DEFINITION), exact).nan_to_num(0, 0)).clamp(LEAST_LIMITS[call.layer.precision])
        bench.wait()
        try:
            results = run(KERNELS)
            error = (_errors(results, exact) / limits).max().item()
            repeats = all(all(map(torch.equal, results, run(KERNELS))) for _ in range(RUNS - 1))
        except Exception as failure:
            if isinstance(failure, OSError) or _is_lack_of_memory(failure):
                raise
            raise KernelsFailed from failure
    if not math.isfinite(error):
        return Trial(call, "the kernels gave values that are not finite")
    if error > 1:
        return Trial(call, "the kernels were wrong", error=error)
    if not repeats:
        return Trial(call, "the kernels gave different results for the same input", error=error)
    return Trial(call, error=error)


class KernelsFailed(Exception):
    """The cause lies in the kernels, and will recur."""


def _is_lack_of_memory(failure: BaseException) -> bool:
    words = ("out of memory", "alloc_failed", "allocation_failed", "allocate memory")
    return isinstance(failure, MemoryError | torch.OutOfMemoryError) or any(w in str(failure).lower() for w in words)


def _failed(call: Call, failure: Exception) -> Trial:
    if _is_lack_of_memory(failure):
        return Trial(call, "the check ran out of memory", is_lasting=False)
    cause = failure.__cause__ if isinstance(failure, KernelsFailed) else failure
    text = f"{type(cause).__name__}: {' '.join(str(cause).split())[:200]}"
    if isinstance(failure, KernelsFailed):
        return Trial(call, f"the kernels crashed ({text})")
    return Trial(call, f"the check failed ({text})", is_lasting=False)


def main(folder: Path) -> None:
    """Answers the job with None, once Triton has run at all, and then with a trial for each call."""
    device, calls, seconds_each = pickle.loads((folder / "job").read_bytes())
    # This watchdog needs no interpreter lock, and ends a hang even if the parent has been killed.
    watch = partial(faulthandler.dump_traceback_later, seconds_each, exit=True)
    with (folder / "answers").open("wb", buffering=0) as answers:
        watch()
        from mtsnet_arch.kernels.cuda.probe import run_smallest_kernel

        torch.get_device_module(device).set_device(device)
        run_smallest_kernel(device)
        answers.write(pickle.dumps(None))
        for call in calls:
            watch()
            try:
                answers.write(pickle.dumps(try_kernels(call, device)))
            except Exception as failure:
                answers.write(pickle.dumps(_failed(call, failure)))
                os._exit(0)  # the CUDA context may be broken, and could abort an orderly exit


if __name__ == "__main__":
    main(Path(sys.argv[1]))
