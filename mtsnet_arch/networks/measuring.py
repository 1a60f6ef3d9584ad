"""Finding out, by running a foreign network, what this package's own networks declare."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mtsnet_arch.errors import InputError, is_out_of_memory
from mtsnet_arch.layers import set_backend
from mtsnet_arch.layers.padding import Size, common_multiple

STRIDES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # what downsampling and windows multiply up to
SHORT_SIDE, LONG_SIDE = 32, 768
UNSEEN = 1e-4  # a fortieth of a grey level
LONGEST_REACH = 256


def placement(module: nn.Module) -> dict[str, Any]:
    """The device and dtype of the module's input."""
    tensors = (tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point())
    weight = next(tensors, torch.empty(0))
    return {"device": weight.device, "dtype": weight.dtype}


@contextmanager
def _untouched(module: nn.Module) -> Iterator[None]:
    """A network in training keeps its statistics, its mode and its random numbers."""
    modes, device = {part: part.training for part in module.modules()}, placement(module)["device"]
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        try:
            module.eval()
            yield
        finally:
            for part, mode in modes.items():
                part.training = mode


class Probe(NamedTuple):
    module: nn.Module
    channels: int
    call: Callable[[nn.Module, Tensor], Any]

    def picture(self, size: Size) -> Tensor:
        """Smooth shapes under grain."""
        generator = torch.Generator().manual_seed(0)
        coarse = torch.rand(1, self.channels, size[0] // 16 + 2, size[1] // 16 + 2, generator=generator)
        grain = torch.rand(1, self.channels, *size, generator=generator)
        return F.interpolate(coarse, size, mode="bilinear").lerp(grain, 0.25).to(**placement(self.module))

    def run(self, image: Tensor) -> Any:
        with _untouched(self.module):
            return self.call(self.module, image.clone())  # a network may write to its input


def declared_windows(module: nn.Module) -> Size:
    """The least size that is a whole number of every `size_multiple`, and of every `window_size` as SwinIR has."""
    sizes = [(1, 1)]
    for part, name in product(module.modules(), ("size_multiple", "window_size")):
        match getattr(part, name, None):
            case int(side) if side > 0:
                sizes.append((side, side))
            case [int(rows), int(columns)] if min(rows, columns) > 0:
                sizes.append((rows, columns))
    return common_multiple(sizes)


def with_padding(grid: Size, padding: int) -> Size:
    return common_multiple([grid, (padding, padding)])


def _multiples(window: int) -> list[int]:
    return [window * stride for stride in STRIDES if window * stride <= max(STRIDES[-1], 8 * window)]


def find_geometry(module: nn.Module, channels: int | None, arguments: tuple[Any, ...]) -> tuple[int, int, int]:
    """The channels, the scale, and the least number that both sides must be a multiple of."""
    multiples, faults = sorted({*STRIDES, *_multiples(math.lcm(*declared_windows(module)))}), {}
    for multiple, count in product(multiples, (3, 1) if channels is None else (channels,)):
        probe = Probe(module, count, lambda module, image: module(image, *arguments))
        height = multiple * math.ceil(SHORT_SIDE / multiple)
        width = height + multiple  # no larger number divides both sides
        try:
            output = probe.run(probe.picture((height, width)))
        except Exception as error:  # a user's code may refuse a size in any way
            if is_out_of_memory(error):
                raise
            faults[count, multiple] = f"{type(error).__name__}: {error}".partition("\n")[0]
            continue
        shape = list(output.shape) if isinstance(output, Tensor) else []
        scale = shape[2] // height if len(shape) == 4 else 0
        if scale and shape == [1, count, height * scale, width * scale]:
            return count, scale, multiple
        faults[count, multiple] = f"it gives {shape or type(output).__name__} for {[1, count, height, width]}"
    raise InputError(
        f"{type(module).__name__} does not turn an image into one with the same channels and the same or a larger "
        f"size: {faults[channels or 3, 64]}"
    )


def find_grid_and_reach(probe: Probe, padding: int) -> tuple[Size, int]:
    rows, columns = with_padding(declared_windows(probe.module), padding)
    (down, above), (across, beside) = _along(probe, 2, rows), _along(probe, 3, columns)
    return (down, across), min(max(above, beside), LONGEST_REACH)


def _along(probe: Probe, axis: int, window: int) -> tuple[int, int]:
    """The least shift of a strip that only shifts its output, and how far from the strip's cut ends that fails."""

    @cache
    def unshifted(length: int) -> tuple[Tensor, Tensor]:
        strip = probe.picture((length, SHORT_SIDE) if axis == 2 else (SHORT_SIDE, length))
        return strip, probe.run(strip).float()

    errors, far_errors = {}, {}
    for shift in _multiples(window):
        length = max(LONG_SIDE, 6 * shift)
        strip, output = unshifted(length)
        scale = output.shape[axis] // length
        # Rolling, unlike cropping, keeps the statistics that some networks pool over the image.
        difference = (probe.run(strip.roll(shift, axis)) - output.roll(shift * scale, axis)).abs()
        profile = difference.movedim(axis, 0).reshape(length, -1).amax(1)[shift:] / max(1, float(output.abs().max()))
        errors[shift] = torch.maximum(profile, profile.flip(0))[: len(profile) // 2].cpu()
        far_errors[shift] = float(errors[shift][-max(SHORT_SIDE, shift) :].max())
        if not far_errors[shift] > UNSEEN:
            break
    floor = max(UNSEEN, 2 * min(far_errors.values()))
    grid = next(shift for shift, error in far_errors.items() if not error > floor)
    return grid, max((errors[grid] > floor).nonzero().flatten().tolist(), default=-1) + 1


def values_per_pixel(probe: Probe, size: Size) -> float:
    """Of the largest tensor that any module takes or gives, for each pixel of the input."""
    counts = [probe.channels * math.prod(size)]

    def listen(_: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        counts.extend(tensor.numel() for tensor in (*inputs, output) if isinstance(tensor, Tensor))

    with ExitStack() as hooks:
        for part in probe.module.modules():
            hooks.enter_context(part.register_forward_hook(listen))
        probe.run(probe.picture(size))
    return max(counts) / math.prod(size)


def count_macs(probe: Probe, size: Size) -> int:
    """Those of the convolutions and matrix products that really run, each at its own resolution."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def count(device: torch.device | str) -> int:
        # The counter sees into neither our kernels nor the CPU's fused attention.
        twin = probe._replace(module=set_backend(copy.deepcopy(probe.module), "torch").to(device))
        image = twin.picture(size)
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            twin.run(image)
        return counter.get_total_flops() // 2

    try:
        return count("meta")
    except (InputError, RuntimeError, TypeError):  # it reads its data, or keeps tensors that `to` does not move
        return count(placement(probe.module)["device"])
