"""Faults that span several keys."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY

from mtsnet_arch.data.degradations import parse_steps
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.limits import LIMITS
from mtsnet_arch.plugin.options.registries import is_ours, is_the_users, named
from mtsnet_arch.plugin.options.schema import MAX_BATCH_PIXELS, Dataset, Options

# Keys that only a training set uses, each with the value that asks for nothing.
TRAINING_ONLY = {
    **dict.fromkeys(("gt_size", "iters", "gt_sizes", "mini_batch_sizes", "sigma_range", "paper_batch_size")),
    **dict.fromkeys(("use_hflip", "use_rot", "use_shuffle", "persistent_workers", "grey_probability"), 0),
    **dict.fromkeys(("batch_size_per_gpu", "dataset_enlarge_ratio"), 1),
}


def faults_of(options: Options, is_train: bool) -> Iterator[str]:
    yield from _missing(options, is_train)
    if options.name.startswith(".") or not options.name.strip() or set(options.name) & set("/\\\0"):
        yield f"name {options.name!r} must be the name of one folder, with no slash and no dot at its start"
    network = options.network_g.model_dump()
    if network["type"] in ("MTSNet", "SwinIR") and network.get("upscale", 1) != options.scale:
        yield f"network_g:upscale is {network.get('upscale', 1)}, but scale is {options.scale}"
    depths = network.get("depths") if not is_ours(named(ARCH_REGISTRY, network["type"])) else None  # ours check theirs
    if isinstance(depths, list) and sum(one for one in depths if isinstance(one, int)) > LIMITS["depths"]:
        yield f"network_g:depths adds up to more than the limit of {LIMITS['depths']:,} layers"
    for name, count in Counter(dataset.name for dataset in options.scored_sets.values()).items():
        if count > 1 or Path(name).is_absolute() or ".." in Path(name).parts:
            yield f"datasets: the name {name!r} must give one set a folder of its own, for its scores and pictures"
    for name in (options.name, *(dataset.name for dataset in options.scored_sets.values())):
        if name.encode(sys.getfilesystemencoding(), "replace").count(b"?") > name.count("?"):
            yield f"the name {name!r} cannot name a folder in this locale; set PYTHONUTF8=1, or choose another"
    for phase, dataset in options.datasets.items():
        if not (phase == "train" and is_train) and phase.split("_")[0] not in ("val", "val" if is_train else "test"):
            allowed = "train, val, val_2" if is_train else "test, test_2"
            yield f"datasets:{phase} cannot be used by this command; its sets are named {allowed} and so on"
            continue
        faults = [*size_faults(dataset), *_data_faults(dataset, options)]
        faults += _scoring_faults(dataset, options) if phase != "train" else _training_faults(dataset)
        yield from (f"datasets:{phase}:{fault}" for fault in faults)


def _missing(options: Options, is_train: bool) -> Iterator[str]:
    needed: dict[str, object] = {"val": options.val}
    if is_train:
        train_set = options.datasets.get("train")
        needed = {"train": options.train, "logger": options.logger, "datasets:train": train_set}
        for key in ("batch_size_per_gpu", "num_worker_per_gpu") if train_set else ():
            needed[f"datasets:train:{key}"] = getattr(train_set, key)
        if options.val is not None:
            needed["val:val_freq"] = options.val.val_freq
            if options.val.suffix:
                yield "val:suffix is for testing; in training, a picture's name ends in its step"
        if options.train is not None and options.model_type in ("MTSNetModel", "SRModel", "SwinIRModel"):
            needed["train:pixel_opt"] = options.train.pixel_opt or options.train.perceptual_opt
        if options.logger and (options.logger.wandb or {}).get("project"):
            if not options.logger.use_tb_logger:
                yield "logger:wandb needs logger:use_tb_logger: true"
            if find_spec("wandb") is None:
                yield "logger:wandb needs that package; run pip install wandb, or remove the key"
    elif not options.path.pretrain_network_g:
        yield "path:pretrain_network_g names no weights, and a random network's score means nothing"
    yield from (f"{key} is missing" for key, value in needed.items() if value is None)
    if options.val and options.val.metrics and not options.scored_sets and options.model_type != "StyleGAN2Model":
        yield f"val:metrics has nothing to score; add datasets:{'val' if is_train else 'test'}"


def size_faults(dataset: Dataset) -> Iterator[str]:
    stages = {"iters": dataset.iters, "gt_sizes": dataset.gt_sizes, "mini_batch_sizes": dataset.mini_batch_sizes}
    if len({len(values or ()) for values in stages.values()}) > 1:
        yield "iters, gt_sizes and mini_batch_sizes must each have one entry per stage"
    for name, limit in (("gt_sizes", "gt_size"), ("mini_batch_sizes", "batch_size_per_gpu")):
        if max(stages[name] or [0]) > (getattr(dataset, limit) or 0):
            yield f"{name} {stages[name]} may not exceed {limit}, which is {getattr(dataset, limit)}"
    for name, sizes in (("gt_size", [dataset.gt_size or 0]), ("gt_sizes", dataset.gt_sizes or [])):
        if any(size % dataset.scale for size in sizes):
            yield f"{name} {getattr(dataset, name)} must be a multiple of scale {dataset.scale}"
    if (pixels := (dataset.gt_size or 0) ** 2 * (dataset.batch_size_per_gpu or 1)) > MAX_BATCH_PIXELS:
        yield f"gt_size and batch_size_per_gpu make {pixels:,} pixels a batch, past the limit of {MAX_BATCH_PIXELS:,}"


def _data_faults(dataset: Dataset, options: Options) -> Iterator[str]:
    kind, channels = named(DATASET_REGISTRY, dataset.type), getattr(options.network_g, "in_chans", None)
    if channels is None and is_ours(named(ARCH_REGISTRY, options.network_g.type)):
        channels = 3
    backend = (dataset.io_backend or {}).get("type", "disk")
    if dataset.scale != options.scale:
        yield f"scale is {dataset.scale}, but the file's scale is {options.scale}"
    if is_ours(kind):
        try:
            parse_steps(dataset.degradations or [])
        except InputError as error:
            yield str(error)
        if channels not in (None, dataset.in_ch):
            yield f"in_ch is {dataset.in_ch}, but network_g:in_chans is {channels}"
        if backend not in ("disk", "lmdb"):
            yield f"io_backend cannot be {backend!r}: {dataset.type} reads folders and LMDB"
    elif not is_the_users(kind):
        given = 1 if getattr(dataset, "color", None) == "y" else 3
        if dataset.type in ("PairedImageDataset", "SingleImageDataset") and channels not in (None, given):
            cure = "add `color: y` to score luma, or use type: MTSPairedDataset" if given == 3 else "remove `color`"
            yield f"type {dataset.type} gives {given} channel(s), but network_g:in_chans is {channels}; {cure}"
        if dataset.meta_info_file and not Path(dataset.meta_info_file).is_file():
            yield (
                f"meta_info_file {dataset.meta_info_file} does not exist; BasicSR's wheel holds none of these lists. "
                "Remove the key to use every image in the folders"
            )


def _training_faults(dataset: Dataset) -> Iterator[str]:
    if dataset.sigma_test is not None and is_ours(named(DATASET_REGISTRY, dataset.type)):
        yield "sigma_test is for validation; training reads sigma_range"
    if dataset.prefetch_mode == "cuda" and not dataset.pin_memory:
        yield "prefetch_mode cuda needs pin_memory: true"
    if dataset.type == "PairedImageDataset" and dataset.gt_size is None:
        yield "gt_size is missing"


def _scoring_faults(dataset: Dataset, options: Options) -> Iterator[str]:
    kind = named(DATASET_REGISTRY, dataset.type)
    if not (is_ours(kind) or dataset.type in ("PairedImageDataset", "SingleImageDataset")):
        return
    for key, idle in TRAINING_ONLY.items():
        if key in dataset.model_fields_set and getattr(dataset, key) not in (None, idle):
            yield f"{key} is for training; this set's images are scored whole, one at a time. Remove the key"
    for name, metric in ((options.val and options.val.metrics) or {}).items():
        function = named(METRIC_REGISTRY, metric.type)
        target = function and inspect.signature(function).parameters.get("img2")
        if dataset.dataroot_gt is None and target and target.default is target.empty:
            yield f"dataroot_gt is missing, and val:metrics:{name} needs clean images; add them, or remove the metric"


def needs_cuda(model_type: str) -> bool:
    """A few of BasicSR's models move their parts to a card whatever num_gpu says."""
    model = named(MODEL_REGISTRY, model_type)
    return not is_the_users(model) and ".cuda()" in inspect.getsource(model.__init__)
