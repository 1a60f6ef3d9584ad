"""Validation that every rank takes a share of."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from basicsr.metrics import calculate_metric
from basicsr.utils import get_root_logger
from rich.progress import track
from torch import nn

from mtsnet_arch.checkpoints.files import read_pickle
from mtsnet_arch.data.images import Picture, Pixels
from mtsnet_arch.data.tensors import to_pixels
from mtsnet_arch.data.writing import write_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import metrics
from mtsnet_arch.inference.pictures import side_by_side
from mtsnet_arch.inference.tiling import AnySize, NonFiniteOutput, restore
from mtsnet_arch.networks import MTSCSNet
from mtsnet_arch.plugin import signals
from mtsnet_arch.plugin.durable import DurableModel, save_pickle
from mtsnet_arch.plugin.schema import Metric, Options, Validation

OWN_METRICS = {"calculate_psnr": metrics.psnr, "calculate_ssim": metrics.ssim}
Scores = dict[str, float]


def _score(metric: Metric, output: Pixels, target: Pixels | None) -> float:
    if metric.type in OWN_METRICS and target is not None:
        return OWN_METRICS[metric.type](output, target, metric.crop_border, metric.test_y_channel)
    images = {
        key: np.ascontiguousarray(image[..., ::-1])
        for key, image in (("img", output), ("img2", target))
        if image is not None
    }
    return float(calculate_metric(images, metric.model_dump(exclude_unset=True)))


class SharedValidation(DurableModel):
    settings: Options
    forward_arguments: tuple[float, ...]

    def validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool = False) -> None:
        dataset, settings = dataloader.dataset, self.settings.val or Validation()
        name, step = dataset.opt["name"], self.steps_done if self.is_train else current_iter
        if not hasattr(self, "validated"):
            self.validated: dict[int, Any] = {}
        if self.validated.get(id(dataset)) == step:  # the loop validates again after its last iteration
            return
        self.validated[id(dataset)] = step

        network = getattr(self, "net_g_ema", self.get_bare_model(self.net_g))
        was_training, own = network.training, {}
        network.eval()
        indices = range(self.opt["rank"], len(dataset), self.opt["world_size"])
        for index in track(indices, name, disable=not settings.pbar or self.opt["rank"] > 0):
            if signals.received():  # the time left is for saving
                break
            own[index] = self._validate_one(network, dataset, index, settings, tb_logger)
        network.train(was_training)

        shares: list[Any] = [own] * self.opt["world_size"]
        if self.opt["dist"]:
            torch.distributed.all_gather_object(shares, own)
        scores = [one for share in shares for one in share.values()]
        if len(scores) == len(dataset) and self.opt["rank"] == 0:
            means = {key: math.fsum(one[key] for one in scores) / len(scores) for key in scores[0]}
            self._report(name, step, means, settings, tb_logger)

    def _validate_one(
        self, network: nn.Module, dataset: Any, index: int, settings: Validation, tb_logger: Any
    ) -> Scores:
        sample = dataset[index]
        lq, gt = sample["lq"], sample.get("gt")
        window = 1 if hasattr(network, "size_multiple") else self.opt["network_g"].get("window_size", 1)
        runner = AnySize(network, window, len(lq), self.settings.scale, self.forward_arguments)
        extras = {"true_ratio": network.true_ratio(*lq.shape[1:])} if isinstance(network, MTSCSNet) else {}
        try:
            with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
                torch.manual_seed(index)  # measurement noise must not depend on the rank
                output = restore(runner, lq[None], tile=settings.tile)[0]
        except NonFiniteOutput:
            if not self.is_train:
                raise
            return dict.fromkeys(settings.metrics or (), math.nan) | extras

        pixels, target = to_pixels(output), None if gt is None else to_pixels(gt)
        folder = Path(self.opt["path"]["visualization"]) / dataset.opt["name"]
        if settings.save_img:
            ending = self.steps_done if self.is_train else settings.suffix or self.opt["name"]
            stem = sample.get("name") or Path(sample["lq_path"]).stem
            write_picture(folder / f"{stem}_{ending}.png", Picture(pixels))
        if index == 0 and self.is_train:
            comparison = side_by_side(*(image for image in (to_pixels(lq), pixels, target) if image is not None))
            write_picture(folder / "comparison.png", Picture(comparison))
            if tb_logger:
                tb_logger.add_image(f"samples/{dataset.opt['name']}", comparison, self.steps_done, dataformats="HWC")
        scored = metrics.as_scored(output, settings.round_output)
        return {key: _score(metric, scored, target) for key, metric in (settings.metrics or {}).items()} | extras

    def _report(self, name: str, step: int | str, means: Scores, settings: Validation, tb_logger: Any) -> None:
        if "true_ratio" in means:
            get_root_logger().info(f"True ratio on {name}: {means.pop('true_ratio'):.2%}")
        if not settings.metrics:
            return
        self.metric_results = means
        self._initialize_best_metric_results(name)
        for key, value in means.items():
            self._update_best_metric_result(name, key, value, step)
        self._log_validation_metric_values(step, name, tb_logger)
        leading = next(iter(self.best_metric_results[name].values()))
        first_set = next((one.name for phase, one in self.settings.datasets.items() if phase != "train"), None)
        if self.is_train and name == first_set and leading["iter"] == step:
            networks = {"params": self.net_g} | ({"params_ema": self.net_g_ema} if self.ema_decay > 0 else {})
            # The record travels with the weights, because a training state is saved before validation.
            save_pickle(self.weights_of(networks) | {"best": self.best_metric_results}, self._best_path())

    def _best_path(self) -> Path:
        return Path(self.opt["path"]["models"]) / "net_g_best.pth"

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        super().resume_training(resume_state)
        if self.settings.val and self.settings.val.metrics and self._best_path().exists():
            try:
                records = read_pickle(self._best_path())["best"]
            except InputError as error:
                get_root_logger().warning(f"{error}. The next validation will replace it.")
                return
            wanted = list(self.settings.val.metrics)
            self.best_metric_results = {name: record for name, record in records.items() if list(record) == wanted}
