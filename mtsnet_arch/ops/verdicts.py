"""What trials on a card have shown, where it is stored, and what follows from it for a call of any size.

Triton compiles a kernel for a layer's weights and precision, and for whether the image's sides are multiples of 16.
So a trial on such sides vouches for all such images, and any other trial only for its own height and width.
"""

import hashlib
import logging
import math
import operator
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
type Sides = tuple[int, int] | None  # None stands for all multiples of ALIGNMENT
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
    batch, _, height, width = tensors[0].shape
    sides = None if _is_aligned(operation, tensors) else (height, width)
    return Call(_layer(operation.name, precision, *_layout(tensors)), (batch, height, width), sides, training)


def _layout(tensors: Any) -> tuple[int, Any]:
    """`operator.index` makes torch.compile fix a size that it would leave open."""
    arguments = [
        None if one is None else (one.dtype, () if one.ndim == 4 else tuple(map(operator.index, one.shape)))
        for one in tensors
    ]
    return operator.index(tensors[0].shape[1]), tuple(arguments)


def _layer(name: str, precision: torch.dtype, channels: int, arguments: Any) -> Layer:
    is_tf32 = precision == torch.float32 and coverage.allows_tf32(OPERATIONS[name].is_convolution)
    named = tuple(one and (_name(one[0]), one[1]) for one in arguments)
    return Layer(name, "tf32" if is_tf32 else _name(precision), channels, named)


@cache
def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_aligned(operation: Operation, tensors: Any) -> bool:
    return all(side % ALIGNMENT == 0 for side in (*tensors[0].shape[2:], *operation.output_shape(tensors)[2:]))


def look_up(operation: Operation, precision: torch.dtype, tensors: Any) -> tuple[bool, str]:
    """Whether the kernels are proven for this call, and why."""
    if torch.compiler.is_compiling():
        from mtsnet_arch.ops.traced import constant_rules as find
    else:
        find = rules_on
    rules = find(tensors[0].device, torch.is_grad_enabled(), operation.name, precision, *_layout(tensors))
    if not rules:
        return False, UNCHECKED
    batch, _, height, width = tensors[0].shape
    return follow(rules, (batch, height, width), _is_aligned(operation, tensors))


def follow(rules: Sequence[Rule], size: tuple[int, int, int], is_aligned: bool) -> tuple[bool, str]:
    batch, height, width = size
    for sides, most_pixels, is_used, reason in rules:
        fits = is_aligned if sides is None else height == sides[0] and width == sides[1]
        if fits and (most_pixels == math.inf or batch * height * width <= most_pixels):
            return is_used, reason
    return False, UNCHECKED


def rules_on(device: torch.device, training: bool, *layer: Any) -> tuple[Rule, ...]:
    return _cached_rules(device, training, _layer(*layer))


@cache
def _cached_rules(device: torch.device, training: bool, layer: Layer) -> tuple[Rule, ...]:
    trials = known_trials(describe_machine(device), layer)
    if not trials:
        _mention_the_check()
    return make_rules(trials, training)


@cache
def _mention_the_check() -> None:
    logging.getLogger("mtsnet_arch").info(
        "This network runs in plain PyTorch. To check the fused kernels on this card, once, "
        "run mtsnet info --check with the same --weights and --precision."
    )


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
