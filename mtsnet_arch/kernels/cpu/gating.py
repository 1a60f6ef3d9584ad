"""Laying out the gate's and the feed-forward's arguments for the kernels that they share."""

import numpy as np
import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.gating_tiles import Job, backward_worker, forward_worker
from mtsnet_arch.kernels.cpu.launch import count_workers, launch
from mtsnet_arch.kernels.cpu.memory import (
    Floats,
    PartialSums,
    address,
    allocate,
    even_part,
    floats,
    round_up,
    scratch,
    spread_stride,
)
from mtsnet_arch.kernels.cpu.pairs import packed, values_per_word
from mtsnet_arch.kernels.cpu.vectors import LANES

# Larger tiles waste less on their halo, and smaller ones suit the cache.
FORWARD_TILE, BACKWARD_TILE = (8, 128), (16, 64)
GATE_CHUNK, FEED_FORWARD_CHUNK = 16, 72


class Gating:
    """One call. It owns every array whose address the kernel gets."""

    def __init__(self, x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor, project: Tensor | None) -> None:
        self.x, self.depthwise = floats(x), floats(depthwise)
        self.expand = np.concatenate([floats(expand), floats(bias)[:, None]], 1)
        self.project = None if project is None else floats(project)

    def forward(self, precision: torch.dtype, residual: Floats | None) -> Tensor:
        y, per_word = allocate(*self.x.shape), values_per_word(precision)
        expand, project = (None if one is None else packed(one, per_word, 1) for one in (self.expand, self.project))
        residual = residual if project is None else self.x
        addresses = {"residual": address(residual), "expand": address(expand), "project": address(project)}
        launch(forward_worker, self._job(y, backward=False)._replace(per_word=per_word, **addresses))
        return torch.from_numpy(y)

    def backward(self, grad: Tensor) -> list[Tensor]:
        """Gradients of x, expand, bias, depthwise and project (empty for the gate)."""
        grad_y, grad_x = floats(grad), torch.from_numpy(allocate(*self.x.shape)).zero_()
        job = self._job(grad_y, backward=True)
        shapes = [self.expand.shape, self.depthwise.shape, (0,) if self.project is None else self.project.shape]
        sums = PartialSums(job.workers, shapes)
        outputs = dict(zip(("grad_expand", "grad_depthwise", "grad_project"), map(address, sums.arrays), strict=True))
        for parity in (0, 1):
            launch(
                backward_worker,
                job._replace(grad_x=address(grad_x.numpy()), grads_stride=sums.stride, parity=parity, **outputs),
            )
        expand, depthwise, project = sums.total()
        return [grad_x, *(torch.from_numpy(a.copy()) for a in (expand[:, :-1], expand[:, -1], depthwise, project))]

    def _job(self, y: Floats, backward: bool) -> Job:
        batch, channels, height, width = self.x.shape
        pairs = channels if self.project is None else self.project.shape[1]
        groups = channels // (self.expand.shape[1] - 1)
        chunk = GATE_CHUNK if self.project is None else FEED_FORWARD_CHUNK
        most_rows, most_columns = BACKWARD_TILE if backward else FORWARD_TILE
        rows, columns = even_part(height, most_rows), round_up(even_part(width, most_columns), LANES)
        strips = -(-height // rows)
        workers = count_workers(batch * (-(-strips // 2) if backward else strips * -(-width // columns)))
        haloed_stride, plane_stride = spread_stride((rows + 2) * (columns + 2) + LANES), spread_stride(rows * columns)
        buffers = {
            "source": (channels + groups) * haloed_stride,
            "inverse_spreads": haloed_stride,
            "expanded": 2 * chunk * haloed_stride,
            "products": chunk * plane_stride,
            "tile": channels * plane_stride,
        }
        if backward:
            buffers |= {
                "grad_source": buffers["source"],
                "grad_products": buffers["products"],
                "grad_sides": 4 * haloed_stride,
            }
        else:
            buffers |= {"side": plane_stride, "carried": 2 * len(self.expand) * columns}
        return Job(
            workers=workers,
            x=address(self.x),
            y=address(y),
            expand=address(self.expand),
            depthwise=address(self.depthwise),
            project=address(self.project),
            batch=batch,
            channels=channels,
            height=height,
            width=width,
            heads=len(self.expand) // (2 * pairs),
            pairs=pairs,
            groups=groups,
            tile_rows=rows,
            tile_columns=columns,
            chunk=chunk,
            haloed_stride=haloed_stride,
            plane_stride=plane_stride,
            per_word=1,
            **scratch(workers, buffers),
        )
