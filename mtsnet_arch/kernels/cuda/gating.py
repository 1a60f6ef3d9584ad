"""What the gate and the feed-forward share: a product of two sides, each a 1x1 then a depthwise convolution.

Triton cannot shift a tile that is held in registers. So the two convolutions fold into one 3x3
convolution, a matrix product for the tensor cores, and the wide tensor exists only as its accumulator.

A unit is one channel of the product. The tensors are:

    staged      [B, groups, pixels, STAGED]: the input, normalised and rounded, then a channel of ones.
                With channels last, a tile shifted by one pixel is still aligned.
    folded      see `gating_weights`.
    grad_sides  [B, groups, pixels, wide channels of a group]: the backward pass's workspace.
"""

from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import gating_tiles, gating_weights, launch
from mtsnet_arch.kernels.cuda.launch import allocate, block_size, ceil_div, round_up
from mtsnet_arch.kernels.cuda.norm import stage
from mtsnet_arch.kernels.cuda.pixel_sums import sum_outer_products

BLOCK_WIDE = 32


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

        units = self.channels if project is None else project.shape[1]
        self.group_width = expand.shape[1]
        self.heads, self.groups = expand.shape[0] // (2 * units), self.channels // self.group_width
        self.padded_units, self.staged_width = round_up(units, 32), round_up(self.group_width + 1, 16)
        self.wide = 2 * self.heads * self.padded_units
        self.units = {"UNITS": units, "PADDED_UNITS": self.padded_units}

        self.folded = allocate(x, precision, self.wide, 9 * self.staged_width)
        self.taps = allocate(x, torch.float32, 9, self.wide)
        self._launch_on_weights(gating_weights.fold, self.folded, self.taps)

    def forward(self, residual: Tensor | None) -> Tensor:
        dtype = self.precision if residual is None else torch.promote_types(self.precision, residual.dtype)
        out = allocate(self.x, dtype, *self.x.shape)
        staged, settings = self._stage(self.x), self._sides_settings()
        tiles = len(out) * ceil_div(self.pixels, settings["BLOCK_PIXELS"])
        if self.project is None:
            launch.launch(
                gating_tiles.gate_forward,
                (tiles, self.padded_units // settings["BLOCK_UNITS"]),
                *(staged, self.folded, residual, out, self.height, self.width),
                HEADS=self.heads,
                GROUPS=self.groups,
                **settings,
            )
        else:
            launch.launch(
                gating_tiles.feed_forward,
                (tiles,),
                *(staged, self.folded, self.project, residual, out, self.height, self.width),
                CHANNELS=self.channels,
                BLOCK_CHANNELS=block_size(self.channels),
                **settings,
            )
        return out

    def backward(self, grad: Tensor) -> list[Tensor]:
        """Gradients of x, expand, bias, depthwise, and project if there is one."""
        grad, grad_x = grad.contiguous(), allocate(self.x, self.x.dtype, *self.x.shape)
        workspace_channels = self.wide + (0 if self.project is None else self.padded_units)
        workspace = workspace_channels * self.pixels * self.precision.itemsize
        grad_folded, *grad_project = launch.sum_over_images(self._backward_images, workspace, (self.x, grad, grad_x))
        grad_weights = [allocate(grad, torch.float32, *weight.shape) for weight in self.weights]
        self._launch_on_weights(gating_weights.unfold_grad, grad_folded, *grad_weights)
        return [grad_x, *grad_weights, *grad_project]

    def _backward_images(self, x: Tensor, grad: Tensor, grad_x: Tensor) -> list[Tensor]:
        """Fill `grad_x`, and return these images' share of the gradients of `folded` and `project`."""
        batch, staged, settings = len(x), self._stage(x), self._sides_settings()
        grad_sides = allocate(x, self.precision, batch, self.groups, self.pixels, self.wide // self.groups)
        gated = None if self.project is None else allocate(x, self.precision, batch, 1, self.pixels, self.padded_units)
        launch.launch(
            gating_tiles.sides_backward,
            (batch * ceil_div(self.pixels, settings["BLOCK_PIXELS"]) * self.wide // (2 * settings["BLOCK_UNITS"]),),
            *(staged, self.folded, self.project, grad, grad_sides, gated, self.height, self.width),
            CHANNELS=self.channels,
            HEADS=self.heads,
            GROUPS=self.groups,
            **settings,
        )
        block_channels = block_size(self.group_width)
        block_pixels = min(128, 8192 // block_channels)
        launch.launch(
            gating_tiles.input_backward,
            (batch * self.groups * ceil_div(self.pixels, block_pixels),),
            *(grad_sides, self.taps, self.weights[0]),
            *((None, None) if self.project is None else (x, grad)),
            *(grad_x, self.height, self.width),
            GROUPS=self.groups,
            GROUP_WIDTH=self.group_width,
            GROUP_WIDE=self.wide // self.groups,
            MODE=self.mode,
            BLOCK_PIXELS=block_pixels,
            BLOCK_WIDE=BLOCK_WIDE,
            BLOCK_CHANNELS=block_channels,
            num_warps=8,
            num_stages=1,  # asynchronous copies would bypass the cache that serves the overlapping taps
            **self.units,
        )
        sums = [sum_outer_products(grad_sides, staged, self.width, self.mode, taps=9)]
        if gated is not None:
            by_unit = sum_outer_products(gated, grad.flatten(2).mT[:, None], self.width, self.mode)
            sums.append(by_unit[0, : self.units["UNITS"]].T)
        return sums

    def _stage(self, x: Tensor) -> Tensor:
        staged = allocate(x, self.precision, len(x), self.groups, self.pixels, self.staged_width)
        stage(x.view(-1, self.group_width, self.pixels), staged.flatten(0, 1), normalise=self.project is not None)
        return staged

    def _sides_settings(self) -> dict[str, Any]:
        """Tiles sized to keep the accumulators in registers, and three stages in sm_89's shared memory."""
        half = self.precision.itemsize == 2
        wide_output = self.project is not None and self.channels > 128
        return {
            **self.units,
            "STAGED": self.staged_width,
            "MODE": self.mode,
            "BLOCK_PIXELS": 64 if wide_output else 128,
            "BLOCK_UNITS": 64 if half and self.padded_units % 64 == 0 else 32,
            "BLOCK_INNER": (32 if self.staged_width < 64 else 64) if half else 16,
            "num_warps": 8,
            "num_stages": 3,
        }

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
            **self.units,
        )
