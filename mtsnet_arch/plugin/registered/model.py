"""MTSNetModel: one optimiser step per iteration of BasicSR's loop."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from basicsr.models.sr_model import SRModel
from basicsr.utils import get_root_logger
from basicsr.utils.registry import MODEL_REGISTRY
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from mtsnet_arch.errors import InputError
from mtsnet_arch.networks import MTSCSNet
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.loading import Checked, checked_options
from mtsnet_arch.plugin.patches.models import Mends, Supervision
from mtsnet_arch.plugin.patches.steps import gradient_norm
from mtsnet_arch.plugin.run.hardware import settle_device
from mtsnet_arch.plugin.run.stages import Stage, stages_after, take_stage


@MODEL_REGISTRY.register()
class MTSNetModel(Supervision, SRModel, Mends):
    """Trains any image-to-image network. docs/options.md lists its keys."""

    option_keys = frozenset(
        {"measurement_noise", "tile", "round_output", "iters", "gt_sizes", "mini_batch_sizes"}
        | {"grad_clip", "accumulation_steps", "precision", "compile", "lr_multipliers", "measurement_noises"}
    )
    judges_itself = True

    def __init__(self, opt: dict[str, Any]) -> None:
        if not isinstance(opt, Checked):  # under BasicSR's own scripts
            opt = checked_options(opt)
            for note in settle_device(opt.settings, opt["dist"], opt["is_train"]):
                get_root_logger().warning(note)
            opt["num_gpu"] = opt.settings.num_gpu
        super().__init__(opt)
        network = self.get_bare_model(self.net_g)
        if self.settings.measurement_noise and not isinstance(network, MTSCSNet):
            raise InputError("measurement_noise needs network_g:type: MTSCSNet")
        self.forward_arguments = (self.settings.measurement_noise / 255,) if self.settings.measurement_noise else ()
        if isinstance(network, MTSCSNet):
            ratio = network.true_ratio(*network.sensing.size_multiple)
            get_root_logger().info(f"True ratio on whole windows of {network.sensing.size_multiple}: {ratio:.2%}")

    def init_training_settings(self) -> None:
        assert self.settings.train is not None
        self.recipe = self.settings.train
        super().init_training_settings()
        self.forward_pass = torch.compile(self.net_g) if self.recipe.compile else self.net_g
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.recipe.precision == "float16")
        self.stages = stages_after(self.settings)
        self.stage: Stage | None = None
        if self.recipe.measurement_noises and not isinstance(self.get_bare_model(self.net_g), MTSCSNet):
            raise InputError("train:measurement_noises needs network_g:type: MTSCSNet")
        self.deviations = torch.tensor(self.recipe.measurement_noises or [], device=self.device) / 255

    def setup_optimizers(self) -> None:
        named = dict(self.get_bare_model(self.net_g).named_parameters())
        multipliers = self.recipe.lr_multipliers or {}
        groups: dict[float, list[Tensor]] = {}
        for prefix in multipliers:
            if not any(name.startswith(prefix) for name in named):
                raise InputError(f"train:lr_multipliers: no parameter's name starts with {prefix!r}")
        for name, parameter in named.items():
            prefix = max((prefix for prefix in multipliers if name.startswith(prefix)), key=len, default="")
            if parameter.requires_grad:
                groups.setdefault(multipliers.get(prefix, 1.0), []).append(parameter)
        settings = dict(self.opt["train"]["optim_g"])
        listed = [{"params": group, "lr": settings["lr"] * m, "lr_multiplier": m} for m, group in groups.items()]
        self.optimizer_g = self.get_optimizer(settings.pop("type"), listed, **settings)
        self.optimizers.append(self.optimizer_g)
        self.trained = [parameter for group in groups.values() for parameter in group]

    def step_inputs(self) -> tuple[list[tuple[int, ...]], torch.dtype]:
        shapes, is_staged = [], self.settings.datasets["train"].iters
        for stage in self.stages:
            size = [stage.side // self.settings.scale] * 2 if is_staged and stage.side else self.lq.shape[2:]
            parts = torch.empty(stage.batch).tensor_split(min(self.recipe.accumulation_steps, stage.batch))
            shapes += [(len(part), self.lq.shape[1], *size) for part in parts]
        return list(dict.fromkeys(shapes)), getattr(torch, self.recipe.precision)

    def optimize_parameters(self, current_iter: int) -> None:
        for line in () if self.is_proven else self.prove_kernels():  # under BasicSR's own scripts
            get_root_logger().info(line)
        lq, gt = self._staged_batch(current_iter)
        self.optimizer_g.zero_grad()
        parts = min(self.recipe.accumulation_steps, len(lq))
        totals: dict[str, Tensor] = {}
        for index, pair in enumerate(zip(lq.tensor_split(parts), gt.tensor_split(parts), strict=True)):
            holding_back = index < parts - 1 and isinstance(self.net_g, DistributedDataParallel)
            with self.net_g.no_sync() if holding_back else nullcontext():
                losses = self._losses(*pair, share=len(pair[0]) / len(lq))
                self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            totals = {name: loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
        self.scaler.unscale_(self.optimizer_g)
        norm = gradient_norm(self.trained)
        self.log_dict = self.judge(totals | {"grad_norm": norm})
        if all(map(math.isfinite, self.log_dict.values())):
            self._apply_gradient(norm)
            return
        self.scaler.update()
        # With finite losses, float16 has overflowed, which is how the scaler finds its scale.
        losses_finite = all(math.isfinite(self.log_dict[name]) for name in totals)
        if not (losses_finite and self.scaler.is_enabled() and self.scaler.get_scale() > 2**-14):
            self.skip_step()

    def _staged_batch(self, iteration: int) -> tuple[Tensor, Tensor]:
        if not self.settings.datasets["train"].iters:
            return self.lq, self.gt
        stage = next((stage for stage in self.stages if iteration <= stage.last), self.stages[-1])
        if stage != self.stage:
            self.stage = stage
            get_root_logger().info(f"From iteration {iteration}: {stage}.")
        assert stage.side is not None
        return take_stage(self.lq, self.gt, stage.side, stage.batch)

    def _losses(self, lq: Tensor, gt: Tensor, share: float) -> dict[str, Tensor]:
        precision = getattr(torch, self.recipe.precision)
        mixed = nullcontext() if precision == torch.float32 else torch.autocast(self.device.type, precision)
        with mixed, blaming("network_g does not suit the data"):
            output = self.forward_pass(lq, *self._measurement_noise(len(lq))).float()
            if output.shape != gt.shape:
                raise InputError(f"it gives {list(output.shape)} for a target of {list(gt.shape)}; check scale")
        losses = {}
        if self.cri_pix:
            is_sum = getattr(self.cri_pix, "reduction", None) == "sum"
            losses["l_pix"] = self.cri_pix(output, gt) * (1 if is_sum else share)
        if self.cri_perceptual:
            both = zip(("l_percep", "l_style"), self.cri_perceptual(output, gt), strict=True)
            losses |= {name: loss * share for name, loss in both if loss is not None}
        return losses

    def _measurement_noise(self, patches: int) -> tuple[Any, ...]:
        if not self.recipe.measurement_noises:
            return self.forward_arguments
        return (self.deviations[torch.randint(len(self.deviations), (patches, 1, 1, 1), device=self.device)],)

    def _apply_gradient(self, norm: Tensor) -> None:
        if self.recipe.grad_clip:
            torch.nn.utils.clip_grads_with_norm_(self.trained, self.recipe.grad_clip, norm, foreach=True)
        self.optimizer_g.step()  # not through the scaler, which would wait for the device to learn what we know
        self.scaler.update()
        if self.ema_decay > 0:
            self.model_ema(self.ema_decay)

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"scaler": self.scaler.state_dict()}

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        super().resume_training(resume_state)
        if resume_state.get("scaler"):
            self.scaler.load_state_dict(resume_state["scaler"])
