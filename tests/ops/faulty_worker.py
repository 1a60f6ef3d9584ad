"""The proof's worker, with kernels that are made to misbehave and a clock that only they advance.

FAULTS in the environment is JSON, from an operation's name to its fault. Its kernels compute by the definition, which
is quicker than the interpreter.
"""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

from mtsnet_arch.ops import trials
from mtsnet_arch.ops.operations import Operation


class Kernels:
    def __init__(self, operation, fault, calls):
        self.definition, self.fault, self.calls = operation.definition, fault, calls

    def forward(self, precision, *tensors):
        output = self.compute(tensors).to(precision)
        match self.fault:
            case "one wrong value":
                output.view(-1)[-1] += output.std()
            case "slightly wrong everywhere":
                output *= 1.05
            case "unwritten value":
                output.view(-1)[-1] = torch.empty((), dtype=precision)
            case "unrepeatable" if next(self.calls) == 2:
                output.view(-1)[0] = torch.nextafter(output.view(-1)[0], output.max())
            case "exception":
                raise RuntimeError("CUDA error: an illegal memory access\nwas encountered")
            case "no memory":
                raise torch.OutOfMemoryError("CUDA out of memory")
            case "segmentation fault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                time.sleep(600)
        return output

    def backward(self, precision, grad, *tensors):
        leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in tensors]
        with torch.enable_grad():
            self.compute(leaves).backward(grad.double())
        grads = [None if leaf is None else leaf.grad for leaf in leaves]
        if self.fault == "wrong gradient":
            grads[-1].view(-1)[0] += grads[-1].std()
        return grads

    def compute(self, tensors):
        return self.definition(*(None if tensor is None else tensor.double() for tensor in tensors))


def install(faults, patch=setattr):
    """The definition takes 3 ticks, and kernels 1; or 2.9 where they are slow."""
    clock, calls, run = [0.0], itertools.count(), trials.run_chosen

    def timed(choice, operation, *tensors):
        fault = faults.get(operation.name)
        is_slow = fault == "slow" or (fault == "slow backward" and torch.is_grad_enabled())
        clock[0] += 3 if choice.backend == "torch" else 2.9 if is_slow else 1
        return run(choice._replace(recomputes=False), operation, *tensors)  # which would load the compiler

    patch(trials, "run_chosen", timed)
    patch(trials, "perf_counter", lambda: clock[0])
    patch(Operation, "load_kernels", lambda operation, _: Kernels(operation, faults.get(operation.name), calls))


if __name__ == "__main__":
    install(json.loads(os.environ["FAULTS"]))
    torch.use_deterministic_algorithms = lambda *_, **__: None  # it would load the compiler
    trials.main(Path(sys.argv[1]))
