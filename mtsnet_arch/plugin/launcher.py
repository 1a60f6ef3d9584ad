"""`mtsnet train` and `mtsnet test`: BasicSR's own pipelines, with their set-up replaced."""

import argparse
import importlib
import logging
import os
import random
import tempfile
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from basicsr.data import build_dataloader
from basicsr.utils import check_resume, get_root_logger
from basicsr.utils import logger as stock_logger
from basicsr.utils.registry import DATASET_REGISTRY, MODEL_REGISTRY

from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin import cluster, signals
from mtsnet_arch.plugin.checks import blaming
from mtsnet_arch.plugin.datasets import require_one_batch
from mtsnet_arch.plugin.durable import DurableModel
from mtsnet_arch.plugin.resume import find_resumption, read_state
from mtsnet_arch.plugin.run_options import complete_options, read_options
from mtsnet_arch.plugin.schema import Distribution
from mtsnet_arch.plugin.stream import SeededSamples, StreamSampler


def launch(arguments: argparse.Namespace, is_train: bool) -> int:
    """Returns the exit status: 0, or 128 plus the signal that stopped a run."""
    options = read_options(arguments, is_train)
    launcher = cluster.detect_launcher(arguments.launcher, os.environ)
    if launcher != "none":
        distribution = options.dist_params or Distribution()
        cluster.join(launcher, options.num_gpu != 0, distribution.backend, distribution.port, arguments.local_rank)
    try:
        with tempfile.TemporaryDirectory() as folder:
            if options.manual_seed is None:
                options.manual_seed = cluster.decided_by_first_rank(lambda: random.randrange(10000))
            opt, stock_arguments = complete_options(options, arguments, Path(folder), is_train)
            opt["dist"] = launcher != "none"
            return _train(opt, stock_arguments) if is_train else _test(opt, stock_arguments)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def _rehearse(opt: dict[str, Any]) -> None:
    """Build the model once in silence. Its refusals must come before the pipeline moves an earlier run aside."""
    silent = patch.object(logging.getLogger("basicsr"), "disabled", True)
    with silent, patch.dict(stock_logger.initialized_logger, basicsr=True), torch.random.fork_rng(devices=[]):
        try:
            _build_model(opt | {"dist": False, "num_gpu": min(1, opt["num_gpu"])})
        except (AssertionError, TypeError, ValueError) as error:  # how networks, losses and optimisers refuse
            raise InputError(f"cannot build the model: {error}") from error


def _build_dataset(settings: dict[str, Any]) -> Any:
    # Not BasicSR's build_dataset, whose first message would start its logger without a file.
    try:
        dataset = DATASET_REGISTRY.get(settings["type"])(deepcopy(settings))
    except (AssertionError, KeyError, OSError) as error:  # how BasicSR's own data sets refuse
        missing = " is missing" if isinstance(error, KeyError) else ""
        raise InputError(f"data set {settings['name']}: {error}{missing}") from error
    if len(dataset) == 0:
        raise InputError(f"data set {settings['name']} holds no images")
    return dataset


def _build_model(opt: dict[str, Any], **attributes: Any) -> Any:
    model_class = MODEL_REGISTRY.get(opt["model_type"])
    if not issubclass(model_class, DurableModel):
        # Just above BaseModel, so that whatever the model's own class overrides still wins.
        model_class = type(model_class.__name__, (model_class, DurableModel), {})
    model = model_class(deepcopy(opt))
    vars(model).update(attributes)
    return model


def _test(opt: dict[str, Any], stock_arguments: argparse.Namespace) -> int:
    _rehearse(opt)
    datasets = {id(settings): _build_dataset(settings) for settings in opt["datasets"].values()}
    pipeline = importlib.import_module("basicsr.test")
    with patch.multiple(
        pipeline,
        parse_options=lambda *_, **__: (opt, stock_arguments),
        build_dataset=lambda settings: datasets[id(settings)],
        build_model=_build_model,
    ):
        pipeline.test_pipeline(opt["root_path"])
    return 0


def _train(opt: dict[str, Any], stock_arguments: argparse.Namespace) -> int:
    resumption = cluster.decided_by_first_rank(partial(find_resumption, opt))
    state = None
    if resumption.state_file:
        state = read_state(resumption.state_file) | {"epoch": 0}  # the loop sees one endless epoch
        opt["path"]["resume_state"] = resumption.state_file
        opt["manual_seed"] = state.get("manual_seed", opt["manual_seed"])
        check_resume(opt, state["iter"])
        opt["path"]["param_key_g"], opt["path"]["strict_load_g"] = "params", True
    datasets = {phase: _build_dataset(settings) for phase, settings in opt["datasets"].items()}
    images, settings, seed = len(datasets["train"]), opt["datasets"]["train"], opt["manual_seed"]
    replicas = opt["world_size"] if opt["dist"] else max(1, opt["num_gpu"])
    with blaming(f"data set {settings['name']}"):
        require_one_batch(images, settings, replicas)
    _rehearse(opt)
    batch = settings["batch_size_per_gpu"] * replicas
    sampler = StreamSampler(images, seed, opt["rank"], opt["world_size"], state["iter"] * batch if state else 0)
    loader = partial(build_dataloader, num_gpu=opt["num_gpu"], dist=opt["dist"])
    has_workers = settings["num_worker_per_gpu"] > 0
    # Workers already read ahead, and a thread beside the step would share its random generators.
    own_settings = settings | {"persistent_workers": has_workers, "prefetch_mode": None}
    train_loader = loader(SeededSamples(datasets.pop("train"), seed), own_settings, sampler=sampler)

    def create_loaders(_: Any, logger: Any) -> tuple[Any, ...]:
        for file in resumption.passed_over:
            logger.warning(f"{file} is missing or damaged; resuming from {resumption.state_file} instead.")
        logger.info(f"Training on {images} images, {batch} at a time, for {opt['train']['total_iter']} iterations.")
        val_loaders = [loader(dataset, opt["datasets"][phase]) for phase, dataset in datasets.items()]
        return train_loader, sampler, val_loaders, 0, opt["train"]["total_iter"]

    pipeline = importlib.import_module("basicsr.train")
    replacements: dict[str, Any] = {
        "parse_options": lambda *_, **__: (opt, stock_arguments),
        "load_resume_state": lambda _: state,
        "create_train_val_dataloader": create_loaders,
        "build_model": partial(_build_model, steps_per_epoch=images / batch),
    }
    with patch.multiple(pipeline, **replacements), signals.deferring_stops() as finished:
        train_loader.worker_init_fn = partial(signals.shield_worker, finished)
        try:
            pipeline.train_pipeline(opt["root_path"])
        except signals.Stopped as stop:
            get_root_logger().warning(str(stop))
            return stop.exit_status
    return 0
