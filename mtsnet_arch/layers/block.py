"""The nonlinear layer, and the residual block made of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, as_residual, require_counts, require_flags, require_list
from mtsnet_arch.layers.convolution import convolution_macs, residual_convolution
from mtsnet_arch.layers.feed_forward import GatedFeedForward
from mtsnet_arch.layers.gate import MHG
from mtsnet_arch.layers.limits import require_within_limits
from mtsnet_arch.layers.mts import MTS, Windows
from mtsnet_arch.layers.padding import common_multiple, crop, pad_reflect, padded_size
from mtsnet_arch.layers.stages import Local, Residual, Stage, convolutions

# What the released networks use: every window in a block's first layer, all but the largest after it.
DEFAULT_WINDOW_SCHEDULE = ((8, 16, 32, 64), (8, 16, 32))


class NonlinearLayer(nn.Module):
    """The paper's MTSNL: x + alpha * MHG(MTS(norm(x))), then the gated feed-forward.

    Args:
        channels: C, in and out.
        window_sizes, num_terms: of the MTS layer.
        num_heads, num_groups: of the gate.
        mlp_ratio: of the feed-forward.
        residual_scale: the first value of alpha and beta, which are learnt per channel.
        use_gate: false takes the gate out, for ablations, and leaves x + alpha * MTS(norm(x)).
        backend: "auto", or the name of the one back end to use.
    """

    def __init__(
        self,
        channels: int,
        window_sizes: Windows = (8, 16, 32, 64),
        num_terms: int = 3,
        num_heads: int = 4,
        mlp_ratio: float = 2.2,
        residual_scale: float = 1.0,
        num_groups: int | None = None,
        use_gate: bool = True,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(channels=channels)
        require_flags(use_gate=use_gate)
        require_within_limits(
            channels=channels, window_sizes=window_sizes, num_terms=num_terms, num_heads=num_heads, mlp_ratio=mlp_ratio
        )
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.norm_weight = nn.Parameter(torch.ones(channels, **factory))
        self.norm_bias = nn.Parameter(torch.zeros(channels, **factory))
        self.mts = MTS(channels, channels, window_sizes, num_terms, backend=backend, **factory)
        self.gate = MHG(channels, num_heads, num_groups, backend=backend, **factory) if use_gate else None
        self.scale = nn.Parameter(torch.full((channels,), float(residual_scale), **factory))
        self.feed_forward = GatedFeedForward(channels, mlp_ratio, residual_scale, backend=backend, **factory)
        self.size_multiple = self.mts.size_multiple

    def forward(self, x: Tensor) -> Tensor:
        ops.check_image(x, self.mts.in_channels)
        y = pad_reflect(as_residual(x, self.scale), self.size_multiple)
        return crop(self.across_windows(self.within_windows(y), y), x.shape[2], x.shape[3])

    def within_windows(self, x: Tensor) -> Tensor:
        return self.mts.apply_scales(x, self.mts.scales(), self.norm_weight, self.norm_bias)

    def across_windows(self, mixed: Tensor, x: Tensor) -> Tensor:
        gated = x + mixed * self.scale[:, None, None] if self.gate is None else self.gate(mixed, x, self.scale)
        del mixed  # lets inference reuse its memory
        return self.feed_forward(gated)

    def stage(self) -> Stage:
        return Residual([Local(self.within_windows, grid=self.size_multiple[0])], Local(self.across_windows, reach=2))

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        height, width = padded_size(height, width, self.size_multiple)
        parts = sum(part.count_macs(height, width) for part in (self.mts, self.gate, self.feed_forward) if part)
        return parts + self.scale.numel() * height * width


def window_schedule(window_sizes: Sequence[Windows] | Sequence[int], depth: int) -> list[Windows]:
    """The windows of each layer of a block."""
    schedule = require_list("window_sizes", window_sizes)
    nested = [isinstance(entry, list | tuple) for entry in schedule]
    if any(nested) and not all(nested):
        raise InputError(f"window_sizes must be a list of sides or one list per layer, got {window_sizes!r}")
    schedule = schedule if all(nested) else [schedule]
    return [schedule[min(index, len(schedule) - 1)] for index in range(depth)]


class MTSBlock(nn.Module):
    """x + conv(layers(x)), for a stack of nonlinear layers.

    Args:
        channels: C, in and out.
        depth: L, the number of layers.
        window_sizes: one list of windows per layer, the last serving all remaining layers.
            A flat list of sides serves every layer.
        resi_connection: "1conv" or "3conv", as in SwinIR.
        use_checkpoint: keep only each layer's input for the backward pass, and recompute the rest.
        num_terms, num_heads, mlp_ratio, residual_scale, num_groups, use_gate, backend: as in `NonlinearLayer`.

    Example:
        >>> MTSBlock(16, depth=2)(torch.rand(1, 16, 20, 30)).shape
        torch.Size([1, 16, 20, 30])
    """

    def __init__(
        self,
        channels: int = 56,
        depth: int = 4,
        window_sizes: Sequence[Windows] | Sequence[int] = DEFAULT_WINDOW_SCHEDULE,
        num_terms: int = 3,
        num_heads: int = 4,
        mlp_ratio: float = 2.2,
        residual_scale: float = 1.0,
        num_groups: int | None = None,
        resi_connection: str = "1conv",
        use_checkpoint: bool = False,
        use_gate: bool = True,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(channels=channels, depth=depth)
        require_flags(use_checkpoint=use_checkpoint)
        require_within_limits(depth=depth)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        shared = (num_terms, num_heads, mlp_ratio, residual_scale, num_groups, use_gate)
        schedule = window_schedule(window_sizes, depth)
        layers = [NonlinearLayer(channels, windows, *shared, backend=backend, **factory) for windows in schedule]
        self.layers: Any = nn.ModuleList(layers)
        self.conv = residual_convolution(channels, resi_connection, backend, **factory)
        self.channels, self.use_checkpoint = channels, use_checkpoint
        self.size_multiple = common_multiple(layer.size_multiple for layer in layers)

    def forward(self, x: Tensor) -> Tensor:
        ops.check_image(x, self.channels)
        y = padded = pad_reflect(as_residual(x, self.layers[0].scale), self.size_multiple)
        for layer in self.layers:
            recompute = self.use_checkpoint and torch.is_grad_enabled()
            y = checkpoint(layer, y, use_reentrant=False, preserve_rng_state=False) if recompute else layer(y)
        return crop(self.conv(y, padded), x.shape[2], x.shape[3])

    def stage(self) -> Stage:
        return Residual([layer.stage() for layer in self.layers], convolutions(self.conv))

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        size = padded_size(height, width, self.size_multiple)
        return total_macs(self.layers, *size) + convolution_macs(self.conv, *size)


def total_macs(modules: Any, height: int, width: int) -> int:
    return sum(module.count_macs(height, width) for module in modules)
