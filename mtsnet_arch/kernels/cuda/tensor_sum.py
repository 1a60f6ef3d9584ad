"""The tensor sum on NVIDIA GPUs.

One kernel applies the spatial factors of every scale and term, and one library product the channel factors.
Between them lies a workspace with a plane for each term and channel, so a large input runs in pieces.
With the factors transposed, the same steps give the input's gradient, and on the way those of the factors.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import launch, tensor_sum_tiles, tuning
from mtsnet_arch.kernels.cuda.launch import Launch, allocate, ceil_div
from mtsnet_arch.kernels.cuda.norm import Norm
from mtsnet_arch.kernels.cuda.pixel_sums import OuterProducts, in_planes

type Factors = tuple[tuple[Tensor, ...], Tensor]  # the spatial ones; and all along channels, as [terms, in, out]


def forward(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor) -> Tensor:
    staged = _staged(precision, x.contiguous(), norm_weight, norm_bias)
    linear = _plan(precision, staged, factors, transposed=False)
    return linear.apply(staged, linear.gather(factors))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor
) -> list[Tensor | None]:
    x, grad = x.contiguous(), grad.to(dtype=precision).contiguous()
    staged = _staged(precision, x, norm_weight, norm_bias)
    adjoint = _plan(precision, grad, factors, transposed=True)
    if adjoint.channels_first:
        linear = _plan(precision, staged, factors, transposed=False)
        grad_x = adjoint.apply(grad, adjoint.gather(factors))
        grad_factors = linear.differentiate(staged, linear.gather(factors), grad, None)
    else:
        grad_x = allocate(x, precision, x.shape)
        grad_factors = adjoint.differentiate(grad, adjoint.gather(factors), staged, grad_x)
    if norm_weight is None:
        return [grad_x, None, None, *grad_factors]
    return [*launch.plan(Norm, x.shape).backward(grad_x, x, norm_weight), *grad_factors]


def _staged(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any) -> Tensor:
    """The input, normalised and rounded once, because every term reads all of it."""
    if norm_weight is None:
        return x.to(precision)
    return launch.plan(Norm, x.shape).forward(precision, x, norm_weight, norm_bias)


def _plan(precision: torch.dtype, x: Tensor, factors: Sequence[Tensor], transposed: bool) -> Any:
    mode = launch.product_mode(precision, convolution=False)
    return launch.plan(LinearMap, precision, mode, transposed, tuple([factor.shape for factor in factors]), x.shape)


class LinearMap:
    """The sum over scales and terms, or its transpose, for one shape of input."""

    def __init__(
        self, precision: torch.dtype, mode: str, transposed: bool, factors: Sequence[torch.Size], shape: torch.Size
    ) -> None:
        self.settings = precision, mode, transposed, factors
        self.precision, self.transposed, self.shape = precision, transposed, shape
        self.spatial_shapes = [tuple(one) for index, one in enumerate(factors) if index % 3 < 2]
        self.scale_terms = [one[0] for one in factors[::3]]
        sizes = [tuple(one[:0:-1] if transposed else one[1:]) for one in factors]
        self.heights, self.widths = sizes[::3], sizes[1::3]
        self.terms, (self.channels, self.out_channels) = sum(self.scale_terms), sizes[2]
        self.channels_first = 2 * self.out_channels <= self.channels  # the workspace is then the smaller

        batch, _, height, width = shape
        (high, out_high), (wide, out_wide) = self.heights[0], self.widths[0]
        self.out_shape = batch, self.out_channels, height // high * out_high, width // wide * out_wide
        self.pixels, self.out_pixels = height * width, self.out_shape[2] * self.out_shape[3]
        scales = zip(accumulate(self.scale_terms, initial=0), self.heights, self.widths, strict=False)
        self.layout: dict[str, Any] = {
            "SCALES": tuple(number for first, down, across in scales for number in (first, *down, *across)),
            "TRANSPOSED": transposed,
            "BLOCK_ROWS": tuning.spatial_side(precision, max(map(max, self.heights))),
            "BLOCK_COLUMNS": tuning.spatial_side(precision, max(map(max, self.widths))),
        }
        self.on_input, shares = self._spatial_products(mode, self.channels, per_term=False)
        self.on_mixed, _ = self._spatial_products(mode, self.out_channels, per_term=True)
        self.spatial_shape = batch, self.terms * self.channels, self.out_pixels
        self.partial_shape = shares, self.terms, self.layout["BLOCK_ROWS"] ** 2 + self.layout["BLOCK_COLUMNS"] ** 2
        operands = in_planes(self.out_pixels, self.terms * self.channels), in_planes(self.out_pixels, self.out_channels)
        self.sum_by_channel = OuterProducts(precision, mode, (batch, 1, *self.out_shape[2:]), *operands)
        self.sum_diagonal_blocks = Launch(tensor_sum_tiles.sum_diagonal_blocks, (self.terms,), **self.layout)

    def gather(self, factors: tuple[Tensor, ...]) -> Factors:
        spatial = [one for index, one in enumerate(factors) if index % 3 < 2]
        spatial = [(one if one.dtype is torch.float32 else one.float()).contiguous() for one in spatial]
        joined = torch.cat(factors[2::3])
        if self.transposed:
            joined = allocate(joined, self.precision, (self.terms, self.channels, self.out_channels)).copy_(joined.mT)
        return tuple(spatial), joined.to(dtype=self.precision)

    def apply(self, x: Tensor, factors: Factors) -> Tensor:
        (spatial, along_channels), out = factors, allocate(x, self.precision, self.out_shape)
        planes = self.terms * (2 * self.out_channels if self.channels_first else self.channels)
        for linear, piece, out_piece in self._pieces(planes, x, out):
            if self.channels_first:
                mixed = _for_each_term(along_channels.mT.contiguous(), piece)
                terms = allocate(x, self.precision, (piece.shape[0], self.terms, *linear.out_shape[1:]))
                linear.on_mixed(mixed, spatial, terms, None, None)
                torch.sum(terms, 1, out=out_piece)
                del mixed
            else:
                terms = allocate(x, self.precision, linear.spatial_shape)
                linear.on_input(piece, spatial, terms, None, None)
                _sum_terms(along_channels, terms, out_piece)
            del terms  # before the next piece needs the memory
        return out

    def differentiate(self, x: Tensor, factors: Factors, partner: Tensor, out: Tensor | None) -> list[Tensor]:
        """The gradients of sum(apply(x) * partner) for the factors as they were given. It fills `out` on the way."""
        spatial, along_channels = factors
        totals: list[Tensor] = []
        outputs = (partner,) if out is None else (partner, out)
        for linear, piece, other, *out_piece in self._pieces(2 * self.terms * self.channels, x, *outputs):
            other, terms = other.contiguous(), allocate(x, self.precision, linear.spatial_shape)
            partial = allocate(x, torch.float32, linear.partial_shape)
            linear.on_input(piece, spatial, terms, _for_each_term(along_channels, other), partial)
            for target in out_piece:
                _sum_terms(along_channels, terms, target)
            totals = launch.add_up(totals, [partial.sum(0), linear.sum_by_channel(terms, other)])
            del terms  # before the next piece needs the memory
        grads = tuple([allocate(x, torch.float32, shape) for shape in self.spatial_shapes])
        self.sum_diagonal_blocks(totals[0], grads)
        by_channel = totals[1].view_as(along_channels)
        by_scale = (by_channel.mT.contiguous() if self.transposed else by_channel).split_with_sizes(self.scale_terms)
        return [grad for scale in zip(grads[::2], grads[1::2], by_scale, strict=True) for grad in scale]

    def _pieces(self, planes: int, x: Tensor, *outputs: Tensor) -> Iterable[Sequence[Any]]:
        """Runs of images, or of rows of whole windows, whose workspace of `planes` fits the limit.

        Each comes as its own map, its contiguous part of `x`, and its parts of the outputs.
        """
        workspace = planes * max(self.pixels, self.out_pixels) * self.precision.itemsize
        if workspace * self.shape[0] <= launch.WORKSPACE_BYTES:
            return [(self, x, *outputs)]
        pieces = launch.runs_of_images(workspace, x, *outputs)
        if workspace > launch.WORKSPACE_BYTES:
            height, grid = self.shape[2], math.lcm(*(high for high, _ in self.heights))
            rows = grid * max(1, launch.WORKSPACE_BYTES * height // (workspace * grid))
            bands = ([one.split(rows * one.shape[2] // height, 2) for one in image] for image in pieces)
            pieces = (band for image in bands for band in zip(*image, strict=True))
        return ((launch.plan(LinearMap, *self.settings, one.shape), one.contiguous(), *rest) for one, *rest in pieces)

    def _spatial_products(self, mode: str, channels: int, per_term: bool) -> tuple[Launch, int]:
        """From [B, C, H, W], or [B, T, C, H, W], to [B, T, C, H', W']; and the number of partial sums of gradients."""
        batch, _, height, width = self.shape
        block_rows, block_columns = self.layout["BLOCK_ROWS"], self.layout["BLOCK_COLUMNS"]
        rows = [block_rows // max(sizes) * sizes[0] for sizes in self.heights]
        columns = [[block_columns // max(sizes) * size for size in sizes] for sizes in self.widths]
        tiles = max(
            ceil_div(height, down) * ceil_div(width, across[0]) for down, across in zip(rows, columns, strict=True)
        )
        programs, settings = tuning.spatial_products(self.precision, max(block_rows, block_columns))
        shares, steps = launch.share_steps(batch * channels * tiles, self.terms, programs)
        products = Launch(
            tensor_sum_tiles.spatial_products,
            (self.terms, shares),  # programs that read the same tiles run together, and share the cache
            *(batch, channels, height, width, *self.out_shape[2:], steps),
            PER_TERM=per_term,
            ALIGNED=math.gcd(16, *(side for sides in columns for side in sides)),
            MODE=mode,
            **self.layout,
            **settings,
        )
        return products, shares


def _for_each_term(matrices: Tensor, x: Tensor) -> Tensor:
    """Contiguous [T, D, C] and [B, C, H, W] give [B, T * D, H * W]."""
    (terms, rows, columns), (batch, _, height, width) = matrices.shape, x.shape
    out = allocate(x, x.dtype, (batch, terms * rows, height * width))
    return torch.bmm(matrices.as_strided((batch, terms * rows, columns), (0, columns, 1)), x.flatten(2), out=out)


def _sum_terms(matrices: Tensor, terms: Tensor, out: Tensor) -> None:
    """Contiguous [T, C, D] and [B, T * C, H * W] give [B, D, H, W]."""
    (batch, rows, _), columns = terms.shape, matrices.shape[2]
    torch.bmm(matrices.as_strided((batch, columns, rows), (0, 1, columns)), terms, out=out.flatten(2))
