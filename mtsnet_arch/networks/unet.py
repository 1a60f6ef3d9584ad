"""A U-shaped network, with an MTS block at its coarsest level."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers import MTS, MTSBlock
from mtsnet_arch.layers.base import Device, as_residual, count_list, require_counts
from mtsnet_arch.layers.convolution import Conv3x3, convolution_macs
from mtsnet_arch.layers.limits import require_total_depth, require_within_limits
from mtsnet_arch.layers.mts import Windows
from mtsnet_arch.layers.padding import crop, pad_reflect, padded_size
from mtsnet_arch.layers.stages import Local, Resampling, Residual, Stage, convolutions
from mtsnet_arch.networks.bands import BandedNetwork
from mtsnet_arch.networks.base import Settings, State
from mtsnet_arch.networks.reading import block_settings, indices, numbered, pick, under
from mtsnet_arch.rounding import ceil_div

MOST_LEVELS = 6
IMAGE_GAIN = 4  # brings a centred photo to about unit variance
LEAK = 0.1
RESIDUAL_SCALE = 0.3  # of the MTS block's layers, at first


class ConvolutionPair(nn.Module):
    """x + conv(leaky_relu(conv(x)))."""

    def __init__(self, channels: int, backend: str, **factory: Any) -> None:
        super().__init__()
        self.first, self.second = (Conv3x3(channels, channels, backend, **factory) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(F.leaky_relu_(self.first(x), LEAK), x)


class Level(nn.Module):
    """What one resolution does on the way down, and on the way back up."""

    def __init__(self, channels: int, channels_below: int, depth: int, backend: str, **factory: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = (
            nn.Sequential(*(ConvolutionPair(channels, backend, **factory) for _ in range(depth))) for _ in range(2)
        )
        self.down = nn.Conv2d(4 * channels, channels_below, 1, bias=False, **factory)
        self.up = nn.Conv2d(channels_below, 4 * channels, 1, bias=False, **factory)

    def reduce(self, x: Tensor) -> Tensor:
        """`down` after a pixel unshuffle, in one pass."""
        kernel = self.down.weight.flatten(1).unflatten(1, (-1, 2, 2))
        with _without_cpu_autocast():
            return as_residual(F.conv2d(x.to(kernel.dtype), kernel, stride=2), kernel)

    def enlarge(self, x: Tensor) -> Tensor:
        """A pixel shuffle after `up`. On a CPU this takes half the time of a transposed convolution."""
        batch, _, height, width = x.shape
        matrix = self.up.weight.flatten(1)
        with _without_cpu_autocast():
            mixed = torch.bmm(matrix.expand(batch, -1, -1), x.flatten(2).to(matrix.dtype))
        blocks = mixed.view(batch, self.up.out_channels // 4, 2, 2, height, width).permute(0, 1, 4, 2, 5, 3)
        return as_residual(blocks.reshape(*blocks.shape[:2], 2 * height, 2 * width), matrix)

    def stages(self, below: list[Stage]) -> list[Stage]:
        detour = Residual([Resampling(self.reduce, 2, 1), *below, Resampling(self.enlarge, 1, 2)], Local(Tensor.add_))
        return [*map(convolutions, self.encoder), detour, *map(convolutions, self.decoder)]

    def count_macs(self, height: int, width: int) -> int:
        pairs = convolution_macs(self.encoder, height, width) + convolution_macs(self.decoder, height, width)
        return pairs + (self.down.weight.numel() + self.up.weight.numel()) * (height // 2) * (width // 2)


def _without_cpu_autocast() -> torch.autocast:
    """The CPU kernels on both sides read and write float32, and many processors only emulate 16 bits."""
    return torch.autocast("cpu", enabled=False)


class MTSUNet(BandedNetwork):
    """Convolutions restore fine detail, and an MTS block below them sees far for little. It is not in the papers.

    Args:
        widths: the channels of each level. The first has the image's resolution, and each later one half of the last.
        depths: for each level, the pairs of convolutions on each side of the U. The last is the MTS block's layers.
        in_chans: channels of the image.
        window_sizes: as in `MTSBlock`, in pixels of the last level.
        num_terms, num_heads, mlp_ratio, num_groups, use_gate, backend: as in `MTSBlock`.

    Example:
        >>> MTSUNet()(torch.rand(1, 3, 50, 70)).shape
        torch.Size([1, 3, 50, 70])
    """

    telling_keys = ("levels.0.down.weight", "block.layers.0.mts.along_channels.0")

    def __init__(
        self,
        widths: Sequence[int] = (24, 48, 96),
        depths: Sequence[int] = (1, 2, 3),
        in_chans: int = 3,
        window_sizes: Sequence[Windows] | Sequence[int] = (8,),
        num_terms: int = 1,
        num_heads: int = 2,
        mlp_ratio: float = 2.0,
        num_groups: int | None = None,
        use_gate: bool = True,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        widths, depths = count_list("widths", widths), count_list("depths", depths)
        require_counts(in_chans=in_chans)
        require_within_limits(widths=widths, in_chans=in_chans)
        require_total_depth(depths)
        if len(widths) != len(depths) or not 2 <= len(widths) <= MOST_LEVELS:
            raise InputError(
                f"widths and depths need one entry for each of 2 to {MOST_LEVELS} levels, got {widths} and {depths}"
            )
        factory: dict[str, Any] = {"backend": backend, "device": device, "dtype": dtype}
        self.stem = Conv3x3(in_chans, widths[0], **factory)
        self.levels: Any = nn.ModuleList(
            Level(*pair, depth, **factory) for pair, depth in zip(pairwise(widths), depths[:-1], strict=True)
        )
        settings = (window_sizes, num_terms, num_heads, mlp_ratio, RESIDUAL_SCALE, num_groups)
        self.block = MTSBlock(widths[-1], depths[-1], *settings, use_gate=use_gate, **factory)
        self.head = Conv3x3(widths[0], in_chans, **factory)
        self.in_chans, self.stride = in_chans, 2 ** len(self.levels)
        self.size_multiple = self.block.size_multiple[0] * self.stride, self.block.size_multiple[1] * self.stride
        self.embed_dim = max(ceil_div(width, 2**level) for level, width in enumerate(widths))  # values in a row
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.get_parameter("bias").zero_()
            for layer in self.block.layers:
                _keep_pixels_in_place(layer.mts)
        self.finish_building()

    def forward(self, image: Tensor) -> Tensor:
        ops.check_image(image, self.in_chans)
        output = self.run_body((pad_reflect(image, self.size_multiple) - 0.5).mul_(IMAGE_GAIN).contiguous())
        return image.add(crop(output, image.shape[2], image.shape[3]).to(image.dtype), alpha=1 / IMAGE_GAIN)

    @override
    def body(self, x: Tensor) -> Tensor:
        x, skipped = as_residual(self.stem(x), self.stem.weight), []
        for level in self.levels:
            skipped.append(level.encoder(x))
            x = level.reduce(skipped[-1])
        x = self.block(x)
        for level in reversed(self.levels):
            x = level.decoder(level.enlarge(x).add_(skipped.pop()))
        return self.head(x)

    @override
    def stages(self) -> list[Stage]:
        stages = [self.block.stage()]
        for level in reversed(self.levels):
            stages = level.stages(stages)
        widened = Local(lambda x: as_residual(x, self.stem.weight))
        return [convolutions(self.stem), widened, *stages, convolutions(self.head)]

    @property
    @override
    def reach(self) -> int:
        """That of the convolutions, and one window. What lies further moves the output by less than a grey level."""
        in_levels = sum(4 * len(level.encoder) * 2**index for index, level in enumerate(self.levels))
        return 2 + in_levels + self.stride + max(self.size_multiple)

    @override
    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image, padding included."""
        height, width = padded_size(height, width, self.size_multiple)
        ends = convolution_macs(self.stem, height, width) + convolution_macs(self.head, height, width)
        parts = enumerate([*self.levels, self.block])
        return ends + sum(part.count_macs(height // 2**index, width // 2**index) for index, part in parts)

    @classmethod
    @override
    def read_settings(cls, state: State) -> Settings:
        levels, block = numbered(state, "levels"), block_settings(under(state, "block"))
        return {
            "widths": [*(level["down.weight"].shape[1] // 4 for level in levels), block["channels"]],
            "depths": [*(len(indices(level, "encoder")) for level in levels), block["depth"]],
            "in_chans": state["stem.weight"].shape[1],
            **pick(block, "window_sizes", "num_terms", "num_heads", "mlp_ratio", "num_groups", "use_gate"),
        }


def _keep_pixels_in_place(layer: MTS) -> None:
    """Start the spatial factors near the identity. Random ones scramble each window, which takes long to unlearn."""
    gain = (layer.num_terms * len(layer.window_sizes)) ** (-1 / 6)  # as `initialise_factor` keeps the energy
    for factor in (*layer.along_height, *layer.along_width):
        factor.mul_(0.1).diagonal(dim1=1, dim2=2).add_(gain)
