"""Mends of how BasicSR's models take a step: devices, optimisers, and steps that are not finite."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mtsnet_arch.errors import InputError
from mtsnet_arch.ops.proof import Report, prove
from mtsnet_arch.plugin.options.faults import refusing
from mtsnet_arch.plugin.options.loading import Checked
from mtsnet_arch.plugin.options.optimisers import OPTIMISERS, SCHEDULERS
from mtsnet_arch.plugin.options.schema import Options
from mtsnet_arch.plugin.run import cluster, signals


def gradient_norm(parameters: Iterable[Tensor]) -> Tensor:
    return nn.utils.get_total_norm([one.grad for one in parameters if one.grad is not None], foreach=True)


class Steps(BaseModel):
    is_trial = False  # a trial's model writes nothing
    is_proven = False
    step = 0  # the one in progress, or the last
    step_of_weights: int | None = 0  # None while an optimiser is changing them
    stop_signal = 0  # one that any rank has received, as of the last exchange
    skipped_in_a_row, last_skipped = 0, -1

    def __init__(self, opt: Checked[Options]) -> None:
        super().__init__(opt)
        self.settings = opt.settings
        self.judged: dict[str, float] = {}
        self.running_statistics: list[Tensor] = []
        self.statistics_before: list[Tensor] = []
        if torch.version.hip:  # BasicSR turns it on, which on ROCm is a long search at every new size
            torch.backends.cudnn.benchmark = False

    def model_to_device(self, net: nn.Module) -> nn.Module:
        net = net.to(self.device)
        if not (self.opt["dist"] and self.is_train):
            return net
        return DistributedDataParallel(
            net,
            device_ids=[torch.cuda.current_device()] if self.device.type == "cuda" else None,
            find_unused_parameters=self.opt.get("find_unused_parameters", False),
        )

    def get_optimizer(self, optim_type: str, params: Any, lr: float, **kwargs: Any) -> torch.optim.Optimizer:
        if optim_type in ("Adam", "AdamW") and "foreach" not in kwargs:
            kwargs.setdefault("fused", True)
        return OPTIMISERS[optim_type](params, lr, **kwargs)

    def setup_schedulers(self) -> None:
        settings = dict(self.opt["train"]["scheduler"])
        scheduler = SCHEDULERS[settings.pop("type")]
        self.schedulers += [scheduler(optimizer, **settings) for optimizer in self.optimizers]

    @torch.no_grad()
    def model_ema(self, decay: float = 0.999) -> None:
        if self.last_skipped == self.step:
            return
        network = self.get_bare_model(self.net_g)
        averages, parameters = list(self.net_g_ema.parameters()), list(network.parameters())
        torch._foreach_lerp_(averages, parameters, 1.0 - decay)
        for average, buffer in zip(self.net_g_ema.buffers(), network.buffers(), strict=True):
            average.copy_(buffer)

    def reduce_loss_dict(self, loss_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """BasicSR waits for the device once for each loss. They are read only when the log wants them."""
        return {name: loss.detach() for name, loss in loss_dict.items()}

    def step_inputs(self) -> tuple[list[tuple[int, ...]], torch.dtype]:
        """The shapes that the network gets in training, and their precision. A batch must have been fed."""
        return [tuple(self.lq.shape)] if hasattr(self, "lq") else [], torch.float32

    def prove_kernels(self) -> list[str]:
        """Rank 0 checks the kernels on its card, and every rank follows its verdict. Returns lines for the log."""
        self.is_proven = True
        shapes, precision = self.step_inputs()

        def check() -> Report:
            with refusing("the check of the GPU kernels"):
                return prove(self.get_bare_model(self.net_g), shapes, precision) if shapes else Report()

        report = cluster.on_first_rank(check)
        report.adopt()
        return report.lines()

    def guard_optimisers(self, judges_itself: bool) -> None:
        """Unless the model calls `judge` itself, an optimiser whose gradient is not finite is left without one."""

        def before(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            parameters = [one for group in optimizer.param_groups for one in group["params"]]
            if not judges_itself and not hasattr(optimizer, "found_inf"):  # or else a GradScaler has judged
                norm = self.judge({"grad_norm": gradient_norm(parameters)})["grad_norm"]
                if not math.isfinite(norm):
                    optimizer.zero_grad()
                    self.skip_step()
            self.step_of_weights = None

        def after(*_: Any) -> None:
            self.step_of_weights = self.step

        for optimizer in self.optimizers:
            optimizer.register_step_pre_hook(before)
            optimizer.register_step_post_hook(after)
        layers = (layer for net in vars(self).values() if isinstance(net, nn.Module) for layer in net.modules())
        tracking = [layer for layer in layers if getattr(layer, "track_running_stats", False)]
        self.running_statistics = [buffer for layer in tracking for buffer in layer.buffers(recurse=False)]
        self.statistics_before = [buffer.clone() for buffer in self.running_statistics]

    def begin_step(self, step: int) -> None:
        self.step, self.step_of_weights = step, step - 1
        if self.running_statistics:
            torch._foreach_copy_(self.statistics_before, self.running_statistics)

    def judge(self, figures: dict[str, Tensor]) -> dict[str, float]:
        """The figures, averaged over the ranks so that all decide alike. This is a step's one wait for the device."""
        values = torch.stack([figure.to(self.device, torch.float32) for figure in figures.values()])
        if self.opt["dist"]:  # news of signals travels with them
            stops = values.new_zeros(self.opt["world_size"])
            stops[self.opt["rank"]].fill_(signals.received())
            values = torch.cat([values / self.opt["world_size"], stops])
            dist.all_reduce(values)
        numbers = values.tolist()
        self.stop_signal = int(max(numbers[len(figures) :], default=0))
        self.judged = dict(zip(figures, numbers, strict=False))
        return self.judged

    def skip_step(self) -> None:
        if self.running_statistics:  # a batch norm has already taken the bad batch in
            torch._foreach_copy_(self.running_statistics, self.statistics_before)
        if self.is_trial or self.last_skipped == self.step:
            return
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if self.last_skipped == self.step - 1 else 1
        self.last_skipped = self.step
        get_root_logger().warning(f"Iteration {self.step} is skipped: its loss or gradient is not finite.")
        assert self.settings.train is not None
        if self.skipped_in_a_row >= self.settings.train.max_skipped_steps:
            self.save_before_leaving()
            raise InputError(
                f"{self.skipped_in_a_row} iterations in a row were not finite. The last good weights are saved as "
                f"iteration {self.step}. Check the data, or lower train:optim_g:lr"
            )

    def stop_if_signalled(self) -> None:
        if number := self.stop_signal if self.opt["dist"] else signals.received():
            self.save_before_leaving()
            raise signals.Stopped(number, self.step)

    def save_before_leaving(self) -> None:
        """The others wait for rank 0, because torchrun kills every rank once one has gone."""
        cluster.on_every_rank(lambda: self.save(0, self.step) if self.step else None)
