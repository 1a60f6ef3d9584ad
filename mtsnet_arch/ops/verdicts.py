"""What trials on a card have shown, where it is stored, and what follows from it for a call of any size.

Triton compiles a kernel for a layer's weights and precision, and for whether the image's sides are multiples of 16.
So a trial on such sides vouches for all such images, and any other trial only for its own height and width.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.kernels.cuda import coverage, installation
from mtsnet_arch.ops.operations import OPERATIONS, Operation, Shape

CARD_TYPE = "cuda"
ALIGNMENT = 16
CLEARLY_FASTER = 1.1  # beyond the noise of a short timing
UNCHECKED = "the kernels are unchecked at this width, precision and size on this card; see mtsnet info --check"

type Machine = tuple[tuple[str, str], ...]
Sides = tuple[int, int] | None  # None stands for all multiples of ALIGNMENT
type Rule = tuple[Sides, float, bool, str]  # for these sides and up to so many pixels: use the kernels or not, and why


class Layer(NamedTuple):
    """All of a call but the image's size. An argument is None, or its dtype and shape; an image has no shape here."""

    operation: str
    precision: str  # a dtype, or "tf32"
    channels: int
    arguments: tuple[tuple[str, Shape] | None, ...]


class Call(NamedTuple):
    layer: Layer
    size: tuple[int, int, int]  # batch, height, width
    sides: Sides
    training: bool


class Trial(NamedTuple):
    """A speed is the definition's time over the kernels'."""

    call: Call
    fault: str | None = None
    is_lasting: bool = True  # a time-out, or a lack of memory, says nothing about the next run
    error: float | None = None  # the worst, as a share of its limit
    forward_speed: float = 0
    step_speed: float = 0


_adopted: dict[tuple[Machine, Layer], Sequence[Trial]] = {}


def describe_machine(device: torch.device) -> Machine:
    return ("card", torch.cuda.get_device_name(device)), *installation.describe().items()


def describe_call(operation: Operation, precision: torch.dtype, tensors: Any, training: bool) -> Call:
    batch, channels, height, width = shape = tensors[0].shape
    is_tf32 = _is_tf32(operation.name, precision)
    layer = _layer(operation.name, precision, is_tf32, channels, _layout(tensors))
    sides = None if _is_aligned(shape, operation.output_shape(tensors)) else (height, width)
    return Call(layer, (batch, height, width), sides, training)


def _layout(tensors: Any) -> tuple[Any, ...]:
    return tuple([None if one is None else (one.dtype, () if one.ndim == 4 else one.shape) for one in tensors])


def _is_tf32(name: str, precision: torch.dtype) -> bool:
    return precision == torch.float32 and coverage.allows_tf32(OPERATIONS[name].is_convolution)


def _layer(name: str, precision: torch.dtype, is_tf32: bool, channels: int, layout: Any) -> Layer:
    arguments = tuple(one and (str(one[0]).removeprefix("torch."), tuple(one[1])) for one in layout)
    return Layer(name, "tf32" if is_tf32 else str(precision).removeprefix("torch."), channels, arguments)


def _is_aligned(shape: Shape, out_shape: Shape) -> bool:
    return not (shape[2] % ALIGNMENT or shape[3] % ALIGNMENT or out_shape[2] % ALIGNMENT or out_shape[3] % ALIGNMENT)


def look_up(operation: Operation, precision: torch.dtype, tensors: Any, out_shape: Shape) -> tuple[bool, str]:
    """Whether the kernels are proven for this call, and why."""
    batch, channels, height, width = shape = tensors[0].shape
    layout, find = _layout(tensors), rules_on
    if torch.compiler.is_compiling():
        from mtsnet_arch.ops import traced

        (channels, layout), find = traced.fixed(channels, layout), traced.constant_rules
    rules = find(tensors[0].device, torch.is_grad_enabled(), operation.name, precision, channels, layout)
    return follow(rules, (batch, height, width), _is_aligned(shape, out_shape)) if rules else (False, UNCHECKED)


def follow(rules: Sequence[Rule], size: tuple[int, int, int], is_aligned: bool) -> tuple[bool, str]:
    batch, height, width = size
    for sides, most_pixels, is_used, reason in rules:
        fits = is_aligned if sides is None else height == sides[0] and width == sides[1]
        if fits and (most_pixels == math.inf or batch * height * width <= most_pixels):
            return is_used, reason
    return False, UNCHECKED


def rules_on(
    device: torch.device, training: bool, name: str, precision: torch.dtype, channels: int, layout: Any
) -> tuple[Rule, ...]:
    return _cached_rules(device, training, name, precision, _is_tf32(name, precision), channels, layout)


@cache
def _cached_rules(device: torch.device, training: bool, *layer: Any) -> tuple[Rule, ...]:
    if coverage.missing_support(device):
        return ()
    return make_rules(known_trials(describe_machine(device), _layer(*layer)), training)


def make_rules(trials: Sequence[Trial], training: bool) -> tuple[Rule, ...]:
    """One fault bars a layer's kernels at every size. Otherwise a size follows the nearest that was timed."""
    rules: list[Rule] = []
    fault = next((trial.fault for trial in trials if trial.fault), None)
    for sides in dict.fromkeys(trial.call.sides for trial in trials):
        if fault:
            rules.append((sides, math.inf, False, fault))
            continue
        speeds = {
            math.prod(trial.call.size): trial.step_speed if training else trial.forward_speed
            for trial in trials
            if trial.call.sides == sides and (trial.call.training or not training)
        }
        sizes = sorted(speeds)
        for pixels, larger in zip_longest(sizes, sizes[1:]):
            is_used = speeds[pixels] >= CLEARLY_FASTER
            # Each boundary would be one more reason for torch.compile to compile again.
            if larger is None or is_used != (speeds[larger] >= CLEARLY_FASTER):
                reason = "right, repeatable and faster" if is_used else "right, but not clearly faster"
                most_pixels = math.inf if larger is None else math.isqrt(pixels * larger)
                rules.append((sides, most_pixels, is_used, f"on this card the kernels are {reason}"))
    return tuple(rules)


def adopt(machine: Machine, trials: Mapping[Layer, Sequence[Trial]]) -> None:
    """From now on this process goes by these trials, whatever is stored."""
    _adopted.update({(machine, layer): own for layer, own in trials.items()})
    _cached_rules.cache_clear()


def known_trials(machine: Machine, layer: Layer) -> Sequence[Trial]:
    if (machine, layer) in _adopted:
        return _adopted[machine, layer]
    try:
        content = _path(machine, layer).read_bytes()
        return _format().validate_json(content)[1]
    except (OSError, ValueError):  # absent or damaged, and so measured again
        return ()


def store(machine: Machine, layer: Layer, trials: Sequence[Trial]) -> None:
    write_bytes(_path(machine, layer), _format().dump_json((dict(machine), list(trials))))


def folder() -> Path:
    from mtsnet_arch.cache import cache_folder  # a named back end needs nothing beyond torch and Triton

    return cache_folder() / "verdicts"


def _path(machine: Machine, layer: Layer) -> Path:
    return folder() / f"{hashlib.sha256(repr((machine, layer)).encode()).hexdigest()[:32]}.json"


@cache
def _format() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(tuple[dict[str, str], list[Trial]])
