"""The gated feed-forward, with its norm and residual."""

from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, FusedLayer, require_counts, require_positive
from mtsnet_arch.layers.convolution import conv3x3, convolution_macs
from mtsnet_arch.layers.limits import require_within_limits


class GatedFeedForward(FusedLayer):
    """x + beta * project(DWG(norm(x))), where DWG is the depthwise gate of Eq. 12.

    Args:
        channels: C, in and out.
        mlp_ratio: the hidden width is `int(mlp_ratio * channels)`.
        residual_scale: the first value of beta, which is learnt per channel.
        backend: "auto", or the name of the one back end to use.

    Example:
        >>> GatedFeedForward(56)(torch.rand(1, 56, 20, 30)).shape
        torch.Size([1, 56, 20, 30])
    """

    def __init__(
        self,
        channels: int,
        mlp_ratio: float = 2.2,
        residual_scale: float = 1.0,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(backend)
        require_counts(channels=channels)
        require_positive(mlp_ratio=mlp_ratio)
        require_within_limits(channels=channels, mlp_ratio=mlp_ratio)
        hidden = int(mlp_ratio * channels)
        if hidden == 0:
            raise InputError(f"mlp_ratio {mlp_ratio} leaves no hidden channel at a width of {channels}")
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.norm_weight = nn.Parameter(torch.ones(channels, **factory))
        self.norm_bias = nn.Parameter(torch.zeros(channels, **factory))
        self.expand = nn.Conv2d(channels, 2 * hidden, 1, bias=False, **factory)
        self.depthwise = conv3x3(2 * hidden, 2 * hidden, bias=False, groups=2 * hidden, **factory)
        self.project = nn.Conv2d(hidden, channels, 1, bias=False, **factory)
        self.scale = nn.Parameter(torch.full((channels,), float(residual_scale), **factory))

    def forward(self, x: Tensor) -> Tensor:
        # The norm's weight and bias, and beta, fold into the 1x1 convolutions beside them.
        expand = self.expand.weight.flatten(1)
        return ops.gated_feed_forward(
            x,
            expand * self.norm_weight,
            (expand * self.norm_bias).sum(1),
            self.depthwise.weight.squeeze(1),
            self.project.weight.flatten(1) * self.scale.unsqueeze(1),
            backend=self.backend,
        )

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        return convolution_macs(self, height, width) + self.scale.numel() * height * width
