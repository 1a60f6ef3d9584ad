"""The tensor sum on NVIDIA GPUs.

One kernel applies the spatial factors of every scale and term, and one library product the channel factors.
Between them lies a workspace with a plane for each term and channel, so a large input runs in pieces.
With the factors transposed, the same steps give the input's gradient, and on the way those of the factors.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import launch, tensor_sum_tiles, tuning
from mtsnet_arch.kernels.cuda.launch import allocate, ceil_div
from mtsnet_arch.kernels.cuda.norm import norm_backward, stage
from mtsnet_arch.kernels.cuda.pixel_sums import sum_outer_products


def forward(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor) -> Tensor:
    return LinearMap(precision, factors).apply(_staged(precision, x, norm_weight, norm_bias))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor
) -> list[Tensor | None]:
    x, grad = x.contiguous(), grad.to(precision)
    staged = _staged(precision, x, norm_weight, norm_bias)
    adjoint = LinearMap(precision, factors, transposed=True)
    if adjoint.channels_first:
        grad_x, grad_factors = adjoint.apply(grad), LinearMap(precision, factors).differentiate(staged, grad, None)
    else:
        grad_x = allocate(x, precision, *x.shape)
        grad_factors = adjoint.differentiate(grad, staged, grad_x)
    if norm_weight is None:
        return [grad_x, None, None, *grad_factors]
    return [*norm_backward(grad_x, x, norm_weight.contiguous()), *grad_factors]


def _staged(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any) -> Tensor:
    """The input, normalised and rounded once, because every term reads all of it."""
    if norm_weight is None:
        return x.to(precision)
    staged = allocate(x, precision, *x.shape)
    stage(x.contiguous().flatten(2), staged.flatten(2).mT, True, norm_weight.contiguous(), norm_bias.contiguous())
    return staged


class LinearMap:
    """The sum over scales and terms, or its transpose."""

    def __init__(self, precision: torch.dtype, factors: Sequence[Tensor], transposed: bool = False) -> None:
        self.precision, self.transposed = precision, transposed
        self.mode = launch.product_mode(precision, convolution=False)
        self.spatial = tuple(one.float().contiguous() for index, one in enumerate(factors) if index % 3 < 2)
        along_channels = torch.cat(list(factors[2::3])).to(precision)
        self.along_channels = along_channels.mT if transposed else along_channels
        self.terms, self.channels, self.out_channels = self.along_channels.shape
        self.channels_first = 2 * self.out_channels <= self.channels  # the workspace is then the smaller

        self.scale_terms = [factor.shape[0] for factor in factors[::3]]
        sizes = [factor.shape[:0:-1] if transposed else factor.shape[1:] for factor in self.spatial]
        self.heights, self.widths = sizes[::2], sizes[1::2]
        scales = zip(accumulate(self.scale_terms, initial=0), self.heights, self.widths, strict=False)
        self.layout: dict[str, Any] = {
            "SCALES": tuple(number for first, down, across in scales for number in (first, *down, *across)),
            "TRANSPOSED": transposed,
            "BLOCK_ROWS": tuning.spatial_side(precision, max(map(max, self.heights))),
            "BLOCK_COLUMNS": tuning.spatial_side(precision, max(map(max, self.widths))),
        }

    def apply(self, x: Tensor) -> Tensor:
        out = allocate(x, self.precision, len(x), self.out_channels, *self._output_size(x))
        planes = self.terms * (2 * self.out_channels if self.channels_first else self.channels)
        for piece, out_piece in self._pieces(planes, x, out):
            if self.channels_first:
                mixed = self._for_each_term(self.along_channels.mT, piece)
                torch.sum(self._spatial_products(mixed)[0], 1, out=out_piece)
            else:
                self._sum_terms(self._spatial_products(piece)[0], out_piece)
        return out

    def differentiate(self, x: Tensor, partner: Tensor, out: Tensor | None) -> list[Tensor]:
        """The gradients of sum(apply(x) * partner) for the factors as they were given. It fills `out` on the way."""
        totals: list[Tensor] = []
        outputs = (partner,) if out is None else (partner, out)
        for piece, other, *out_piece in self._pieces(2 * self.terms * self.channels, x, *outputs):
            spatial, partial = self._spatial_products(piece, self._for_each_term(self.along_channels, other))
            for target in out_piece:
                self._sum_terms(spatial, target)
            planes = spatial.view(len(piece), 1, self.terms * self.channels, -1).mT
            by_channel = sum_outer_products(planes, other.flatten(2).mT[:, None], other.shape[3], self.mode)
            totals = launch.add_up(totals, [partial.sum(0), by_channel])
            del spatial, planes  # before the next piece needs their memory
        grads = tuple(allocate(x, torch.float32, *factor.shape) for factor in self.spatial)
        launch.launch(tensor_sum_tiles.sum_diagonal_blocks, (self.terms,), totals[0], grads, **self.layout)
        by_channel = totals[1].view(self.along_channels.shape)
        by_scale = (by_channel.mT if self.transposed else by_channel).split(self.scale_terms)
        copies = (part.clone(memory_format=torch.contiguous_format) for part in by_scale)  # results may not alias
        return [grad for scale in zip(grads[::2], grads[1::2], copies, strict=True) for grad in scale]

    def _output_size(self, x: Tensor) -> tuple[int, int]:
        (high, out_high), (wide, out_wide) = self.heights[0], self.widths[0]
        return x.shape[-2] // high * out_high, x.shape[-1] // wide * out_wide

    def _pieces(self, planes: int, x: Tensor, *outputs: Tensor) -> Iterator[Sequence[Tensor]]:
        """Matching runs of images, or of rows of whole windows, whose workspace of `planes` fits the limit."""
        (height, width), (out_height, out_width) = x.shape[2:], outputs[0].shape[2:]
        workspace = planes * max(height * width, out_height * out_width) * self.precision.itemsize
        if workspace <= launch.WORKSPACE_BYTES:
            yield from launch.runs_of_images(workspace, x, *outputs)
            return
        grid = math.lcm(*(high for high, _ in self.heights))
        rows = grid * max(1, launch.WORKSPACE_BYTES * height // (workspace * grid))
        for image, *others in launch.runs_of_images(workspace, x, *outputs):
            bands = (other.split(rows * out_height // height, 2) for other in others)
            yield from zip(image.split(rows, 2), *bands, strict=True)

    def _for_each_term(self, matrices: Tensor, x: Tensor) -> Tensor:
        """[T, D, C] and [B, C, H, W] give [B, T, D, H, W]."""
        out = allocate(x, self.precision, len(x), *matrices.shape[:2], *x.shape[2:])
        stacked = matrices.flatten(0, 1).expand(len(x), -1, -1)
        torch.bmm(stacked, x.flatten(2), out=out.view(len(x), stacked.shape[1], -1))
        return out

    def _sum_terms(self, spatial: Tensor, out: Tensor) -> None:
        stacked = self.along_channels.flatten(0, 1).T.expand(len(out), -1, -1)
        torch.bmm(stacked, spatial.view(len(out), stacked.shape[2], -1), out=out.flatten(2))

    def _spatial_products(self, x: Tensor, partner: Tensor | None = None) -> tuple[Tensor, Any]:
        """[B, C, H, W] or [B, T, C, H, W] to [B, T, C, H', W']; and, given a partner, partial sums of gradients."""
        batch, (channels, height, width), size = len(x), x.shape[-3:], self._output_size(x)
        block_rows, block_columns = self.layout["BLOCK_ROWS"], self.layout["BLOCK_COLUMNS"]
        rows = [block_rows // max(sizes) * sizes[0] for sizes in self.heights]
        columns = [[block_columns // max(sizes) * size for size in sizes] for sizes in self.widths]
        tiles = max(
            ceil_div(height, down) * ceil_div(width, across[0]) for down, across in zip(rows, columns, strict=True)
        )
        programs, settings = tuning.spatial_products(self.precision, max(block_rows, block_columns))
        shares, steps = launch.share_steps(batch * channels * tiles, self.terms, programs)
        out = allocate(x, self.precision, batch, self.terms, channels, *size)
        diagonals = shares, self.terms, block_rows**2 + block_columns**2
        partial = None if partner is None else allocate(x, torch.float32, *diagonals)
        launch.launch(
            tensor_sum_tiles.spatial_products,
            (self.terms, shares),  # programs that read the same tiles run together, and share the cache
            *(x.contiguous(), self.spatial, out, partner, partial, batch, channels, height, width, *size, steps),
            PER_TERM=x.ndim == 5,
            ALIGNED=math.gcd(16, *(side for sides in columns for side in sides)),
            MODE=self.mode,
            **self.layout,
            **settings,
        )
        return out, partial
