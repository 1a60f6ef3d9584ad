"""One record for each operation. Dispatch, fake tensors, the proof, the tests and the compile script read these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from torch import Tensor

from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops import definitions
from mtsnet_arch.rounding import rescale

type Arguments = Sequence[Tensor | None]
Shape = tuple[int, ...]  # pydantic 2.7, which reads verdicts, does not know the type statement

KERNEL_PACKAGES = {"numba": "mtsnet_arch.kernels.cpu", "triton": "mtsnet_arch.kernels.cuda"}


@dataclass(frozen=True)
class Operation:
    """Its arguments are tensors or None, and the first is the input image.

    Attributes:
        residual: which argument is added to the result; 0 is the input itself.
        kernels: for each back end that has them, a function that says why it cannot take some arguments.
        is_convolution: whether cuDNN's TF32 setting governs it, or that of matrix products.
        keeps_wide_tensors: whether the definition keeps more than its arguments for the backward pass.
    """

    name: str
    definition: Callable[..., Tensor]
    output_shape: Callable[[Any], Shape]
    residual: int | None
    kernels: Mapping[str, Callable[[Any], str | None]]
    is_convolution: bool = True
    keeps_wide_tensors: bool = True

    def load_kernels(self, backend: str) -> ModuleType:
        return _import(KERNEL_PACKAGES[backend], self.name)

    def without_residual(self, tensors: Arguments) -> list[Tensor | None]:
        """The arguments of a backward kernel. A separate residual's gradient is that of the output."""
        return [None if index == self.residual != 0 else tensor for index, tensor in enumerate(tensors)]


@cache
def _import(package: str, name: str) -> ModuleType:
    return import_module(f"{package}.{name}")


def _input_shape(tensors: Any) -> Shape:
    return tuple(tensors[0].shape)


def _resized_shape(tensors: Any) -> Shape:
    batch, _, height, width = tensors[0].shape
    down, across, channels = tensors[3].shape, tensors[4].shape, tensors[5].shape
    return batch, channels[2], rescale(height, down[1], down[2]), rescale(width, across[1], across[2])


def _convolved_shape(tensors: Any) -> Shape:
    batch, _, height, width = tensors[0].shape
    return batch, tensors[2].shape[0], height, width


def _no_limit(tensors: Any) -> None:
    return None


TENSOR_SUM = Operation(
    "tensor_sum",
    definitions.tensor_sum,
    _resized_shape,
    residual=None,
    kernels={"numba": _no_limit, "triton": coverage.too_wide_windows},
    is_convolution=False,
)
MULTI_HEAD_GATE = Operation(
    "multi_head_gate",
    definitions.multi_head_gate,
    _input_shape,
    residual=1,
    kernels={"numba": _no_limit, "triton": coverage.too_many_heads},
)
GATED_FEED_FORWARD = Operation(
    "gated_feed_forward",
    definitions.gated_feed_forward,
    _input_shape,
    residual=0,
    kernels={"numba": _no_limit, "triton": _no_limit},
)
CONVOLVE = Operation(
    "convolve",
    definitions.convolve,
    _convolved_shape,
    residual=1,
    kernels={"numba": _no_limit},
    keeps_wide_tensors=False,
)
OPERATIONS = {one.name: one for one in (TENSOR_SUM, MULTI_HEAD_GATE, GATED_FEED_FORWARD, CONVOLVE)}
