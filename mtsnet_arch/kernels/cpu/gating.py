"""Laying out the gate's and the feed-forward's arguments for the kernels that they share."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mtsnet_arch.kernels.cpu import gating_backward, gating_forward
from mtsnet_arch.kernels.cpu.gating_tiles import Layout, Weights
from mtsnet_arch.kernels.cpu.launch import count_workers, launch, values_per_word
from mtsnet_arch.kernels.cpu.lookahead import list_size
from mtsnet_arch.kernels.cpu.memory import add_up, address, allocate, floats, lay_out, part, spread_stride, zeros
from mtsnet_arch.kernels.cpu.products import BLOCK_ROWS, choose_matmul
from mtsnet_arch.kernels.cpu.vectors import LANES
from mtsnet_arch.rounding import ceil_div, even_part, round_up

# Rows and columns. Larger tiles waste less on their halo, and smaller ones suit the cache.
FORWARD_TILE, BACKWARD_TILE = (8, 128), (16, 64)
# Pairs at a time. The feed-forward adds each chunk to the whole output tile, so it needs larger ones.
GATE_CHUNK, FEED_FORWARD_CHUNK = 2 * BLOCK_ROWS, 48


class _Plan(NamedTuple):
    layout: Layout
    buffers: Any
    scratch: int
    tasks: int


@lru_cache(256)
def _plan(image: torch.Size, expand: torch.Size, hidden: int | None, is_backward: bool) -> _Plan:
    batch, channels, height, width = image
    pairs, groups = hidden or channels, channels // (expand[1] - 1)
    # The multiple of eight fills the products' blocks, and keeps packed words whole.
    chunk = round_up(even_part(hidden, FEED_FORWARD_CHUNK), 8) if hidden else GATE_CHUNK
    most_rows, most_columns = BACKWARD_TILE if is_backward else FORWARD_TILE
    rows, columns = even_part(height, most_rows), round_up(even_part(width, most_columns), LANES)
    haloed, plane = spread_stride((rows + 2) * (columns + 2) + LANES), spread_stride(rows * columns)
    layout = Layout(
        batch=batch,
        channels=channels,
        height=height,
        width=width,
        heads=expand[0] // (2 * pairs),
        pairs=pairs,
        groups=groups,
        group_planes=expand[1],
        is_feed_forward=hidden is not None,
        tile_rows=rows,
        tile_columns=columns,
        chunk=chunk,
        haloed_stride=haloed,
        plane_stride=plane,
    )
    strips, source = ceil_div(height, rows), (channels + groups) * haloed
    shared = {"source": source, "inverse_spreads": haloed, "left": chunk * haloed, "right": chunk * haloed}
    if is_backward:
        grads = {
            "grad_source": source,
            "grad_left": 2 * haloed,
            "grad_right": 2 * haloed,
            "grad_tile": channels * plane,
        }
        sizes = gating_backward.Buffers(**shared, **grads, products=chunk * plane, grad_products=chunk * plane)
        return _Plan(layout, *lay_out(sizes), batch * ceil_div(strips, 2))
    carried, wanted = 2 * expand[0] * columns, list_size(2 * channels * (rows + 1))
    forward_sizes = gating_forward.Buffers(
        **shared, products=chunk * plane, tile=channels * plane, carried=carried, wanted=wanted
    )
    return _Plan(layout, *lay_out(forward_sizes), batch * strips * ceil_div(width, columns))


def _packed_weights(matrix: Tensor) -> Tensor:
    """In bfloat16, packed along its rows."""
    return F.pad(matrix, (0, matrix.shape[1] % 2)).bfloat16().contiguous()


class Gating:
    """One call. Without `project` it is the gate's."""

    def __init__(self, x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor, project: Tensor | None) -> None:
        self.x, self.depthwise = floats(x), floats(depthwise)
        self.expand = torch.cat([floats(expand), floats(bias).unsqueeze(1)], 1)
        self.project = None if project is None else floats(project)
        self.hidden = None if project is None else project.shape[1]

    def forward(self, precision: torch.dtype, residual: Tensor | None) -> Tensor:
        plan = _plan(self.x.shape, self.expand.shape, self.hidden, is_backward=False)
        y = torch.from_numpy(allocate(*self.x.shape))
        per_word, expand, project = values_per_word(precision), self.expand, self.project
        if per_word == 2:
            expand, project = _packed_weights(expand), None if project is None else _packed_weights(project)
        job = gating_forward.Job(
            plan.layout,
            plan.buffers,
            Weights(address(expand), address(self.depthwise), address(project)),
            x=address(self.x),
            residual=address(residual if project is None else self.x),
            y=address(y),
            per_word=per_word,
            matmul=choose_matmul(per_word),
        )
        launch(gating_forward.forward_worker, job, count_workers(plan.tasks), plan.scratch)
        return y

    def backward(self, grad: Tensor) -> list[Tensor]:
        """Gradients of x, expand, bias, depthwise and project (empty for the gate)."""
        plan = _plan(self.x.shape, self.expand.shape, self.hidden, is_backward=True)
        grad_y, grad_x = floats(grad), torch.from_numpy(allocate(*self.x.shape)).zero_()
        shapes = self.expand.shape, self.depthwise.shape, torch.Size([plan.layout.channels, self.hidden or 0])
        offsets, size = lay_out(Weights(*(shape.numel() for shape in shapes)))
        sums = zeros(count_workers(plan.tasks), size)
        for first_strip in (0, 1):
            job = gating_backward.Job(
                plan.layout,
                plan.buffers,
                Weights(address(self.expand), address(self.depthwise), address(self.project)),
                grads=offsets,
                x=address(self.x),
                grad_y=address(grad_y),
                grad_x=address(grad_x),
                first_strip=first_strip,
            )
            launch(gating_backward.backward_worker, job, len(sums), plan.scratch, sums)
        total = add_up(sums)
        expand, depthwise, project = (part(total, *place) for place in zip(offsets, shapes, strict=True))
        return [grad_x, *(torch.from_numpy(one.copy()) for one in (expand[:, :-1], expand[:, -1], depthwise, project))]
