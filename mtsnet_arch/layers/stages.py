"""The stages by which a layer runs on a large image one band of rows at a time, with the whole image's result.

Bands hold whole windows, so MTS layers need no overlap. Whatever reads neighbouring pixels runs on
each band alone, and again on the few rows around each seam, to mend them. So it passes a band on
only when the next has arrived.
"""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mtsnet_arch.layers.convolution import Conv3x3


class Local:
    """A function whose output depends on rows up to `reach` beyond the windows. It is given None for no band."""

    def __init__(self, compute: Callable[..., Tensor], reach: int = 0) -> None:
        self.compute, self.reach = compute, reach
        self.lag = self.held = int(reach > 0)
        self.previous: Tensor | None = None
        self.last_rows: list[Tensor] = []

    def __call__(self, band: Tensor | None, *others: Tensor) -> Tensor | None:
        output = None if band is None else self.compute(band, *others)
        if not self.reach:
            return output
        if band is not None and output is not None:
            self._mend(output, (band, *others))
        finished, self.previous = self.previous, output
        return finished

    def _mend(self, output: Tensor, inputs: Sequence[Tensor]) -> None:
        if self.previous is not None:
            sides = zip(self.last_rows, inputs, strict=True)
            seam = self.compute(*(torch.cat([above, below[:, :, : 2 * self.reach]], 2) for above, below in sides))
            rows = self.reach * output.shape[2] // inputs[0].shape[2]
            self.previous[:, :, -rows:] = seam[:, :, rows : 2 * rows]
            output[:, :, :rows] = seam[:, :, 2 * rows : 3 * rows]
        self.last_rows = [x[:, :, -2 * self.reach :].clone() for x in inputs]


class Residual:
    """merge(stages(x), x)."""

    def __init__(self, stages: Sequence["Stage"], merge: Local) -> None:
        self.stages, self.merge = stages, merge
        self.waiting: deque[Tensor] = deque()
        inner_lag = sum(stage.lag for stage in stages)
        self.lag: int = inner_lag + merge.lag
        self.held: int = inner_lag + sum(stage.held for stage in stages) + merge.held

    def __call__(self, band: Tensor | None) -> Tensor | None:
        if band is not None:
            self.waiting.append(band)
        for stage in self.stages:
            band = stage(band)
        return self.merge(None) if band is None else self.merge(band, self.waiting.popleft())


type Stage = Local | Residual


def convolutions(module: nn.Module) -> Local:
    """The stage of a module in which only 3x3 convolutions read neighbouring pixels."""
    return Local(module, sum(isinstance(part, Conv3x3) for part in module.modules()))
