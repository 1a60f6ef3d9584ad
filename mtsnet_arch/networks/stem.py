"""MTSNet's first layer."""

from typing import Any

from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.layers import MTS
from mtsnet_arch.layers.convolution import conv3x3, convolution_macs
from mtsnet_arch.layers.mts import Windows
from mtsnet_arch.layers.stages import Local, Residual, Stage


class Stem(nn.Module):
    """Eq. 10: an MTS layer beside a 3x3 convolution, merged by a 1x1 convolution.

    All of it is linear, so the merge folds into the weights of both branches.
    """

    def __init__(self, in_chans: int, channels: int, windows: Windows, terms: int, backend: str, **factory: Any):
        super().__init__()
        self.mts = MTS(in_chans, channels, windows, terms, backend=backend, **factory)
        self.conv = conv3x3(in_chans, channels, bias=False, **factory)
        self.merge = nn.Conv2d(2 * channels, channels, 1, bias=False, **factory)

    def forward(self, x: Tensor) -> Tensor:
        return self.across_windows(self.within_windows(x), x)

    def within_windows(self, x: Tensor) -> Tensor:
        merge = self.merge.weight.flatten(1).chunk(2, 1)[0].T
        scales = [(height, width, channels @ merge) for height, width, channels in self.mts.scales()]
        return self.mts.apply_scales(x, scales)

    def across_windows(self, mixed: Tensor, x: Tensor) -> Tensor:
        kernel = self.merge.weight.flatten(1).chunk(2, 1)[1] @ self.conv.weight.flatten(1)
        return ops.convolve(x, mixed, kernel.view(self.conv.weight.shape), None, backend=self.mts.backend)

    def stage(self) -> Stage:
        return Residual([Local(self.within_windows)], Local(self.across_windows, reach=1))

    def count_macs(self, height: int, width: int) -> int:
        return self.mts.count_macs(height, width) + convolution_macs(self, height, width)
