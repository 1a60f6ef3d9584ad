"""The multiscale tensor summation layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, FusedLayer, count_list, require_counts, require_list
from mtsnet_arch.layers.gts import initialise_factor
from mtsnet_arch.layers.limits import require_within_limits
from mtsnet_arch.layers.padding import Size, common_multiple, crop, pad_zeros, padded_size
from mtsnet_arch.ops.backends import takes_partial_windows
from mtsnet_arch.rounding import rescale

Windows = Sequence[int | Sequence[int]]
Scale = tuple[Tensor, Tensor, Tensor]


def parse_windows(name: str, windows: Any) -> tuple[Size, ...]:
    """(height, width) for each entry, which is one side or such a pair."""
    sizes = []
    for window in require_list(name, windows):
        sides = count_list(name, window if isinstance(window, list | tuple) else (window, window))
        if len(sides) != 2:
            raise InputError(f"each entry of {name} must be a side or a (height, width) pair, got {window!r}")
        sizes.append((sides[0], sides[1]))
    return tuple(sizes)


class MTS(FusedLayer):
    """Eq. 7: at each scale, a sum of T separable linear maps acts on every window; the scales are summed.

    An image that is not a whole number of windows is padded with zeros and the output cropped, so
    the layer is linear at every size.

    Args:
        in_channels, out_channels: C and D.
        window_sizes: w, one per scale: a side, or a (height, width) pair.
        num_terms: T.
        out_window_sizes: what each window becomes. Every scale must resize by the same factor.
        backend: "auto", or the name of the one back end to use.

    Example:
        >>> layer = MTS(3, 8, window_sizes=(8, 16), out_window_sizes=(4, 8))
        >>> y = layer(torch.rand(1, 3, 32, 48))
        >>> y.shape, layer.adjoint(y).shape
        (torch.Size([1, 8, 16, 24]), torch.Size([1, 3, 32, 48]))
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window_sizes: Windows = (8, 16, 32, 64),
        num_terms: int = 3,
        out_window_sizes: Windows | None = None,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(backend)
        require_counts(in_channels=in_channels, out_channels=out_channels, num_terms=num_terms)
        self.in_channels, self.out_channels, self.num_terms = in_channels, out_channels, num_terms
        self.window_sizes = parse_windows("window_sizes", window_sizes)
        self.out_window_sizes = (
            self.window_sizes if out_window_sizes is None else parse_windows("out_window_sizes", out_window_sizes)
        )
        if len(self.out_window_sizes) != len(self.window_sizes):
            raise InputError("out_window_sizes must have one entry for each of window_sizes")
        require_within_limits(in_channels=in_channels, out_channels=out_channels, num_terms=num_terms)
        require_within_limits(window_sizes=self.window_sizes, out_window_sizes=self.out_window_sizes)
        self.size_multiple = common_multiple(self.window_sizes)
        self.out_size_multiple = common_multiple(self.out_window_sizes)
        pairs = list(zip(self.window_sizes, self.out_window_sizes, strict=True))
        if any(self.output_size(*window) != out or self._input_size(*out) != window for window, out in pairs):
            raise InputError(f"out_window_sizes {out_window_sizes} must resize all of {window_sizes} by one factor")

        def factor(size: int, out_size: int) -> Tensor:
            return torch.empty(num_terms, size, out_size, device=device, dtype=dtype)

        self.along_height = nn.ParameterList(factor(window[0], out[0]) for window, out in pairs)
        self.along_width = nn.ParameterList(factor(window[1], out[1]) for window, out in pairs)
        self.along_channels = nn.ParameterList(factor(in_channels, out_channels) for _ in pairs)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for factor in self.parameters():
            initialise_factor(factor, self.num_terms * len(self.window_sizes), num_modes=3)

    def scales(self) -> list[Scale]:
        """Each scale's factors along height, width and channels, as [T, size in, size out]."""
        down, across, channels = self.along_height, self.along_width, self.along_channels
        names = map(str, range(len(self.window_sizes)))  # iterating over a ParameterList takes four times as long
        return [(getattr(down, name), getattr(across, name), getattr(channels, name)) for name in names]

    def forward(self, x: Tensor) -> Tensor:
        ops.check_image(x, self.in_channels)
        y = self.apply_scales(self._padded(x, self.size_multiple), self.scales())
        return crop(y, *self.output_size(x.shape[2], x.shape[3]))

    def adjoint(self, y: Tensor, size: Size | None = None) -> Tensor:
        """The transpose: <layer(x), y> = <x, layer.adjoint(y)>.

        `size` is x's height and width; shrinking windows need it when x is not a whole number of them.
        """
        ops.check_image(y, self.out_channels)
        size = size or self._input_size(y.shape[2], y.shape[3])
        if self.output_size(*size) != y.shape[2:]:
            raise InputError(f"an input of size {tuple(size)} does not give an output of size {tuple(y.shape[2:])}")
        transposed = [(height.mT, width.mT, channels.mT) for height, width, channels in self.scales()]
        return crop(self.apply_scales(self._padded(y, self.out_size_multiple), transposed), *size)

    def _padded(self, x: Tensor, multiple: Size) -> Tensor:
        return x if takes_partial_windows(self.backend, x) else pad_zeros(x, multiple)

    def apply_scales(
        self, x: Tensor, scales: Sequence[Scale], norm_weight: Tensor | None = None, norm_bias: Tensor | None = None
    ) -> Tensor:
        """The operation on a whole number of windows, for callers that fold a norm or other weights into it."""
        factors = [factor for scale in scales for factor in scale]
        return ops.tensor_sum(x, norm_weight, norm_bias, *factors, backend=self.backend)

    def output_size(self, height: int, width: int) -> Size:
        return _resized(height, width, self.window_sizes[0], self.out_window_sizes[0])

    def _input_size(self, height: int, width: int) -> Size:
        return _resized(height, width, self.out_window_sizes[0], self.window_sizes[0])

    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        height, width = padded_size(height, width, self.size_multiple)
        out_height, out_width = self.output_size(height, width)
        per_channel = sum(
            out_height * (width * window_height + out_width * (window_width + self.out_channels))
            for window_height, window_width in self.window_sizes
        )
        return self.num_terms * self.in_channels * per_channel

    def extra_repr(self) -> str:
        resized = "" if self.out_window_sizes == self.window_sizes else f", out_window_sizes={self.out_window_sizes}"
        return (
            f"{self.in_channels}, {self.out_channels}, window_sizes={self.window_sizes}, "
            f"num_terms={self.num_terms}{resized}"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"  # the lists of factors would fill every log


def _resized(height: int, width: int, window: Size, out_window: Size) -> Size:
    return rescale(height, window[0], out_window[0]), rescale(width, window[1], out_window[1])
