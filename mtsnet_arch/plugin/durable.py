"""Mends of BasicSR's BaseModel. MTSNetModel has them, and the launcher mixes them into any other model."""

import io
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.checkpoints.files import fill_network, read_weights
from mtsnet_arch.plugin import signals
from mtsnet_arch.plugin.checks import blaming
from mtsnet_arch.plugin.optimisation import OPTIMISERS, SCHEDULERS
from mtsnet_arch.plugin.seeding import STEP, reseed

STATE_FORMAT_VERSION = 1


def save_pickle(content: Any, path: Path) -> None:
    """Atomic, and loud when it fails; BasicSR writes in place and only logs a failure."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


class DurableModel(BaseModel):
    steps_done = 0
    _saved_step = 0

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt if torch.cuda.is_available() else opt | {"num_gpu": 0})

    def model_to_device(self, net: nn.Module) -> nn.Module:
        if not self.opt["dist"]:
            return super().model_to_device(net)
        if not self.is_train:
            return net.to(self.device)
        return DistributedDataParallel(
            net.to(self.device),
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
        network = self.get_bare_model(self.net_g)
        averages, parameters = list(self.net_g_ema.parameters()), list(network.parameters())
        torch._foreach_lerp_(averages, parameters, 1.0 - decay)
        for average, buffer in zip(self.net_g_ema.buffers(), network.buffers(), strict=True):
            average.copy_(buffer)

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        """BasicSR's loop calls this first in every iteration, which makes it the place to stop."""
        if stop := self.agreed_signal():
            self.save_on_every_rank(self.steps_done)
            raise signals.Stopped(stop, self.steps_done)
        self.steps_done = current_iter
        reseed(self.opt["manual_seed"], STEP, self.opt["rank"], current_iter, device=self.device)
        super().update_learning_rate(current_iter, warmup_iter)

    def save_on_every_rank(self, step: int) -> None:
        """For use before exiting: torchrun kills every rank once one has gone."""
        self.save(0, step)
        if self.opt["dist"]:
            torch.distributed.barrier()

    def agreed_signal(self) -> int:
        """The number of a stop signal that any rank has received, or 0."""
        number = signals.received()
        if not self.opt["dist"]:
            return number
        shared = torch.tensor(number, device=self.device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
        return int(shared)

    def load_network(
        self, net: nn.Module, load_path: str, strict: bool = True, param_key: str | None = "params"
    ) -> None:
        """Also takes names, safetensors and the authors' key names, and never executes a pickle."""
        with blaming("path:pretrain_network_g"):
            weights = read_weights(load_path, param_key, or_params=True)
            with blaming(weights.source):
                mismatches = fill_network(self.get_bare_model(net), weights.state, strict is not False)
        get_root_logger().info(f"Loaded {weights.source}.")
        for mismatch in mismatches:
            get_root_logger().warning(f"Not loaded: {mismatch}")

    def weights_of(self, networks: dict[str, nn.Module]) -> dict[str, dict[str, Tensor]]:
        return {
            key: {name: value.cpu() for name, value in self.get_bare_model(network).state_dict().items()}
            for key, network in networks.items()
        }

    def save_network(self, net: Any, net_label: str, current_iter: int, param_key: Any = "params") -> None:
        if self.opt["rank"] == 0:
            networks = dict(zip(param_key, net, strict=True)) if isinstance(net, list) else {param_key: net}
            name = f"{net_label}_{'latest' if current_iter == -1 else current_iter}.pth"
            save_pickle(self.weights_of(networks), Path(self.opt["path"]["models"]) / name)

    def save_training_state(self, epoch: int, current_iter: int) -> None:
        """Models call this after saving their networks, so a state on the disk means a whole checkpoint."""
        if current_iter == -1:  # BasicSR keeps no state at the end, so a finished run could not be extended
            if self._saved_step != self.steps_done:
                self.save(0, self.steps_done)
            return
        self._saved_step = current_iter
        if self.opt["rank"] == 0:
            state = {"epoch": epoch, "iter": current_iter, **self.training_state()}
            save_pickle(state, Path(self.opt["path"]["training_states"]) / f"{current_iter}.state")

    def training_state(self) -> dict[str, Any]:
        return {
            "format_version": STATE_FORMAT_VERSION,
            "manual_seed": self.opt["manual_seed"],
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
        }

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        super().resume_training(resume_state)
        self.steps_done = self._saved_step = resume_state["iter"]
        # Under BasicSR's own launcher this seeds the workers, which would otherwise repeat the first epoch's crops.
        reseed(self.opt["manual_seed"], STEP, self.opt["rank"], self.steps_done)

    def get_current_log(self) -> dict[str, Any]:
        log = dict(super().get_current_log())
        if hasattr(self, "steps_per_epoch"):  # the launcher's stream of samples never tells the loop
            log["epoch"] = int((self.steps_done - 1) / self.steps_per_epoch)
        return log
