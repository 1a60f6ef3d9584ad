"""Trying a run on a model that is then thrown away, so that what would fail days in fails at once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from basicsr.utils.dist_util import get_dist_info

from mtsnet_arch.errors import InputError, is_out_of_memory
from mtsnet_arch.plugin.options.faults import in_one_line
from mtsnet_arch.plugin.run.hardware import peak_memory_gib
from mtsnet_arch.plugin.run.stages import Stage
from mtsnet_arch.plugin.run.stream import Batches

WARM_UP_STEPS, TIMED_STEPS = 1, 3


class Timing(NamedTuple):
    what: str
    times: int  # of the steps, or of the images that all the validations score
    seconds_each: float
    peak_memory_gib: float

    @property
    def seconds(self) -> float:
        return self.times * self.seconds_each


@contextmanager
def explaining(what: str, for_less_memory: str, debug: bool) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError(f"{what} does not fit in memory; {for_less_memory}") from error
        if debug:
            raise
        raise InputError(f"{what} fails: {in_one_line(error)}. --debug shows the traceback") from error


def memory_cures(model: Any) -> str:
    staged = model.settings.datasets["train"].iters
    cures = ["lower datasets:train:" + ("mini_batch_sizes or gt_sizes" if staged else "batch_size_per_gpu or gt_size")]
    if "accumulation_steps" in getattr(model, "option_keys", ()):
        cures.insert(0, "raise train:accumulation_steps")
    if model.settings.network_g.type in ("MTSNet", "SwinIR") and not model.opt["network_g"].get("use_checkpoint"):
        cures.insert(0, "set network_g:use_checkpoint: true")
    return ", or ".join(cures)


def _take_step(model: Any, stage: Stage, batch: Any) -> None:
    model.feed_data(batch)
    model.optimize_parameters(stage.first)
    # BasicSR's losses would broadcast one channel over three.
    output, target = getattr(model, "output", None), getattr(model, "gt", None)
    if torch.is_tensor(output) and torch.is_tensor(target) and output.shape[-3:] != target.shape[-3:]:
        raise InputError(
            f"network_g gives {list(output.shape)} for a target of {list(target.shape)}; check scale and the channels"
        )


def feed_first_batch(model: Any, batches: Batches, debug: bool) -> None:
    with explaining("reading the first batch", "lower datasets:train:batch_size_per_gpu or gt_size", debug):
        model.feed_data(deepcopy(batches.peek()))


def try_run(model: Any, stages: Sequence[Stage], batches: Batches | None, scored: Sequence[Any], debug: bool) -> None:
    """One step of the largest stage, then one image of each validation set beside what that step left in memory."""
    if stages and batches:
        stage = max(stages, key=lambda stage: stage.pixels)
        with explaining(f"a step of {stage}, as from iteration {stage.first:,},", memory_cures(model), debug):
            _take_step(model, stage, deepcopy(batches.peek()))
    for dataset in scored:
        with explaining(f"scoring {dataset.opt['name']}", "set val:tile, which MTSNetModel reads", debug):
            model.try_validation(dataset)


def time_run(model: Any, stages: Sequence[Stage], batches: Batches, scored: Sequence[Any]) -> Iterator[Timing]:
    """After `try_run`, which has compiled the kernels. The steps' times include waiting for data."""

    def now() -> float:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    for stage in stages:
        if model.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        for step in range(WARM_UP_STEPS + TIMED_STEPS):
            if step == WARM_UP_STEPS:
                start = now()
            _take_step(model, stage, next(batches))
        yield Timing(f"steps of {stage}", stage.steps, (now() - start) / TIMED_STEPS, peak_memory_gib(model.device))
    for dataset in scored if stages else ():
        every = model.settings.val.val_freq
        rounds = -(-stages[-1].last // every) - (stages[0].first - 1) // every
        start = now()
        if model.try_validation(dataset):
            images = rounds * -(-len(dataset) // get_dist_info()[1])
            yield Timing(f"images of {dataset.opt['name']}", images, now() - start, peak_memory_gib(model.device))
