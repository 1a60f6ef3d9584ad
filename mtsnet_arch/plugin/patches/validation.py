"""Validation for any model: shared among the ranks, with a test's scores in a file."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from basicsr.models.sr_model import SRModel
from basicsr.utils import get_root_logger
from rich.progress import track
from torch import nn

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.plugin.options.registries import is_ours
from mtsnet_arch.plugin.patches.checkpoints import Checkpoints
from mtsnet_arch.plugin.run import cluster, signals
from mtsnet_arch.plugin.run.scoring import Scored, Scorer
from mtsnet_arch.plugin.run.stream import refuse_much_damage


class Validation(Checkpoints):
    def prepare_validation(self) -> None:
        self.best_metric_results: dict[str, dict[str, dict[str, Any]]] = {}
        self.latest: dict[str, tuple[int | str, dict[str, float]]] = {}  # each set's last step, and its scores then
        self.test_scores: dict[str, Any] = {}
        self._just_scored: dict[str, float] = {}

    def validate(self, loader: Any, step: int | str, tb_logger: Any, save_img: bool) -> None:
        name = loader.dataset.opt["name"]
        if name in self.latest and self.latest[name][0] == step:  # the loop validates again after its last iteration
            return
        self.latest[name] = step, self.score_set(loader, step, tb_logger, save_img)
        if self.opt["rank"] == 0 and not self.is_train:
            self._write_scores(name)

    def scores_now(self) -> dict[str, dict[str, float]]:
        return {name: scores for name, (step, scores) in self.latest.items() if step == self.step and scores}

    def try_validation(self, dataset: Any) -> bool:
        """Score one image, and write nothing. False for a model that validates in a way of its own."""
        if not self._validates_as_srmodel():
            return False
        with self._unwrapped():
            scorer = Scorer(self, dataset, None)
            for index in range(len(dataset)):
                if scorer.score(index) is not None:
                    break
                refuse_much_damage(dataset.opt["name"], scorer.damage, len(dataset))
        return True

    def _validates_as_srmodel(self) -> bool:
        """Real-ESRGAN's two models only wrap SRModel's way, to turn off their degradations; `Scorer` does that too."""
        ways = ("validation", "dist_validation", "nondist_validation")
        owners = {kind.__name__ for kind in type(self).__mro__ if not is_ours(kind) and vars(kind).keys() & ways}
        return owners <= {"BaseModel", "SRModel", "RealESRGANModel", "RealESRNetModel"} and isinstance(self, SRModel)

    @contextmanager
    def _unwrapped(self) -> Iterator[None]:
        """DDP's wrapper would wait for the other ranks at every image, and cuDNN would search at every new size."""
        bare = {key: self.get_bare_model(net) for key, net in vars(self).items() if isinstance(net, nn.Module)}
        before = {key: getattr(self, key) for key in bare}
        searched, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        self.__dict__.update(bare)
        try:
            yield
        finally:
            self.__dict__.update(before)
            torch.backends.cudnn.benchmark = searched

    def score_set(self, loader: Any, step: int | str, tb_logger: Any, save_img: bool) -> dict[str, float]:
        name = loader.dataset.opt["name"]
        if self.opt["dist"]:
            for buffer in self.running_statistics:  # rank 0's are the ones that get saved
                dist.broadcast(buffer, 0)
        with self._unwrapped():
            if not self._validates_as_srmodel():
                cluster.on_every_rank(lambda: self.own_validation(loader, step, tb_logger, save_img))
                return dict(self._just_scored)
            scorer = Scorer(self, loader.dataset, step, tb_logger, save_img)
            shares = cluster.on_every_rank(lambda: (self._score_share(scorer), scorer.damage, signals.received()))
        if stop := max(share[2] for share in shares):
            self.stop_signal = stop
            self.stop_if_signalled()
        damage = {index: reason for share in shares for index, reason in share[1].items()}
        refuse_much_damage(name, damage, len(loader.dataset))
        for reason in damage.values():
            get_root_logger().error(f"{reason}. The scores on {name} leave it out.")
        images = sorted(image for share in shares for image in share[0])
        return self._report(name, step, images, tb_logger)

    def _score_share(self, scorer: Scorer) -> list[Scored]:
        indices = range(self.opt["rank"], len(scorer.dataset), self.opt["world_size"])
        images = []
        for index in track(indices, scorer.name, disable=not scorer.settings.pbar or self.opt["rank"] > 0):
            if signals.received():  # the time left is for saving
                break
            images.append(scorer.score(index))
        return [image for image in images if image is not None]

    def _report(self, name: str, step: int | str, images: list[Scored], tb_logger: Any) -> dict[str, float]:
        means = {key: math.fsum(one.scores[key] for one in images) / len(images) for key in images[0].scores}
        self.test_scores[name] = {"images": [{"name": image.name, **_as_json(image.scores)} for image in images]}
        self.metric_results = {key: value for key, value in means.items() if key != "true_ratio"}
        if "true_ratio" in means:
            get_root_logger().info(f"True ratio on {name}: {means['true_ratio']:.2%}")
        if self.metric_results:
            self._initialize_best_metric_results(name)
            for key, value in self.metric_results.items():
                self._update_best_metric_result(name, key, value, step)
            self._log_validation_metric_values(step, name, tb_logger)
        return means

    def _update_best_metric_result(self, dataset_name: str, metric: str, val: Any, current_iter: int | str) -> None:
        """Of equal scores the first stays the best, and all are plain numbers, which a safe reading accepts."""
        record, value = self.best_metric_results[dataset_name][metric], float(val)
        self._just_scored[metric] = value
        if value > record["val"] if record["better"] == "higher" else value < record["val"]:
            record.update(val=value, iter=current_iter)

    def _write_scores(self, name: str) -> None:
        self.test_scores[name] = {"mean": _as_json(self.latest[name][1])} | self.test_scores.get(name, {})
        metrics = self.opt["val"].get("metrics")
        content = {"weights": self.opt["path"]["pretrain_network_g"], "metrics": metrics, "sets": self.test_scores}
        write_bytes(Path(self.opt["path"]["results_root"], "scores.json"), json.dumps(content, indent=1).encode())


def _as_json(scores: dict[str, float]) -> dict[str, float | None]:
    """JSON has no infinity, which is a perfect image's PSNR."""
    return {key: value if math.isfinite(value) else None for key, value in scores.items()}
