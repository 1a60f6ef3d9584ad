"""Checks that span several keys, or need BasicSR's registries."""

from pathlib import Path
from typing import Any

from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, LOSS_REGISTRY, METRIC_REGISTRY

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.plugin.archs import ARCHS
from mtsnet_arch.plugin.checks import OWN_DATASETS, OWN_MODEL, blaming, check_call
from mtsnet_arch.plugin.optimisation import OPTIMISERS, SCHEDULERS
from mtsnet_arch.plugin.schema import Dataset, Options


def _entries(registry: Any) -> dict[str, Any]:
    return {name.removesuffix("_basicsr"): entry for name, entry in registry}


def check_run(options: Options, is_train: bool) -> None:
    if is_train:
        train_set = options.datasets.get("train")
        needed: dict[str, Any] = {"train": options.train, "logger": options.logger, "datasets:train": train_set}
        for key in ("batch_size_per_gpu", "num_worker_per_gpu"):
            needed[f"datasets:train:{key}"] = getattr(train_set, key, None)
        if options.val is not None:
            needed["val:val_freq"] = options.val.val_freq
        if options.train is not None and options.model_type == OWN_MODEL:
            needed["train:pixel_opt"] = options.train.pixel_opt or options.train.perceptual_opt
    else:
        needed = {"val": options.val}
        if not options.path.pretrain_network_g:
            raise InputError("path:pretrain_network_g names no weights, and a random network's score means nothing")
    for key, value in needed.items():
        if value is None:
            raise InputError(f"{key} is missing")

    network = options.network_g.model_dump()
    if network["type"] in ("MTSNet", "SwinIR") and network.get("upscale", 1) != options.scale:
        raise InputError(f"network_g:upscale is {network.get('upscale', 1)}, but scale is {options.scale}")
    for phase, dataset in options.datasets.items():
        require_choice(f"datasets:{phase}", phase.split("_")[0], ("train", "val") if is_train else ("test", "val"))
        channels = network.get("in_chans", 3)
        if dataset.type in OWN_DATASETS and network["type"] in ARCHS and dataset.in_ch != channels:
            raise InputError(f"datasets:{phase}:in_ch is {dataset.in_ch}, but network_g:in_chans is {channels}")


def check_classes(opt: dict[str, Any]) -> None:
    """Every `type` exists, and takes the keys given beside it."""
    for phase, dataset in opt["datasets"].items():
        require_choice(f"datasets:{phase}:type", dataset["type"], _entries(DATASET_REGISTRY))
    check_call("network_g", _entries(ARCH_REGISTRY), opt["network_g"])
    for name, metric in ((opt.get("val") or {}).get("metrics") or {}).items():
        require_choice(f"val:metrics:{name}:type", metric["type"], _entries(METRIC_REGISTRY))
    if train := opt.get("train"):
        check_call("train:optim_g", OPTIMISERS, train["optim_g"], "parameters")
        check_call("train:scheduler", SCHEDULERS, train["scheduler"], "optimiser")
        if train.get("pixel_opt"):
            check_call("train:pixel_opt", _entries(LOSS_REGISTRY), train["pixel_opt"])


def check_stock_paths(dataset: Dataset) -> None:
    """BasicSR's own data sets would fail on these with a traceback, or in a worker."""
    with blaming(f"data set {dataset.name}"):
        if dataset.meta_info_file and not Path(dataset.meta_info_file).is_file():
            raise InputError(
                f"meta_info_file {dataset.meta_info_file} does not exist; BasicSR's wheel holds none of these lists. "
                "Remove the key to use every image in the folders"
            )
        is_local = (dataset.io_backend or {}).get("type", "disk") in ("disk", "lmdb")
        for key, root in (("dataroot_gt", dataset.dataroot_gt), ("dataroot_lq", dataset.dataroot_lq)):
            if is_local and root and not Path(root).expanduser().exists():
                raise InputError(f"{key} {root} does not exist")
