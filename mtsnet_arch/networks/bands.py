"""Inference on a large image, one band of rows at a time, with the whole image's result.

Bands hold whole windows, so MTS layers need no overlap. Whatever reads neighbouring pixels runs on
each band alone, and again on the few rows around each seam, to mend them. So it passes a band on
only when the next has arrived.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch.kernels.cpu.memory import free_idle
from mtsnet_arch.layers import MHG, MTS, GatedFeedForward, MTSBlock, NonlinearLayer
from mtsnet_arch.layers.convolution import Bottleneck, Conv3x3
from mtsnet_arch.networks.stem import Stem
from mtsnet_arch.networks.upsamplers import Repeat
from mtsnet_arch.ops.backends import is_being_transformed

# Pixels times channels of the largest tensor that is computed whole. The CPU kernels hold five such.
WHOLE_VALUES = 56 * 1024**2
LEAST_ROWS, MOST_ROWS = 64, 256
WORKING_BANDS = 4
_NEAR_SIGHTED = (Conv3x3, Bottleneck, Repeat, nn.Sequential, nn.LeakyReLU, nn.PixelShuffle)
_LAYERS = (Stem, MTSBlock, NonlinearLayer, MTS, MHG, GatedFeedForward, nn.Conv2d, nn.ModuleList, nn.ParameterList)


class Local:
    """A function whose output depends on rows up to `reach` beyond the windows. It is given None for no band."""

    def __init__(self, compute: Callable[..., Tensor], reach: int = 0) -> None:
        self.compute, self.reach = compute, reach
        self.lag = self.held = int(reach > 0)
        self.previous: Tensor | None = None
        self.last_rows: list[Tensor] = []

    def __call__(self, band: Tensor | None, *others: Tensor) -> Tensor | None:
        output = None if band is None else self.compute(band, *others)
        if not self.reach:
            return output
        if band is not None and output is not None:
            self._mend(output, (band, *others))
        finished, self.previous = self.previous, output
        return finished

    def _mend(self, output: Tensor, inputs: Sequence[Tensor]) -> None:
        if self.previous is not None:
            sides = zip(self.last_rows, inputs, strict=True)
            seam = self.compute(*(torch.cat([above, below[:, :, : 2 * self.reach]], 2) for above, below in sides))
            rows = self.reach * output.shape[2] // inputs[0].shape[2]
            self.previous[:, :, -rows:] = seam[:, :, rows : 2 * rows]
            output[:, :, :rows] = seam[:, :, 2 * rows : 3 * rows]
        self.last_rows = [x[:, :, -2 * self.reach :].clone() for x in inputs]


class Residual:
    """merge(stages(x), x)."""

    def __init__(self, stages: Sequence["Stage"], merge: Local) -> None:
        self.stages, self.merge = stages, merge
        self.waiting: deque[Tensor] = deque()
        inner_lag = sum(stage.lag for stage in stages)
        self.lag: int = inner_lag + merge.lag
        self.held: int = inner_lag + sum(stage.held for stage in stages) + merge.held

    def __call__(self, band: Tensor | None) -> Tensor | None:
        if band is not None:
            self.waiting.append(band)
        for stage in self.stages:
            band = stage(band)
        return self.merge(None) if band is None else self.merge(band, self.waiting.popleft())


Stage = Local | Residual


class _Unsuited(Exception):
    pass


def _stage(part: Any) -> Stage:
    """A part is a module, a function of each pixel, or (parts, merge) for merge(parts(x), x)."""
    if isinstance(part, tuple):
        return Residual([_stage(inner) for inner in part[0]], _convolutions(part[1]))
    if isinstance(part, MTSBlock):
        return _stage((part.layers, part.conv))
    if isinstance(part, NonlinearLayer | Stem):
        return Residual([Local(part.within_windows)], Local(part.across_windows, part.reach))
    return _convolutions(part) if isinstance(part, nn.Module) and not isinstance(part, MTS) else Local(part)


def _convolutions(module: nn.Module) -> Local:
    parts = list(module.modules())
    if not all(type(part) in _NEAR_SIGHTED or getattr(part, "kernel_size", None) == (1, 1) for part in parts):
        raise _Unsuited
    return Local(module, sum(isinstance(part, Conv3x3) for part in parts))


class Pipeline:
    """A network's stages, good for one batch."""

    def __init__(self, stages: Sequence[Stage], channels: int, grid: int, upscale: int) -> None:
        self.stages, self.upscale, self.least_rows = stages, upscale, -(-LEAST_ROWS // grid) * grid
        bands = sum(stage.held for stage in stages) + WORKING_BANDS + 2 * (upscale**2 - 1)
        self.widest = 5 * WHOLE_VALUES // (bands * channels * self.least_rows)  # in no more memory than those five

    def __call__(self, x: Tensor) -> Tensor | None:
        # Taller bands have fewer seams, which is worth half the memory at most.
        rows = self.least_rows * max(1, min(self.widest // (2 * len(x) * x.shape[3]), MOST_ROWS // self.least_rows))
        output, top = None, 0
        for band in chain(x.split(rows, 2), repeat(None, sum(stage.lag for stage in self.stages))):
            for stage in self.stages:
                band = stage(band)
            if band is not None:
                if output is None:
                    output = band.new_empty(*band.shape[:2], x.shape[2] * self.upscale, band.shape[3])
                output[:, :, top : top + band.shape[2]] = band
                top += band.shape[2]
        free_idle()  # the caller's copies of the whole image would come on top of the bands
        return output


def whole_pixels(channels: int, upscale: int) -> int:
    """The most pixels to compute at once. An upsampler's features count too."""
    return WHOLE_VALUES // (channels * max(1, upscale**2 // 2))


def _channels(network: nn.Module) -> int:
    return next(module.out_channels for module in network.modules() if isinstance(module, MTS))


def pipeline(network: Any) -> Pipeline | None:
    """None off the CPU, for a compiled network, and where a user's module or hook may need the whole image."""
    modules = list(network.modules())[1:]
    is_stock = all(
        type(one) in _NEAR_SIGHTED + _LAYERS and not one._forward_hooks and not one._forward_pre_hooks
        for one in modules
    )
    grid = network.size_multiple[0]
    is_compiled = getattr(network, "_compiled_call_impl", None) is not None
    if is_compiled or not is_stock or any(grid % one.size_multiple[0] for one in modules if isinstance(one, MTS)):
        return None
    with suppress(_Unsuited):
        if next(network.parameters()).is_cpu:
            return Pipeline([_stage(part) for part in network.parts()], _channels(network), grid, network.upscale)
    return None


def in_bands(network: Any, x: Tensor) -> Tensor | None:
    """The output of `network.parts()` for whole windows, or None where it is better computed at once."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or is_being_transformed():
        return None
    if x.shape[2] <= LEAST_ROWS or x[:, 0].numel() <= whole_pixels(_channels(network), network.upscale):
        return None
    run = pipeline(network)
    return None if run is None else run(x)
