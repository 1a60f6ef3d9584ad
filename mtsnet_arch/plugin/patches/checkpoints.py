"""Mends of how BasicSR's models save, load and resume."""

import io
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from torch import Tensor, nn

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.checkpoints import load_weights, read_weights
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.files import to_yaml
from mtsnet_arch.plugin.options.loading import as_filed
from mtsnet_arch.plugin.options.optimisers import SCHEDULERS
from mtsnet_arch.plugin.patches.steps import Steps
from mtsnet_arch.plugin.run.cards import card_of
from mtsnet_arch.plugin.run.resume import STATE_FORMAT_VERSION
from mtsnet_arch.plugin.run.seeding import STEP, reseed
from mtsnet_arch.plugin.run.stream import Batches

FINE_TUNE = "undo the change, or start a run of another name with the last weights as path:pretrain_network_g"


def save_pickle(content: Any, path: Path) -> None:
    """Atomic, and loud when it fails; BasicSR writes in place and only logs a failure."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


class Checkpoints(Steps):
    batches: Batches | None = None  # under our launcher
    saved_step = 0
    saves_alone = False  # on a rank that has failed, and cannot count on rank 0
    from_authors = False

    def load_network(
        self, net: nn.Module, load_path: str, strict: bool = True, param_key: str | None = "params"
    ) -> None:
        """Also takes names, safetensors and the authors' key names, and never executes a pickle."""
        is_average = net is getattr(self, "net_g_ema", None)
        key = "network_d" if net is getattr(self, "net_d", None) else "network_g"
        if is_average:  # what the file does not fill must start as the network has it, not as another random draw
            self.model_ema(0)
        resuming = self.opt["path"].get("resume_state") and key not in (self.settings.path.ignore_resume_networks or ())
        with blaming(f"{key} cannot be resumed" if resuming else f"path:pretrain_{key}"):
            weights = read_weights(load_path, param_key)
            notes = load_weights(network := self.get_bare_model(net), weights, strict is not False, self.opt.get(key))
            random_parts = {note.split()[0] for note in notes} & dict(network.named_parameters()).keys()
            if random_parts and not self.is_train:
                raise InputError(f"{weights.source} does not fill {min(random_parts)}, which would be scored untrained")
        self.from_authors |= bool(weights.card.get("from_authors"))
        get_root_logger().info(f"Loaded {weights.source}.")
        for note in () if is_average else notes:
            get_root_logger().warning(f"Not loaded: {note}")

    def is_saving_rank(self) -> bool:
        return self.opt["rank"] == 0 or self.saves_alone

    def scores_now(self) -> dict[str, dict[str, float]]:
        return {}

    def checkpoint_of(self, networks: dict[str, nn.Module], step: int) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, network in networks.items():
            content[key] = {name: value.cpu() for name, value in self.get_bare_model(network).state_dict().items()}
            trained = dict(self.get_bare_model(network).named_parameters())
            for name, value in content[key].items():
                if (~value.isfinite() if name in trained else value.isnan()).any():  # a mask may hold infinities
                    raise InputError(
                        f"{name} is not finite at iteration {step}, so no checkpoint of it is saved. "
                        "Lower train:optim_g:lr, and resume from the one before"
                    )
        card = card_of(self.settings, step, self.scores_now(), self.from_authors)
        return content | {"card": card | {"network": type(self.get_bare_model(network)).__name__}}

    def save_network(self, net: Any, net_label: str, current_iter: int, param_key: Any = "params") -> None:
        if self.is_saving_rank() and current_iter != self.saved_step:
            networks = dict(zip(param_key, net, strict=True)) if isinstance(net, list) else {param_key: net}
            step, name = (self.step, "latest") if current_iter == -1 else (current_iter, current_iter)
            save_pickle(self.checkpoint_of(networks, step), Path(self.opt["path"]["models"], f"{net_label}_{name}.pth"))

    def save_training_state(self, epoch: int, current_iter: int) -> None:
        """Models call this after saving their networks, so a state on the disk means a whole checkpoint."""
        if current_iter == -1:  # BasicSR keeps no state at the end, so a finished run could not be extended
            self.save(0, self.step)
        elif current_iter != self.saved_step:
            if self.is_saving_rank():
                state = {"epoch": epoch, "iter": current_iter, **self.training_state()}
                if self.batches is not None:
                    state["samples"] = self.batches.samples_after(current_iter)
                    state["options"] = to_yaml(as_filed(self.settings))
                save_pickle(state, Path(self.opt["path"]["training_states"], f"{current_iter}.state"))
            self.saved_step = current_iter

    def training_state(self) -> dict[str, Any]:
        return {
            "format_version": STATE_FORMAT_VERSION,
            "manual_seed": self.opt["manual_seed"],
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
            "parameter_names": self._optimised_names(),
        }

    def save_steps_done(self) -> int:
        """After a failure, which the other ranks may never hear of. Returns the step of the newest checkpoint."""
        if self.step_of_weights and self.step_of_weights > self.saved_step:
            self.saves_alone = True
            self.save(0, self.step_of_weights)
        return self.saved_step

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        """Only the optimisers' moments come from the state. BasicSR takes the rates and the schedule from it too."""
        if len(resume_state["optimizers"]) != len(self.optimizers):
            raise InputError(f"model_type is not the checkpoint's, which has other optimisers; {FINE_TUNE}")
        names = self._optimised_names()
        for index, (optimizer, saved) in enumerate(zip(self.optimizers, resume_state["optimizers"], strict=True)):
            with blaming("train:optim_d" if optimizer is getattr(self, "optimizer_d", None) else "train:optim_g"):
                names_then = resume_state["parameter_names"][index] if "parameter_names" in resume_state else None
                _restore_moments(optimizer, saved, names[index], names_then)
        self.step = self.step_of_weights = self.saved_step = resume_state["iter"]
        self._wind_schedulers()
        # Under BasicSR's own launcher this seeds the workers, which would otherwise repeat the first epoch's crops.
        reseed(self.opt["manual_seed"], STEP, self.opt["rank"], self.step)

    def _optimised_names(self) -> list[list[str]]:
        networks = [self.get_bare_model(net) for key, net in vars(self).items() if key in ("net_g", "net_d")]
        names = {id(parameter): name for net in networks for name, parameter in net.named_parameters()}
        return [
            [names.get(id(parameter), "") for group in optimizer.param_groups for parameter in group["params"]]
            for optimizer in self.optimizers
        ]

    def _wind_schedulers(self) -> None:
        # On a resume the schedule rightly steps before the optimiser has, here or in the loop.
        warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step\(\)` before")
        if all(type(scheduler) in SCHEDULERS.values() for scheduler in self.schedulers):
            for scheduler in self.schedulers:
                scheduler.last_epoch = self.step - 1
            return
        for step in range(1, self.step + 1):  # a model's own schedule may work from the rate before
            BaseModel.update_learning_rate(self, step, self.opt["train"].get("warmup_iter", -1))


def _restore_moments(
    optimizer: torch.optim.Optimizer, saved: dict[str, Any], names: list[str], names_then: list[str] | None
) -> None:
    groups, moments = optimizer.state_dict()["param_groups"], saved["state"]
    if names_then is None:
        if [group["params"] for group in groups] != [group["params"] for group in saved["param_groups"]]:
            raise InputError(f"train:lr_multipliers groups the parameters anew; {FINE_TUNE}")
    elif names != names_then:  # train:lr_multipliers has grouped them anew
        by_name = {names_then[index]: state for index, state in moments.items()}
        moments = {index: by_name[name] for index, name in enumerate(names) if name in by_name}
    if moments and (kept := _kept_by(optimizer)) != (held := set(next(iter(moments.values())))):
        raise InputError(f"it keeps {sorted(kept)} for a parameter, and the checkpoint {sorted(held)}; {FINE_TUNE}")
    optimizer.load_state_dict({"state": moments, "param_groups": groups})


def _kept_by(optimizer: torch.optim.Optimizer) -> set[str]:
    """The names in its state, which exist only after a step."""
    copy = deepcopy(optimizer)
    parameter: Tensor = copy.param_groups[0]["params"][0]
    parameter.grad = torch.zeros_like(parameter)
    copy.step()
    return set(copy.state[parameter])
