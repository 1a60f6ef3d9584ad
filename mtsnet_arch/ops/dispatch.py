"""Running an operation on the back end that is chosen for it, or only listening to what a network asks for."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mtsnet_arch.ops.backends import Choice, choose_backend, precision_of
from mtsnet_arch.ops.fused import output_dtype, run_kernels
from mtsnet_arch.ops.operations import Arguments, Operation

type Listener = Callable[[str, Operation, Arguments], None]

_listener: Listener | None = None


def run(requested: str, operation: Operation, x: Tensor, *others: Tensor | None) -> Tensor:
    tensors = (x, *others)
    if _listener is None:
        return run_chosen(choose_backend(requested, operation, tensors), operation, x, *others)
    _listener(requested, operation, tensors)
    return x.new_zeros(operation.output_shape(tensors), dtype=output_dtype(operation, precision_of(x), tensors))


def run_chosen(choice: Choice, operation: Operation, x: Tensor, *others: Tensor | None) -> Tensor:
    if choice.backend != "torch":
        return run_kernels(choice.backend, operation, precision_of(x), (x, *others))
    if choice.recomputes and operation.keeps_wide_tensors and torch.is_grad_enabled():
        return checkpoint(operation.definition, x, *others, use_reentrant=False, preserve_rng_state=False)
    return operation.definition(x, *others)


def listen(network: nn.Module, example: Tensor, listener: Listener) -> None:
    """Tell `listener` of each call: the back end asked for, the operation, and its arguments.

    The operations give zeros instead of running. The network's statistics and the random generators stay as they were.
    """
    global _listener
    modes = {module: module.training for module in network.modules()}
    _listener = listener
    try:
        with torch.no_grad(), torch.random.fork_rng([example.device] if example.is_cuda else []):
            network.eval()(example)
    finally:
        _listener = None
        for module, mode in modes.items():
            module.training = mode
