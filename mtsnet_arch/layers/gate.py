"""The multi-head gate."""

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, FusedLayer, require_counts
from mtsnet_arch.layers.convolution import conv3x3, convolution_macs


class MHG(FusedLayer):
    """Eq. 14: the sum over heads of a product of two grouped 1x1, then depthwise 3x3, convolutions.

    Args:
        channels: C, in and out.
        num_heads: H.
        num_groups: groups of the 1x1 convolution. By default each head reads its own share of the channels.
        backend: "auto", or the name of the one back end to use.

    Example:
        >>> MHG(56)(torch.rand(1, 56, 20, 30)).shape
        torch.Size([1, 56, 20, 30])
    """

    def __init__(
        self,
        channels: int,
        num_heads: int = 4,
        num_groups: int | None = None,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(backend)
        name, groups = ("num_heads", num_heads) if num_groups is None else ("num_groups", num_groups)
        require_counts(channels=channels, num_heads=num_heads, num_groups=groups)
        if channels % groups:
            raise InputError(f"{name} ({groups}) must divide the number of channels ({channels})")
        self.channels, self.num_heads = channels, num_heads
        wide = 2 * num_heads * channels
        self.expand = nn.Conv2d(channels, wide, 1, groups=groups, device=device, dtype=dtype)
        self.depthwise = conv3x3(wide, wide, bias=False, groups=wide, device=device, dtype=dtype)

    def forward(self, x: Tensor, residual: Tensor | None = None, scale: Tensor | None = None) -> Tensor:
        """`residual + scale * gate(x)` in one pass, with `scale` of shape [C]."""
        ops.check_image(x, self.channels)
        depthwise = self.depthwise.weight.squeeze(1)
        if scale is not None:  # scaling one side of each product scales the result
            both_sides = torch.cat([scale, torch.ones_like(scale)]).repeat(self.num_heads)
            depthwise = depthwise * both_sides[:, None, None]
        assert self.expand.bias is not None
        return ops.multi_head_gate(
            x, residual, self.expand.weight.flatten(1), self.expand.bias, depthwise, backend=self.backend
        )

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        return convolution_macs(self, height, width)
