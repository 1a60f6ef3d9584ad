"""BasicSR's train and test pipelines, with the set-up before their loops replaced by what the launcher has prepared."""

import importlib
import io
import logging
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from basicsr.utils import MessageLogger, get_root_logger, init_wandb_logger
from basicsr.utils import logger as stock_logger

from mtsnet_arch.plugin.options.loading import Checked
from mtsnet_arch.plugin.options.schema import Options
from mtsnet_arch.plugin.run.folder import RunFolder
from mtsnet_arch.plugin.run.stages import stages_after
from mtsnet_arch.plugin.run.stream import Batches


@contextmanager
def silenced() -> Iterator[None]:
    """For a trial, whose messages the run itself will give again."""
    with patch.object(logging.getLogger("basicsr"), "disabled", True):
        yield


class StagedLogger(MessageLogger):
    """Its estimate of the time left weighs each stage by its pixels, at the pace of the stage in progress."""

    def __init__(self, opt: Checked[Options], start_iter: int, tb_logger: Any) -> None:
        super().__init__(opt, start_iter, tb_logger)
        self.options, self.mark = opt.settings, (start_iter, time.monotonic())
        self.exp_name = opt["name"].replace("debug", "Debug")  # or else it would draw no curves

    def reset_start_time(self) -> None:
        self.mark = 1, time.monotonic()

    def _work_after(self, step: int) -> int:
        return sum(stage.steps * stage.pixels for stage in stages_after(self.options, step))

    def __call__(self, log_vars: dict[str, Any]) -> None:
        step, now, (marked_step, marked_time) = log_vars["iter"], time.monotonic(), self.mark
        since = min(marked_step, step - 1)
        seconds = now - marked_time if step > marked_step else log_vars["time"]
        left = self._work_after(step) * seconds / (self._work_after(since) - self._work_after(step))
        if stages_after(self.options, since)[0].last <= step:
            self.mark = step, now
        # BasicSR works the estimate out from these three.
        self.start_iter, self.max_iters, self.start_time = step, step + 2, time.time() - left
        super().__call__(log_vars)


def _open_log(**settings: Any) -> logging.Logger:
    """BasicSR opens no file if a user's module has asked for the logger, and writes in the locale's encoding."""
    stock_logger.initialized_logger.pop("basicsr", None)
    logging.getLogger("basicsr").handlers = []
    logger = get_root_logger(**settings)
    for handler in logger.handlers:
        if isinstance(handler, logging.FileHandler) and isinstance(handler.stream, io.TextIOWrapper):
            handler.stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    return logger


@contextmanager
def _patched(name: str, opt: Checked[Options], folder: RunFolder, **replacements: Any) -> Iterator[Any]:
    pipeline = importlib.import_module(name)
    with patch.multiple(
        pipeline,
        parse_options=lambda *_, **__: (opt, Namespace(opt=None)),
        make_exp_dirs=lambda _: None,
        get_root_logger=_open_log,
        get_time_str=folder.time_of_new_log,
        **replacements,
    ):
        yield pipeline


def run_training(
    opt: Checked[Options],
    folder: RunFolder,
    state: dict[str, Any] | None,
    batches: Batches,
    validation_loaders: Sequence[Any],
    build_model: Callable[..., Any],
) -> None:
    writers: list[Any] = [None]

    def open_curves(_: Any) -> Any:
        if opt["rank"] == 0 and opt["logger"]["use_tb_logger"]:
            from torch.utils.tensorboard import SummaryWriter

            if (opt["logger"].get("wandb") or {}).get("project"):
                init_wandb_logger(opt)
            # Points after the checkpoint belong to steps that are about to be taken again.
            writers[0] = SummaryWriter(str(folder.curves), purge_step=state["iter"] + 1 if state else None)
        return writers[0]

    with _patched(
        "basicsr.train",
        opt,
        folder,
        load_resume_state=lambda _: state and state | {"epoch": 0},
        mkdir_and_rename=lambda _: None,
        copy_opt_file=lambda *_: None,
        init_tb_loggers=open_curves,
        create_train_val_dataloader=lambda *_: (batches, batches, validation_loaders, 0, opt["train"]["total_iter"]),
        build_model=lambda _: build_model(batches=batches, validation_loaders=validation_loaders, tb_logger=writers[0]),
        MessageLogger=StagedLogger,
    ) as pipeline:
        try:
            pipeline.train_pipeline(opt["root_path"])
        finally:
            if writers[0]:
                writers[0].close()


def run_testing(
    opt: Checked[Options], folder: RunFolder, datasets: dict[str, Any], build_model: Callable[..., Any]
) -> None:
    by_name = {opt["datasets"][phase]["name"]: dataset for phase, dataset in datasets.items()}
    with _patched(
        "basicsr.test", opt, folder, build_dataset=lambda one: by_name[one["name"]], build_model=lambda _: build_model()
    ) as pipeline:
        pipeline.test_pipeline(opt["root_path"])
    get_root_logger().info(f"The scores are in {folder.path / 'scores.json'}.")
