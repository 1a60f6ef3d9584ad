"""The multi-head gate."""

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, FusedLayer, require_counts
from mtsnet_arch.layers.limits import require_within_limits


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
        require_within_limits(channels=channels, num_heads=num_heads)
        if channels % groups:
            raise InputError(f"{name} ({groups}) must divide the number of channels ({channels})")
        self.channels, self.num_heads = channels, num_heads
        # [head, side of the product, channel, ...], so that the settings can be read from the shapes.
        rows = (num_heads, 2, channels)
        self.expand = nn.Parameter(torch.empty(*rows, channels // groups, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(rows, device=device, dtype=dtype))
        self.depthwise = nn.Parameter(torch.empty(*rows, 9, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As nn.Conv2d does."""
        group_width = self.expand.shape[3]
        for parameter, fan_in in ((self.expand, group_width), (self.bias, group_width), (self.depthwise, 9)):
            nn.init.uniform_(parameter, -(fan_in**-0.5), fan_in**-0.5)

    def forward(self, x: Tensor, residual: Tensor | None = None, scale: Tensor | None = None) -> Tensor:
        """`residual + scale * gate(x)` in one pass, with `scale` of shape [C]."""
        ops.check_image(x, self.channels)
        depthwise: Tensor = self.depthwise
        if scale is not None:  # scaling one side of each product scales the result
            depthwise = depthwise * torch.cat([scale, torch.ones_like(scale)]).view(2, -1, 1)
        weights = self.expand.flatten(0, 2), self.bias.flatten(), depthwise.reshape(-1, 3, 3)
        return ops.multi_head_gate(x, residual, *weights, backend=self.backend)

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        return (self.expand.numel() + self.depthwise.numel()) * height * width

    def extra_repr(self) -> str:
        return f"{self.channels}, num_heads={self.num_heads}"
