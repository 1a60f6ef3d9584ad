"""Inference on a large image, one band of rows at a time, with the whole image's result.

Bands hold whole windows, so MTS layers need no overlap. Whatever reads neighbouring pixels runs on
each band alone, and again on the few rows around each seam, to mend them. So it passes a band on
only when the next has arrived.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch.kernels.cpu.memory import free_idle, round_up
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
    """The network may need the whole image."""


def _stage(part: Any) -> Stage:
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
        self.stages, self.upscale, self.least_rows = stages, upscale, round_up(LEAST_ROWS, grid)
        bands = sum(stage.held for stage in stages) + WORKING_BANDS + 2 * (upscale**2 - 1)
        self.widest = 5 * WHOLE_VALUES // (bands * channels * self.least_rows)  # in no more memory than those five

    def __call__(self, x: Tensor) -> Any:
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


def whole_pixels(network: nn.Module) -> int:
    """The most pixels to compute at once. An upsampler's features count too."""
    return WHOLE_VALUES // (_channels(network) * max(1, getattr(network, "upscale", 1) ** 2 // 2))


def _channels(network: nn.Module) -> int:
    """The width of any network: that of its MTS layers or, if it has none, of its convolutions."""
    widths = [layer.out_channels for layer in network.modules() if isinstance(layer, MTS)]
    channels = (conv.in_channels // conv.groups for conv in network.modules() if isinstance(conv, nn.Conv2d))
    return max(widths or channels, default=1)


def _stages(network: Any) -> list[Stage]:
    if getattr(network, "_compiled_call_impl", None) is not None or not next(network.parameters()).is_cpu:
        raise _Unsuited
    for one in list(network.modules())[1:]:
        is_changed = type(one) not in _NEAR_SIGHTED + _LAYERS or one._forward_hooks or one._forward_pre_hooks
        if is_changed or (isinstance(one, MTS) and network.size_multiple[0] % one.size_multiple[0]):
            raise _Unsuited
    blocks: Any = getattr(network, "blocks", None)
    return [_stage(inner) for part in network.parts() for inner in (part if part is blocks else [part])]


def pipeline(network: Any) -> Pipeline | None:
    """None off the CPU, for a compiled network, and where a user's module or hook may need the whole image."""
    try:
        return Pipeline(_stages(network), _channels(network), network.size_multiple[0], network.upscale)
    except _Unsuited:
        return None


def run_parts(network: Any, x: Tensor) -> Tensor:
    """Run `network.parts()` on whole windows: in bands if the image is large, and otherwise at once.

    A part is a module, a function of each pixel, or (parts, merge) for merge(parts(x), x).
    """
    is_plain_inference = not (torch.is_grad_enabled() or torch.compiler.is_compiling() or is_being_transformed())
    is_large = is_plain_inference and x.is_cpu and x.shape[2] > LEAST_ROWS and x[:, 0].numel() > whole_pixels(network)
    if is_large and (run := pipeline(network)) is not None:
        return run(x)
    for part in network.parts():
        x = part[1](part[0](x), x) if isinstance(part, tuple) else part(x)
    return x
