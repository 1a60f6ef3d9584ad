"""Mixing the mends into any of BasicSR's models."""

import time
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.models.sr_model import SRModel
from basicsr.utils.registry import MODEL_REGISTRY

from mtsnet_arch.plugin.options.loading import Checked
from mtsnet_arch.plugin.options.registries import named
from mtsnet_arch.plugin.options.schema import Options
from mtsnet_arch.plugin.patches.best import BestKeeping
from mtsnet_arch.plugin.run.hardware import peak_memory_gib
from mtsnet_arch.plugin.run.seeding import STEP, reseed
from mtsnet_arch.plugin.run.stages import stages_after

# Steps, Checkpoints, Validation and BestKeeping build on one another. They go just above BaseModel, so that whatever
# a model's own class overrides still wins.
Mends = BestKeeping


class Supervision:
    """It goes above a model's own class, and around the calls that BasicSR's loop makes."""

    judges_itself = False
    _has_started = False

    def __init__(self: Any, opt: Checked[Options]) -> None:
        super().__init__(opt)  # type: ignore[call-arg]
        self.prepare_validation()
        self.guard_optimisers(self.judges_itself)

    def update_learning_rate(self: Any, current_iter: int, warmup_iter: int = -1) -> None:
        """The loop calls this first in every iteration, which makes it the place to start and to stop."""
        self._start()
        self.stop_if_signalled()
        self.begin_step(current_iter)
        reseed(self.opt["manual_seed"], STEP, self.opt["rank"], current_iter, device=self.device)
        super().update_learning_rate(current_iter, warmup_iter)  # type: ignore[misc]

    def _start(self: Any) -> None:
        if self.is_train and not self._has_started:
            self._has_started = True
            self.validate_start()
            self._last_log = self.step, time.perf_counter()

    def feed_data(self: Any, data: Any) -> None:
        feed = super().feed_data  # type: ignore[misc]
        if feed.__func__ is SRModel.feed_data:  # whose copies would each wait for the device
            data = data | {key: data[key].to(self.device, non_blocking=True) for key in data.keys() & {"lq", "gt"}}
        feed(data)

    def validation(self: Any, dataloader: Any, current_iter: Any, tb_logger: Any, save_img: bool = False) -> None:
        self._start()
        self.validate(dataloader, self.step if self.is_train else current_iter, tb_logger, save_img)

    def own_validation(self, *arguments: Any) -> None:
        super().validation(*arguments)  # type: ignore[misc]

    def get_current_log(self: Any) -> dict[str, Any]:
        log = dict(super().get_current_log())  # type: ignore[misc]
        if unread := {name: value.clone() for name, value in log.items() if torch.is_tensor(value)}:
            log |= BaseModel.reduce_loss_dict(self, unread)
        if self.batches is not None:  # our stream of samples never tells the loop
            log["epoch"] = self.batches.samples_after(self.step - 1) // self.batches.images
        (step_then, then), now = self._last_log, time.perf_counter()
        images = [sum(one.steps * one.batch for one in stages_after(self.settings, n)) for n in (step_then, self.step)]
        self._last_log = self.step, now
        return log | {
            **self.judged,
            "images_per_second": (images[0] - images[1]) * self.opt["world_size"] / (now - then),
            "lr": max(self.get_current_learning_rate()),
            "peak_memory_gib": peak_memory_gib(self.device),
        }


def mended_class(model_type: str) -> Any:
    model = named(MODEL_REGISTRY, model_type)
    return model if issubclass(model, Supervision) else type(model.__name__, (Supervision, model, Mends), {})
