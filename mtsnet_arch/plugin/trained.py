"""The network of an option file's run, for wherever weights are asked for."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn

from mtsnet_arch.checkpoints import load_weights, read_weights
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import blaming, refusing
from mtsnet_arch.plugin.options.keys import section
from mtsnet_arch.plugin.options.loading import read_values
from mtsnet_arch.plugin.options.registries import entries, require_registered
from mtsnet_arch.plugin.run.folder import RunFolder, is_filed_copy
from mtsnet_arch.plugin.run.resume import is_whole, newest_first


class TrainedRun(NamedTuple):
    network: nn.Module  # bare, on the CPU, in eval mode
    source: str  # the file, and which of its sets of weights
    name: str
    card: dict[str, Any]
    channels: int | None  # of its images, where the options say


def load_run(path: Path) -> TrainedRun:
    """The file's network, with its run's best checkpoint, or else its latest, or else its pretrained weights.

    It runs the file's `imports`. The run is looked for where `mtsnet train` would put it, or around a filed copy.
    """
    path = path.expanduser()
    values = read_values(path, (), partial(_checkpoint, path))
    paths, settings, models = section(values, "path"), section(values, "network_g"), _models_folder(path, values)
    with blaming(str(path)):
        require_registered("network_g:type", settings.get("type"), entries(ARCH_REGISTRY))
        with refusing("network_g"), torch.random.fork_rng(devices=[]):
            network = entries(ARCH_REGISTRY)[settings["type"]](**{k: v for k, v in settings.items() if k != "type"})
        if checkpoint := _checkpoint(path, values):
            weights = read_weights(checkpoint)
        elif paths.get("pretrain_network_g"):
            if values.get("train"):
                logging.getLogger("mtsnet_arch").warning(f"{models} holds no checkpoint, so the run's start is used.")
            weights = read_weights(str(paths["pretrain_network_g"]), paths.get("param_key_g"))
        else:
            raise InputError(f"{models} holds no checkpoint, and path:pretrain_network_g names no weights")
        load_weights(network, weights, settings=settings)
    logging.getLogger("mtsnet_arch").info(f"Loaded {type(network).__name__} from {weights.source}.")
    return TrainedRun(network.eval(), weights.source, _name(path, values), weights.card, _channels(values))


def _name(path: Path, values: dict[str, Any]) -> str:
    return str(values.get("name", path.stem))


def _models_folder(path: Path, values: dict[str, Any]) -> Path:
    if is_filed_copy(path) and (path.parent / "models").is_dir():
        return path.parent / "models"
    return RunFolder(_name(path, values), section(values, "path").get("experiments_root")).models


def _checkpoint(path: Path, values: dict[str, Any]) -> Path | None:
    """net_g_latest.pth comes last, since a run that was extended and then stopped has left it behind."""
    if section(values, "path").get("pretrain_network_g") and not values.get("train"):
        return None  # a file for testing may share a run's name
    models = _models_folder(path, values)
    for file in [models / "net_g_best.pth", *newest_first(models, "net_g_", ".pth"), models / "net_g_latest.pth"]:
        if is_whole(file):
            return file
        if file.exists():
            logging.getLogger("mtsnet_arch").warning(f"{file} is damaged, and is passed over.")
    return None


def _channels(values: dict[str, Any]) -> int | None:
    for dataset in map(section, section(values, "datasets").values()):
        if dataset.get("in_ch") == 1 or dataset.get("color") == "y":
            return 1
    return section(values, "network_g").get("in_chans")
