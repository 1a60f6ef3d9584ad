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
from mtsnet_arch.kernels.cuda.launch import allocate, block_size, ceil_div, round_up
from mtsnet_arch.kernels.cuda.norm import stage
from mtsnet_arch.kernels.cuda.pixel_sums import sum_outer_products

BLOCK_WIDE = 32
MOST_ROWS = 64  # taller strips would save little, and leave the card idle while the last ones finish


class Gating:
    """One call's weights and settings. Heads must be a multiple of groups; `project` makes it the feed-forward."""

    def __init__(
        self, precision: torch.dtype, x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor, project: Tensor | None
    ) -> None:
        self.precision, self.x = precision, x.contiguous()
        self.weights = expand.contiguous(), bias.contiguous(), depthwise.contiguous()
        self.project = None if project is None else project.contiguous()
        _, self.channels, self.height, self.width = x.shape
        self.pixels = self.height * self.width
        self.mode = launch.product_mode(precision, convolution=True)

        self.units = self.channels if project is None else project.shape[1]
        self.group_width = expand.shape[1]
        self.heads, self.groups = expand.shape[0] // (2 * self.units), self.channels // self.group_width
        self.kernels_project = project is not None and tuning.holds_projection(precision, self.channels, self.units)
        self.padded_units = round_up(self.units, min(64, block_size(self.units)))
        self.wide = 2 * self.heads * self.padded_units
        self.block_heads = 1 << (self.heads - 1).bit_length()
        self.block_inner = tuning.inner(self.mode, precision, self.heads, self.group_width + 1)
        self.staged_width = round_up(self.group_width + 1, self.block_inner)
        self.unit_counts = {"UNITS": self.units, "PADDED_UNITS": self.padded_units}

        self.matrix = allocate(x, precision, self.wide, self.staged_width)
        self.taps = allocate(x, torch.float32, 9, self.wide)
        self._launch_on_weights(gating_weights.pack, self.matrix, self.taps)

    def forward(self, residual: Tensor | None) -> Tensor:
        if self.project is None or self.kernels_project:
            return self._gate(self.channels, residual)
        return self.x + self._pointwise(self.project, self._gate(self.units, None))

    def _gate(self, channels: int, residual: Tensor | None) -> Tensor:
        dtype = self.precision if residual is None else torch.promote_types(self.precision, residual.dtype)
        out = allocate(self.x, dtype, self.x.shape[0], channels, self.height, self.width)
        sizes = {"CHANNELS": channels, "BLOCK_HEADS": self.block_heads}
        self._launch_on_strips(gating_tiles.gate_forward, self._stage(self.x), residual, out, **sizes)
        return out

    def backward(self, grad: Tensor) -> list[Tensor]:
        """Gradients of x, expand, bias, depthwise, and project if there is one."""
        grad, grad_x = grad.contiguous(), allocate(self.x, self.x.dtype, *self.x.shape)
        workspace_channels = self.wide + (0 if self.project is None else 2 * self.units)
        workspace = workspace_channels * self.pixels * self.precision.itemsize
        totals: list[Tensor] = []
        for images in launch.runs_of_images(workspace, self.x, grad, grad_x):
            totals = launch.add_up(totals, self._backward_images(*images))
        grad_folded, *grad_project = totals
        grad_weights = [allocate(grad, torch.float32, *weight.shape) for weight in self.weights]
        self._launch_on_weights(gating_weights.unfold_grad, grad_folded, *grad_weights)
        return [grad_x, *grad_weights, *grad_project]

    def _backward_images(self, x: Tensor, grad: Tensor, grad_x: Tensor) -> list[Tensor]:
        """Fill `grad_x`, and return these images' share of `grad_folded` and of the gradient of `project`."""
        batch, staged = x.shape[0], self._stage(x)
        grad_sides = allocate(x, self.precision, batch, self.groups, self.pixels, self.wide // self.groups)
        gated = None if self.project is None else allocate(x, self.precision, batch, 1, self.units, self.pixels)
        incoming = grad if self.project is None or self.kernels_project else self._pointwise(self.project.T, grad)
        self._launch_on_strips(
            gating_tiles.sides_backward, staged, incoming, grad_sides, gated, CHANNELS=incoming.shape[1]
        )
        settings = tuning.input_backward(self.group_width)
        launch.launch(
            gating_input.input_backward,
            (batch * self.groups * ceil_div(self.pixels, settings["BLOCK_PIXELS"]),),
            *(grad_sides, self.taps, self.weights[0]),
            *((None, None) if self.project is None else (x, grad)),
            *(grad_x, self.height, self.width),
            GROUPS=self.groups,
            GROUP_WIDTH=self.group_width,
            GROUP_WIDE=self.wide // self.groups,
            MODE=self.mode,
            BLOCK_CHANNELS=block_size(self.group_width),
            **settings,
            **self.unit_counts,
        )
        sums = [sum_outer_products(grad_sides, staged, self.width, self.mode, taps=9)]
        if gated is not None:
            sums.append(sum_outer_products(gated.mT, grad.flatten(2).mT[:, None], self.width, self.mode)[0].T)
        return sums

    def _stage(self, x: Tensor) -> Tensor:
        staged = allocate(x, self.precision, x.shape[0], self.groups, self.pixels, self.staged_width)
        stage(x.view(-1, self.group_width, self.pixels), staged.flatten(0, 1), normalise=self.project is not None)
        return staged

    def _pointwise(self, matrix: Tensor, x: Tensor) -> Tensor:
        # As a convolution, so that it obeys the same TF32 setting.
        return torch.conv2d(x.to(self.precision), matrix.to(self.precision)[:, :, None, None])

    def _launch_on_strips(self, kernel: Any, staged: Tensor, *tensors: Tensor | None, **sizes: int) -> None:
        backward = kernel is gating_tiles.sides_backward
        programs, settings = tuning.sides(
            self.precision, self.block_heads, self.padded_units, self.block_inner, self.kernels_project, backward
        )
        units = self.heads * self.padded_units if backward else self.units
        across = staged.shape[0] * ceil_div(self.width, settings["BLOCK_COLUMNS"])
        others = across * ceil_div(units, settings["BLOCK_UNITS"])
        down, rows = launch.share_steps(self.height, others, programs, MOST_ROWS)
        launch.launch(
            kernel,
            (down * others,),
            *(staged, self.matrix, self.taps, self.project if self.kernels_project else None, *tensors),
            *(self.height, self.width, rows),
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

    def _launch_on_weights(self, kernel: Any, *tensors: Tensor) -> None:
        launch.launch(
            kernel,
            (self.wide // BLOCK_WIDE,),
            *(*self.weights, *tensors),
            GROUP_WIDTH=self.group_width,
            STAGED=self.staged_width,
            BLOCK_WIDE=BLOCK_WIDE,
            BLOCK_CHANNELS=block_size(self.staged_width),
            num_warps=8,
            **self.unit_counts,
        )
