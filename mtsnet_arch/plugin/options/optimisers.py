"""The optimisers and schedules that an option file may name. A schedule's rate depends on the step alone."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from mtsnet_arch.errors import InputError
from mtsnet_arch.soap import SOAP

OPTIMISERS: dict[str, Any] = {
    name: value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, Optimizer) and value is not Optimizer
} | {"SOAP": SOAP}


class CosineAnnealingRestartCyclicLR(LRScheduler):
    """At step t of period i: eta_i + weight_i (base - eta_i) (1 + cos(pi t / period_i)) / 2; then the last eta."""

    def __init__(
        self,
        optimizer: Optimizer,
        periods: Sequence[int],
        restart_weights: Sequence[float] = (1,),
        eta_mins: Sequence[float] = (0,),
    ) -> None:
        if not len(periods) == len(restart_weights) == len(eta_mins):
            raise InputError("train:scheduler needs one entry of restart_weights and of eta_mins for each of periods")
        self.periods, self.restart_weights, self.eta_mins = list(periods), list(restart_weights), list(eta_mins)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        ends = list(accumulate(self.periods))
        step = min(self.last_epoch, ends[-1])
        index = bisect_left(ends, step)
        progress = 1 - (ends[index] - step) / self.periods[index]
        share = self.restart_weights[index] * (1 + math.cos(math.pi * progress)) / 2
        floors = (self.eta_mins[index] * group.get("lr_multiplier", 1) for group in self.optimizer.param_groups)
        return [floor + share * (base - floor) for base, floor in zip(self.base_lrs, floors, strict=True)]


class MultiStepRestartLR(LRScheduler):
    """BasicSR's schedule of this name, which works from the rate before and so never leaves the warm-up's last."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[int],
        gamma: float = 0.1,
        restarts: Sequence[int] = (0,),
        restart_weights: Sequence[float] = (1,),
    ) -> None:
        if len(restarts) != len(restart_weights):
            raise InputError("train:scheduler needs one entry of restart_weights for each of restarts")
        self.milestones, self.gamma = Counter(milestones), gamma
        self.restarts, self.restart_weights = list(restarts), list(restart_weights)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        begun = (one for one in zip(self.restarts, self.restart_weights, strict=True) if one[0] <= self.last_epoch)
        restart, weight = max(begun, default=(-1, 1))
        cuts = sum(count for milestone, count in self.milestones.items() if restart < milestone <= self.last_epoch)
        return [base * weight * self.gamma**cuts for base in self.base_lrs]


def _cosine_with_one_floor(
    optimizer: Optimizer, periods: Sequence[int], restart_weights: Sequence[float] = (1,), eta_min: float = 0
) -> LRScheduler:
    """BasicSR's schedule of this name, which raises TypeError past its last period."""
    return CosineAnnealingRestartCyclicLR(optimizer, periods, restart_weights, [eta_min] * len(periods))


SCHEDULERS: dict[str, Any] = {
    "CosineAnnealingRestartCyclicLR": CosineAnnealingRestartCyclicLR,
    "CosineAnnealingRestartLR": _cosine_with_one_floor,
    "MultiStepLR": MultiStepRestartLR,
    "MultiStepRestartLR": MultiStepRestartLR,
}
