"""Restoring and scoring a validation set's images, one at a time."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from basicsr.models.sr_model import SRModel
from basicsr.models.swinir_model import SwinIRModel
from basicsr.utils.registry import METRIC_REGISTRY
from torch import Tensor
from torch.utils.data import default_collate

from mtsnet_arch.data.images import Picture, Pixels
from mtsnet_arch.data.tensors import to_pixels
from mtsnet_arch.data.writing import write_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import metrics
from mtsnet_arch.inference.pictures import side_by_side
from mtsnet_arch.inference.tiling import NonFiniteOutput, restore
from mtsnet_arch.networks import ImageNetwork, as_network
from mtsnet_arch.networks.measuring import declared_windows
from mtsnet_arch.plugin.options import schema
from mtsnet_arch.plugin.options.registries import is_ours, named
from mtsnet_arch.plugin.run.stream import Damage, describe_damage

OWN_METRICS = {"calculate_psnr": metrics.psnr, "calculate_ssim": metrics.ssim}


class Scored(NamedTuple):
    place: int
    name: str
    scores: dict[str, float]


def _measure(metric: schema.Metric, output: Pixels, target: Pixels | None, device: torch.device) -> float:
    if metric.type in OWN_METRICS and target is not None:
        return OWN_METRICS[metric.type](output, target, metric.crop_border, metric.test_y_channel)
    sides = (("img", output), ("img2", target))
    images = {key: np.ascontiguousarray(image[..., ::-1]) for key, image in sides if image is not None}
    settings = metric.model_dump(exclude_unset=True, exclude={"type", "better"})
    function = named(METRIC_REGISTRY, metric.type)
    return float(function(**images, **({"device": device} if is_ours(function) else {}) | settings))


class Scorer:
    """With no `step`, it writes nothing."""

    def __init__(
        self, model: Any, dataset: Any, step: int | str | None, tb_logger: Any = None, save_img: bool = False
    ) -> None:
        self.model, self.dataset, self.step, self.tb_logger, self.save_img = model, dataset, step, tb_logger, save_img
        self.name, self.settings = dataset.opt["name"], model.settings.val or schema.Validation()
        self.network = getattr(model, "net_g_ema", model.net_g)
        self.damage: Damage = {}
        is_ours_to_run = hasattr(model, "forward_arguments") or is_ours(type(self.network))
        self.runs_in_tiles = is_ours_to_run and type(model).test in (SRModel.test, SwinIRModel.test)
        self.adapted: ImageNetwork | None = None
        # BasicSR's data sets name a picture by its stem alone, which two files may share.
        listed = getattr(dataset, "paths", ())
        self.stems = Counter(Path(str(one.get("lq_path") if isinstance(one, dict) else one)).stem for one in listed)

    def score(self, index: int) -> Scored | None:
        """None for a damaged image in training, which is noted in `damage`."""
        try:
            sample = self.dataset[index]
        except Exception as error:
            self.damage[index] = describe_damage(self.dataset, index, error)
            if self.model.is_train:
                return None
            raise InputError(f"data set {self.name}: {self.damage[index]}") from error
        name = sample.get("name") or Path(sample["lq_path"]).stem
        name += f"_{index}" if self.stems[name] > 1 else ""
        lq, gt = sample["lq"], sample.get("gt")
        ratio = self.network.true_ratio(*lq.shape[1:]) if isinstance(self.network, ImageNetwork) else None
        extras = {} if ratio is None else {"true_ratio": ratio}
        try:
            with torch.random.fork_rng(devices=[self.model.device] if self.model.device.type == "cuda" else []):
                torch.manual_seed(index)  # measurement noise must not depend on the rank
                output = self._restore(sample)
        except NonFiniteOutput:
            if not self.model.is_train:
                raise
            return Scored(index, name, dict.fromkeys(self.settings.metrics or (), math.nan) | extras)

        target = None if gt is None else to_pixels(gt)
        if self.step is not None:
            self._write_pictures(index, name, lq, output, target)
        scored = metrics.as_scored(output, self.settings.round_output)
        wanted = self.settings.metrics or {}
        scores = {key: _measure(metric, scored, target, self.model.device) for key, metric in wanted.items()}
        return Scored(index, name, scores | extras)

    def _restore(self, sample: dict[str, Any]) -> Tensor:
        """In bounded memory, as `mtsnet restore` does, unless the model has a say in how this network runs."""
        model, lq = self.model, sample["lq"]
        if self.runs_in_tiles:
            if self.adapted is None:
                self.adapted = as_network(self.network, len(lq), getattr(model, "forward_arguments", ()))
            was_training = self.network.training
            try:
                return restore(self.adapted.eval(), lq[None], tile=self.settings.tile)[0]
            finally:
                self.network.train(was_training)
        # SwinIRModel pads to this key, and has no default for it.
        network_g = {"window_size": math.lcm(*declared_windows(self.network))} | model.opt["network_g"]
        with patch.object(model, "is_train", False), patch.dict(model.opt, network_g=network_g):
            model.feed_data(default_collate([sample]))
            model.test()
        output = model.get_current_visuals()["result"][0].float()
        if not output.isfinite().all():
            raise NonFiniteOutput("the network's output is not finite; check the weights")
        return output

    def _write_pictures(self, index: int, name: str, lq: Tensor, output: Tensor, target: Pixels | None) -> None:
        folder, is_train = Path(self.model.opt["path"]["visualization"], self.name), self.model.is_train
        if self.save_img:
            ending = self.step if is_train else self.settings.suffix or self.model.opt["name"]
            write_picture(folder / f"{name}_{ending}.png", Picture(to_pixels(output)))
        if index == 0 and is_train:
            comparison = side_by_side(*(one for one in (to_pixels(lq), to_pixels(output), target) if one is not None))
            write_picture(folder / "comparison.png", Picture(comparison))
            if self.tb_logger:
                self.tb_logger.add_image(f"samples/{self.name}", comparison, self.step, dataformats="HWC")
