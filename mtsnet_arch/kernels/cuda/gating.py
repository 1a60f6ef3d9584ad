"""What the gate and the feed-forward share: a product of two sides, each a 1x1 then a depthwise convolution.

A unit is one channel of the product. The tensors are:

    staged        [B, groups, pixels, STAGED]: the input, normalised and rounded, then a channel of ones.
                  With channels last, a tile shifted by one pixel is still aligned.
    matrix, taps  see `gating_weights`.
    grad_sides    [B, groups, pixels, wide channels of a group]: the backward pass's workspace.
"""

from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import gating_input, gating_tiles, gating_weights, launch, tuning
from mtsnet_arch.kernels.cuda.launch import Launch, allocate, block_size, ceil_div, round_up
from mtsnet_arch.kernels.cuda.norm import staging
from mtsnet_arch.kernels.cuda.pixel_sums import OuterProducts, channels_last, in_planes

BLOCK_WIDE = 32  # channels whose weights one program packs; every count of wide channels is a multiple of it
MOST_ROWS = 64  # taller strips would save little, and leave the card idle while the last ones finish


def forward(
    precision: torch.dtype, x: Tensor, residual: Tensor | None, weights: tuple[Tensor, ...], project: Tensor | None
) -> Tensor:
    """`weights` are expand, bias and depthwise, with heads a multiple of groups. The feed-forward has `project`."""
    gating, x = _plan(precision, x, weights, project), x.contiguous()
    packed = gating.pack_weights(*[weight.contiguous() for weight in weights])
    if project is None:
        return gating.gate(x, packed, None, None if residual is None else residual.contiguous())
    if gating.kernels_project:
        return gating.gate(x, packed, project.contiguous(), x)
    return x + _pointwise(precision, project, gating.gate(x, packed, None, None))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, weights: tuple[Tensor, ...], project: Tensor | None
) -> list[Tensor]:
    """Gradients of x, expand, bias, depthwise, and project if there is one."""
    whole, grad_x = _plan(precision, x, weights, project), allocate(x, x.dtype, x.shape)
    expand, bias, depthwise = [weight.contiguous() for weight in weights]
    packed, project = whole.pack_weights(expand, bias, depthwise), None if project is None else project.contiguous()
    totals: list[Tensor] = []
    for images in launch.runs_of_images(whole.workspace, x.contiguous(), grad.contiguous(), grad_x):
        gating = whole if images[2] is grad_x else _plan(precision, images[0], weights, project)
        totals = launch.add_up(totals, gating.differentiate(*images, packed, expand, project))
    grad_weights = [allocate(x, torch.float32, weight.shape) for weight in weights]
    whole.unfold_grad(expand, bias, depthwise, totals[0], *grad_weights)
    return [grad_x, *grad_weights, *totals[1:]]


def _plan(precision: torch.dtype, x: Tensor, weights: tuple[Tensor, ...], project: Tensor | None) -> Any:
    mode = launch.product_mode(precision, convolution=True)
    return launch.plan(Gating, precision, mode, x.shape, weights[0].shape, project is not None)


def _pointwise(precision: torch.dtype, matrix: Tensor, x: Tensor) -> Tensor:
    # As a convolution, so that it obeys the same TF32 setting.
    return torch.conv2d(x.to(precision), matrix.to(precision)[:, :, None, None]).contiguous()


class Gating:
    """The launches for one shape of input and weights. They take contiguous tensors."""

    def __init__(
        self, precision: torch.dtype, mode: str, shape: torch.Size, expand_shape: torch.Size, is_feed_forward: bool
    ) -> None:
        self.precision, self.mode = precision, mode
        self.batch, self.channels, self.height, self.width = batch, channels, height, width = shape
        rows, self.group_width = expand_shape
        self.units = units = rows // 2 if is_feed_forward else channels
        self.heads, self.groups = rows // (2 * units), channels // self.group_width
        self.kernels_project = is_feed_forward and tuning.holds_projection(precision, channels, units)
        self.padded_units = round_up(units, min(64, block_size(units)))
        self.wide = 2 * self.heads * self.padded_units
        self.block_heads = 1 << (self.heads - 1).bit_length()
        self.block_inner = tuning.inner(mode, precision, self.heads, self.group_width + 1)
        self.staged_width = round_up(self.group_width + 1, self.block_inner)
        self.unit_counts = {"UNITS": units, "PADDED_UNITS": self.padded_units}

        pixels, groups, group_wide = height * width, self.groups, self.wide // self.groups
        self.workspace = (self.wide + (2 * units if is_feed_forward else 0)) * pixels * precision.itemsize
        self.staged_shape = batch, groups, pixels, self.staged_width
        self.sides_shape = batch, groups, pixels, group_wide
        self.gated_shape = batch, units, height, width
        self.out_shape = tuple(shape) if self.kernels_project else self.gated_shape

        self.pack = self._on_weights(gating_weights.pack)
        self.unfold_grad = self._on_weights(gating_weights.unfold_grad)
        self.stage = staging(batch * groups, self.group_width, pixels, is_feed_forward, self.staged_width)
        self.gate_forward = self._on_strips(gating_tiles.gate_forward, BLOCK_HEADS=self.block_heads)
        self.sides_backward = self._on_strips(gating_tiles.sides_backward)
        self.input_backward = self._on_pixels(gating_input.input_backward)
        operands = channels_last(groups, pixels, group_wide), channels_last(groups, pixels, self.staged_width)
        self.sum_folded = OuterProducts(precision, mode, (batch, groups, height, width), *operands, taps=9)
        operands = in_planes(pixels, units), in_planes(pixels, channels)
        self.sum_projected = OuterProducts(precision, mode, (batch, 1, height, width), *operands)

    def pack_weights(self, expand: Tensor, bias: Tensor, depthwise: Tensor) -> tuple[Tensor, Tensor]:
        matrix = allocate(expand, self.precision, (self.wide, self.staged_width))
        taps = allocate(expand, torch.float32, (9, self.wide))
        self.pack(expand, bias, depthwise, matrix, taps)
        return matrix, taps

    def gate(self, x: Tensor, packed: tuple[Tensor, Tensor], project: Tensor | None, residual: Tensor | None) -> Tensor:
        dtype = self.precision if residual is None else torch.promote_types(self.precision, residual.dtype)
        out = allocate(x, dtype, self.out_shape)
        self.gate_forward(self._staged(x), *packed, project, residual, out)
        return out

    def differentiate(
        self, x: Tensor, grad: Tensor, grad_x: Tensor, packed: tuple[Tensor, ...], expand: Tensor, project: Any
    ) -> list[Tensor]:
        """Fill `grad_x`, and return these images' share of `grad_folded` and of the gradient of `project`."""
        staged, grad_sides = self._staged(x), allocate(x, self.precision, self.sides_shape)
        if project is None:
            self.sides_backward(staged, *packed, None, grad, grad_sides, None)
            self.input_backward(grad_sides, packed[1], expand, None, None, grad_x)
            return [self.sum_folded(grad_sides, staged)]
        gated = allocate(x, self.precision, self.gated_shape)
        incoming = (project, grad) if self.kernels_project else (None, _pointwise(self.precision, project.T, grad))
        self.sides_backward(staged, *packed, *incoming, grad_sides, gated)
        self.input_backward(grad_sides, packed[1], expand, x, grad, grad_x)
        grad_project = self.sum_projected(gated, grad).as_strided(project.shape, (1, self.channels))  # transposed
        return [self.sum_folded(grad_sides, staged), grad_project]

    def _staged(self, x: Tensor) -> Tensor:
        staged = allocate(x, self.precision, self.staged_shape)
        self.stage(x, None, None, staged)
        return staged

    def _on_strips(self, kernel: Any, **sizes: int) -> Launch:
        backward = kernel is gating_tiles.sides_backward
        programs, settings = tuning.sides(
            self.precision, self.block_heads, self.padded_units, self.block_inner, self.kernels_project, backward
        )
        units = self.heads * self.padded_units if backward else self.units
        across = self.batch * ceil_div(self.width, settings["BLOCK_COLUMNS"])
        others = across * ceil_div(units, settings["BLOCK_UNITS"])
        down, rows = launch.share_steps(self.height, others, programs, MOST_ROWS)
        return Launch(
            kernel,
            (down * others,),
            *(self.height, self.width, rows),
            CHANNELS=self.out_shape[1],
            HEADS=self.heads,
            GROUPS=self.groups,
            STAGED=self.staged_width,
            MODE=self.mode,
            STAGES=settings["num_stages"],
            BLOCK_INNER=self.block_inner,
            BLOCK_CHANNELS=block_size(self.channels),
            **self.unit_counts,
            **sizes,
            **settings,
        )

    def _on_pixels(self, kernel: Any) -> Launch:
        settings = tuning.input_backward(self.group_width)
        return Launch(
            kernel,
            (self.batch * self.groups * ceil_div(self.height * self.width, settings["BLOCK_PIXELS"]),),
            *(self.height, self.width),
            GROUPS=self.groups,
            GROUP_WIDTH=self.group_width,
            GROUP_WIDE=self.wide // self.groups,
            MODE=self.mode,
            BLOCK_CHANNELS=block_size(self.group_width),
            **settings,
            **self.unit_counts,
        )

    def _on_weights(self, kernel: Any) -> Launch:
        return Launch(
            kernel,
            (self.wide // BLOCK_WIDE,),
            GROUP_WIDTH=self.group_width,
            STAGED=self.staged_width,
            BLOCK_WIDE=BLOCK_WIDE,
            BLOCK_CHANNELS=block_size(self.staged_width),
            num_warps=8,
            **self.unit_counts,
        )
