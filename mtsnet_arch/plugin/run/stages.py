"""Patch and batch sizes that change as training goes on, under Restormer's keys."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from mtsnet_arch.plugin.options.schema import Options


class Stage(NamedTuple):
    first: int
    last: int
    side: int | None  # of the clean patch, where the options give it
    batch: int

    @property
    def steps(self) -> int:
        return self.last - self.first + 1

    @property
    def pixels(self) -> int:
        return self.batch * (self.side or 1) ** 2

    def __str__(self) -> str:
        return (f"patches of {self.side}, in " if self.side else "") + f"batches of {self.batch}"


def stages_after(options: Options, steps_done: int = 0) -> list[Stage]:
    """What is left of the run. The last stage lasts to the end, and a run without stages is one."""
    assert options.train is not None
    settings, total = options.datasets["train"], options.train.total_iter
    starts = [0, *accumulate((settings.iters or [])[:-1])]
    sides: Sequence[int | None] = settings.gt_sizes or (settings.gt_size,)
    batches = settings.mini_batch_sizes or [settings.batch_size_per_gpu or 1]
    stages = (
        Stage(max(start, steps_done) + 1, min(end, total), side, batch)
        for start, end, side, batch in zip(starts, [*starts[1:], total], sides, batches, strict=True)
    )
    return [stage for stage in stages if stage.steps > 0]


def take_stage(lq: Tensor, gt: Tensor, side: int, batch: int) -> tuple[Tensor, Tensor]:
    """A random subset of the loader's batch, and one random crop of it."""
    scale = gt.shape[2] // lq.shape[2]
    top, left = (int(torch.randint(size - side // scale + 1, ())) for size in lq.shape[2:])
    lq = lq[..., top : top + side // scale, left : left + side // scale]
    gt = gt[..., top * scale : top * scale + side, left * scale : left * scale + side]
    if batch < len(lq):
        chosen = torch.randperm(len(lq))[:batch].tolist()  # sending a tensor of indices would wait for the device
        return torch.stack([lq[index] for index in chosen]), torch.stack([gt[index] for index in chosen])
    return lq, gt
