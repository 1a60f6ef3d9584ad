"""Patch and batch sizes that change as training goes on, under Restormer's keys."""

from bisect import bisect_left
from itertools import accumulate

import torch
from torch import Tensor

from mtsnet_arch.plugin.schema import Dataset


def stage_sizes(settings: Dataset, iteration: int) -> tuple[int, int] | None:
    """The patch side and the batch size at this iteration. The last stage lasts to the end."""
    if not (settings.iters and settings.gt_sizes and settings.mini_batch_sizes):
        return None
    stage = min(bisect_left(list(accumulate(settings.iters)), iteration), len(settings.iters) - 1)
    return settings.gt_sizes[stage], settings.mini_batch_sizes[stage]


def take_stage(lq: Tensor, gt: Tensor, side: int, batch: int) -> tuple[Tensor, Tensor]:
    """A random subset of the loader's batch, and one random crop of it."""
    scale = gt.shape[2] // lq.shape[2]
    top, left = (int(torch.randint(size - side // scale + 1, ())) for size in lq.shape[2:])
    lq = lq[..., top : top + side // scale, left : left + side // scale]
    gt = gt[..., top * scale : top * scale + side, left * scale : left * scale + side]
    if batch < len(lq):
        chosen = torch.randperm(len(lq))[:batch]
        return lq[chosen], gt[chosen]
    return lq, gt
