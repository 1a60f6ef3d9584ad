"""Keeping the best network, from the weights that a run starts with and across its resumes."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from basicsr.data import build_dataloader, build_dataset
from basicsr.utils import get_root_logger

from mtsnet_arch.checkpoints import load_weights, read_pickle, read_weights
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.files import to_yaml
from mtsnet_arch.plugin.options.loading import as_filed
from mtsnet_arch.plugin.patches.checkpoints import save_pickle
from mtsnet_arch.plugin.patches.validation import Validation
from mtsnet_arch.plugin.run import cluster
from mtsnet_arch.plugin.run.folder import set_aside


class BestKeeping(Validation):
    validation_loaders: Sequence[Any] | None = None  # our launcher gives these two
    tb_logger: Any = None

    def validate_start(self) -> None:
        """Weights that were loaded may stay the best, and a stop may have cut their validation short."""
        settings = self.settings.val
        if not (settings and settings.metrics and settings.val_freq):
            return
        if self.step or self.opt["path"].get("pretrain_network_g"):
            if self.validation_loaders is None:
                sets = [self.opt["datasets"][phase] for phase in self.settings.scored_sets]
                self.validation_loaders = [build_dataloader(build_dataset(one), one) for one in sets]
            has_best = self._recall_best(self.validation_loaders)
            if not has_best or self.step % settings.val_freq == 0:
                for loader in self.validation_loaders:
                    self.validate(loader, self.step, self.tb_logger, settings.save_img)

    def validate(self, loader: Any, step: int | str, tb_logger: Any, save_img: bool) -> None:
        best_before = self._leading_score()
        super().validate(loader, step, tb_logger, save_img)
        if self.is_train and self.opt["rank"] == 0 and self._leading_score() != best_before:
            networks = {"params": self.net_g} | ({"params_ema": self.net_g_ema} if hasattr(self, "net_g_ema") else {})
            # The record travels with the weights, because a training state is saved before validation.
            record = {"best": self.best_metric_results, "yardstick": self._yardstick()}
            save_pickle(self.checkpoint_of(networks, self.step) | record, self._best_path())

    def _best_path(self) -> Path:
        return Path(self.opt["path"]["models"], "net_g_best.pth")

    def _leading_score(self) -> float | None:
        """The best of the first metric on the first set."""
        name = next((dataset.name for dataset in self.settings.scored_sets.values()), "")
        record = next(iter(self.best_metric_results.get(name, {}).values()), None)
        return record["val"] if record and record["iter"] != -1 else None

    def _yardstick(self) -> str:
        """All that decides what a score means."""
        filed = as_filed(self.settings)
        scoring = {key: filed["val"].get(key) for key in ("metrics", "tile", "round_output")}
        sets = [filed["datasets"][phase] for phase in self.settings.scored_sets]
        return to_yaml([scoring, sets, filed.get("measurement_noise")])

    def _recall_best(self, loaders: Sequence[Any]) -> bool:
        """If the yardstick has changed, the best network is scored again, so that only a better one replaces it."""
        stored = cluster.on_first_rank(self._read_best)
        if stored is None:
            return False
        records, yardstick, weights = stored
        if yardstick == self._yardstick():
            self.best_metric_results = records
            return True
        step = next(iter(next(iter(records.values())).values()))["iter"]
        get_root_logger().info(f"Scoring the best network so far, of iteration {step}, under the options in force.")
        network = getattr(self, "net_g_ema", self.get_bare_model(self.net_g))
        current = deepcopy(network.state_dict())
        network.load_state_dict(weights)  # no exit can save them as the run's, since this step is saved already
        for loader in loaders:
            self.score_set(loader, step, None, False)
        network.load_state_dict(current)
        return True

    def _read_best(self) -> tuple[Any, str | None, dict[str, torch.Tensor]] | None:
        if not self._best_path().exists():
            return None
        try:
            content = read_pickle(self._best_path())
            network = deepcopy(self.get_bare_model(self.net_g)).cpu()
            load_weights(network, read_weights(self._best_path()))
            return content["best"], content.get("yardstick"), network.state_dict()
        except (InputError, KeyError) as error:
            kept = set_aside(self._best_path())
            get_root_logger().warning(f"The best network so far cannot be used, and is kept as {kept}: {error}")
            return None
