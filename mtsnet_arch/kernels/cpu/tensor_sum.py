"""Laying out the tensor sum's arguments for its kernels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu import tensor_sum_backward, tensor_sum_factors
from mtsnet_arch.kernels.cpu.launch import Table, count_workers, launch, values_per_word
from mtsnet_arch.kernels.cpu.lookahead import list_size
from mtsnet_arch.kernels.cpu.memory import add_up, address, allocate, floats, lay_out, part, spread_stride, zeros
from mtsnet_arch.kernels.cpu.products import BLOCK_ROWS, choose_matmul
from mtsnet_arch.kernels.cpu.tensor_sum_factors import Factor, fill_matrices, sum_of_blocks
from mtsnet_arch.kernels.cpu.tensor_sum_tiles import STRIP_ROWS, Buffers, Job, Layout, forward_worker
from mtsnet_arch.kernels.cpu.tiles import Image
from mtsnet_arch.kernels.cpu.vectors import LANES
from mtsnet_arch.rounding import ceil_div, rescale, round_up

# Small windows are repeated until a tile's side reaches the first, in and out, unless it would pass the second.
SMALLEST_TILE, LARGEST_TILE = 32, 128
TRANSPOSING_COST = 256  # of one value, in multiply-accumulates, with room for wide vectors


def _tile_side(factors: Sequence[torch.Size], side: int, must_divide: bool) -> tuple[int, int]:
    """The tile's size along one axis, before and after the layer."""
    period = math.lcm(*(window for _, window, _ in factors))
    _, window, out_window = factors[0]
    enough = ceil_div(SMALLEST_TILE, min(period, period * out_window // window))
    repeats = min(enough, max(1, LARGEST_TILE // period), ceil_div(side, period))
    while must_divide and ceil_div(side, period) % repeats:
        repeats -= 1
    return period * repeats, period * repeats * out_window // window


@lru_cache(256)
class _Plan:
    """All that follows from the shapes."""

    def __init__(self, image: torch.Size, shapes: tuple[torch.Size, ...], per_word: int, is_backward: bool) -> None:
        batch, channels, height, width = image
        out_channels, terms = shapes[2][2], max(shape[0] for shape in shapes)
        tile_height, out_tile_height = _tile_side(shapes[0::3], height, must_divide=True)
        tile_width, out_tile_width = _tile_side(shapes[1::3], width, must_divide=False)
        pitch, out_pitch = round_up(tile_width, LANES), round_up(out_tile_width, LANES)
        down, across = ceil_div(height, tile_height), ceil_div(width, tile_width)
        can_pack = channels >= BLOCK_ROWS and not any(window % 2 for _, window, _ in shapes)
        out_size = rescale(height, tile_height, out_tile_height), rescale(width, tile_width, out_tile_width)
        self.out_shape = batch, out_channels, *out_size
        self.layout = layout = Layout(
            channels=channels,
            tiles=batch * down * across,
            tiles_down=down,
            tiles_across=across,
            tile_height=tile_height,
            tile_width=tile_width,
            out_tile_height=out_tile_height,
            out_tile_width=out_tile_width,
            pitch=pitch,
            out_pitch=out_pitch,
            row_stride=spread_stride(channels * pitch),
            plane_stride=spread_stride(STRIP_ROWS * out_pitch),
            per_word=per_word if can_pack else 1,
        )
        self.buffers, self.scratch = lay_out(
            Buffers(
                source=tile_height * layout.row_stride,
                inverse_spreads=tile_height * pitch,
                after_height=STRIP_ROWS * terms * layout.row_stride,
                after_width=terms * channels * layout.plane_stride,
                strip=out_channels * layout.plane_stride,
                wanted=list_size(channels * tile_height),
                grad_source=tile_height * layout.row_stride if is_backward else 0,
            )
        )
        self.factors: list[Factor] = []
        self.matrices_size = 0
        for first in range(0, len(shapes), 3):
            self._place_scale(first, shapes)
        self.sums_size = self.matrices_size
        if is_backward:
            for along_width in self.factors[1::3]:
                self._place(
                    along_width._replace(
                        rows=along_width.terms * out_pitch, row_stride=pitch, in_stride=1, out_stride=pitch
                    )
                )
        self.table, self.transposed_table = Table(self.factors), Table(self.factors[len(shapes) :])

    def _place_scale(self, first: int, shapes: Sequence[torch.Size]) -> None:
        layout, (terms, channels, out_channels) = self.layout, shapes[first + 2]

        def place(index: int, side: int, rows: int, row_stride: int, term_stride: int, out_stride: int) -> None:
            _, window, out_window = shapes[index]
            factor = Factor(
                tensor=index,
                terms=terms,
                window=window,
                out_window=out_window,
                repeats=side // window,
                offset=0,
                rows=rows,
                row_stride=row_stride,
                term_stride=term_stride,
                in_stride=row_stride,
                out_stride=out_stride,
            )
            self._place(factor)

        stride = round_up(layout.out_tile_height * terms, LANES)
        place(first, layout.tile_height, layout.tile_height, stride, term_stride=1, out_stride=terms)
        rows, stride = terms * layout.pitch, layout.out_pitch
        place(first + 1, layout.tile_width, rows, stride, term_stride=layout.pitch * stride, out_stride=1)
        stride = round_up(out_channels, LANES)
        place(first + 2, channels, terms * channels, stride, term_stride=channels * stride, out_stride=1)

    def _place(self, factor: Factor) -> None:
        self.factors.append(factor._replace(offset=self.matrices_size))
        self.matrices_size += factor.rows * factor.row_stride


class _Call:
    """It owns every array whose address the kernels get."""

    def __init__(
        self, x: Tensor, norm: Sequence[Tensor | None], factors: Sequence[Tensor], per_word: int, is_backward: bool
    ) -> None:
        self.plan = plan = _Plan(x.shape, tuple([factor.shape for factor in factors]), per_word, is_backward)
        self.x, self.norm = floats(x), [None if tensor is None else floats(tensor) for tensor in norm]
        self.workers = count_workers(plan.layout.tiles * ceil_div(plan.layout.out_tile_height, STRIP_ROWS))
        self.parts, self.num_scales = ceil_div(self.workers, plan.layout.tiles), len(factors) // 3
        self.matrices, factors = allocate(plan.matrices_size), [floats(factor) for factor in factors]
        tensors = Table(map(address, factors))
        job = tensor_sum_factors.Job(
            plan.table.address, len(plan.factors), tensors.address, address(self.matrices), plan.layout.per_word
        )
        launch(fill_matrices, job)

    def job(self, y: Tensor) -> Job:
        return Job(
            self.plan.layout,
            self.plan.buffers,
            x=Image(address(self.x), *self.x.shape[1:]),
            y=Image(address(y), *y.shape[1:]),
            norm_weight=address(self.norm[0]),
            norm_bias=address(self.norm[1]),
            scales=self.plan.table.address,
            num_scales=self.num_scales,
            matrices=address(self.matrices),
            parts=self.parts,
            matmul=choose_matmul(self.plan.layout.per_word),
        )


@lru_cache(256)
def _prefers_width_first(shapes: tuple[torch.Size, ...]) -> bool:
    """The kernels start along the height. Where that enlarges far more, the transposed image is cheaper."""
    (_, height, out_height), (_, width, out_width), (_, channels, out_channels) = shapes[:3]
    down, across = out_height / height, out_width / width
    saved = sum(  # for each value of the input
        terms * (down * window_height * (1 - across) - across * window_width * (1 - down))
        for (terms, window_height, _), (_, window_width, _) in zip(shapes[0::3], shapes[1::3], strict=True)
    )
    return saved > TRANSPOSING_COST * (1 + down * across * out_channels / channels)


def _swap_axes[Item](factors: Sequence[Item]) -> list[Item]:
    return [factors[first + mode] for first in range(0, len(factors), 3) for mode in (1, 0, 2)]


def forward(
    precision: torch.dtype, x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, *factors: Tensor
) -> Tensor:
    if _prefers_width_first(tuple([factor.shape for factor in factors])):
        return forward(precision, x.mT, norm_weight, norm_bias, *_swap_axes(factors)).mT.contiguous()
    call = _Call(x, (norm_weight, norm_bias), factors, values_per_word(precision), is_backward=False)
    y = torch.from_numpy(allocate(*call.plan.out_shape))
    launch(forward_worker, call.job(y), call.workers, call.plan.scratch)
    return y


def backward(
    precision: torch.dtype,
    grad: Tensor,
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    *factors: Tensor,
) -> list[Any]:
    if _prefers_width_first(tuple([factor.shape for factor in factors])):
        swapped = backward(precision, grad.mT, x.mT, norm_weight, norm_bias, *_swap_axes(factors))
        return [swapped[0].mT.contiguous(), *swapped[1:3], *_swap_axes(swapped[3:])]
    call = _Call(x, (norm_weight, norm_bias), factors, per_word=1, is_backward=True)
    plan, norm_shape = call.plan, (2, x.shape[1], LANES)
    grad_y, grad_x = floats(grad), allocate(call.parts, *x.shape)
    sums = zeros(call.workers, plan.sums_size + math.prod(norm_shape))
    job = tensor_sum_backward.Job(
        call.job(grad_y), plan.transposed_table.address, address(grad_x), len(x), grad_norm=plan.sums_size
    )
    launch(tensor_sum_backward.backward_worker, job, call.workers, plan.scratch, sums)
    total = add_up(sums)
    grads = [
        grad_x.sum(0) if call.parts > 1 else grad_x[0],
        *(None if norm_weight is None else lanes.sum(1) for lanes in part(total, plan.sums_size, norm_shape)),
        *(sum_of_blocks(total, factor) for factor in plan.factors[: len(factors)]),
    ]
    return [None if array is None else torch.from_numpy(array) for array in grads]
