"""`mtsnet train` and `mtsnet test`: check everything, try a step, and only then start BasicSR's pipeline."""

import gc
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from basicsr.data import build_dataloader
from basicsr.utils import get_root_logger, set_random_seed
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY

from mtsnet_arch.checkpoints.named import locate_weights
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.devices import what_runs_on
from mtsnet_arch.plugin.options.faults import Faults, blaming, in_one_line, refusing
from mtsnet_arch.plugin.options.loading import dataset_options, load_options
from mtsnet_arch.plugin.options.registries import named
from mtsnet_arch.plugin.options.schema import Distribution, Options
from mtsnet_arch.plugin.patches import pipeline
from mtsnet_arch.plugin.patches.datasets import build_dataset
from mtsnet_arch.plugin.patches.models import mended_class
from mtsnet_arch.plugin.registered.datasets import require_one_batch
from mtsnet_arch.plugin.run import cluster, signals, trial
from mtsnet_arch.plugin.run.folder import RunFolder
from mtsnet_arch.plugin.run.hardware import settle_device
from mtsnet_arch.plugin.run.plan import Plan
from mtsnet_arch.plugin.run.resume import resumed_network
from mtsnet_arch.plugin.run.stages import stages_after
from mtsnet_arch.plugin.run.stream import Batches, describe_damage
from mtsnet_arch.plugin.run.workers import worker_context


class Forecast(NamedTuple):
    parameters: int
    timings: list[trial.Timing]
    notes: list[str]


def train(arguments: Namespace) -> int:
    """Returns the exit status: 0, or 128 plus the signal that stopped the run."""
    with _prepared(arguments, is_train=True) as launch, signals.deferring_stops():
        assert launch.batches is not None
        loaders = [build_dataloader(dataset, launch.opt["datasets"][key]) for key, dataset in launch.scored.items()]
        launch.claim_folder()
        try:
            with cluster.explaining_lost_ranks():
                pipeline.run_training(
                    launch.opt, launch.plan.folder, launch.plan.state, launch.batches, loaders, launch.build_model
                )
        except signals.Stopped as stop:
            get_root_logger().warning(str(stop))
            return stop.exit_status
        except BaseException as error:
            _save_after(error, launch.model)
            raise
    return 0


def test(arguments: Namespace) -> None:
    with _prepared(arguments, is_train=False) as launch:
        if cluster.on_first_rank(launch.plan.folder.path.exists):
            cluster.on_every_rank(launch.read_every_image)  # earlier results are not moved for a test that will fail
        launch.claim_folder()
        pipeline.run_testing(launch.opt, launch.plan.folder, launch.scored, launch.build_model)


def dry_run(arguments: Namespace) -> Forecast | None:
    """None on every rank but the first."""
    with _prepared(arguments, is_train=True, is_dry=True) as launch, pipeline.silenced():
        assert launch.batches is not None
        timings = list(trial.time_run(launch.model, launch.stages, launch.batches, list(launch.scored.values())))
        parameters = sum(parameter.numel() for parameter in launch.model.net_g.parameters())
        return (
            Forecast(parameters, timings, launch.describe_hardware() + launch.notes) if launch.plan.rank == 0 else None
        )


def _save_after(error: BaseException, model: Any) -> None:
    saved = 0
    with suppress(Exception):  # such as the full disk that ended the run
        saved = model.save_steps_done()
    outcome = f" Iteration {saved} is saved, and --auto_resume carries on from it." if saved else ""
    get_root_logger().error(f"The run has ended: {in_one_line(error).strip()}.{outcome}")


@contextmanager
def _prepared(arguments: Namespace, is_train: bool, is_dry: bool = False) -> Iterator["_Launch"]:
    source, launcher = Path(arguments.opt).expanduser(), cluster.detect_launcher(arguments.launcher, os.environ)
    faults = Faults(arguments.opt)
    find_checkpoint = partial(resumed_network, auto_resume=is_train and arguments.auto_resume and not arguments.debug)
    options = load_options(source, arguments.force_yml, is_train, faults, find_checkpoint)
    if arguments.debug:
        _shorten_for_debugging(options)
    notes: list[str] = []
    with faults.noting():
        notes = settle_device(options, launcher != "none", is_train)
    if faults.found:
        _look_for_more(options, faults)
        faults.refuse_any()
    if is_train and options.datasets["train"].num_worker_per_gpu:
        worker_context()  # it imports while the data are checked

    folder = RunFolder(options.name, options.path.experiments_root if is_train else options.path.results_root, is_train)
    with ExitStack() as held:
        distribution = options.dist_params or Distribution()
        held.enter_context(cluster.joined(launcher, options.num_gpu != 0, distribution, arguments.local_rank))
        cluster.on_first_rank(folder.require_free if is_dry else lambda: held.enter_context(folder.locked()))
        launch = _Launch(Plan(options, folder, arguments, faults), source, launcher != "none", notes)
        with pipeline.silenced():
            cluster.on_every_rank(lambda: launch.build(faults, held))
            launch.try_once(arguments.debug)
        yield launch


def _shorten_for_debugging(options: Options) -> None:
    """As BasicSR does for --debug. It does the same for any name with that word in it, which we do not."""
    options.name = options.name if options.name.startswith("debug") else f"debug_{options.name}"
    if options.val:
        options.val.val_freq = 8
    if options.logger:
        options.logger.print_freq, options.logger.save_checkpoint_freq, options.logger.use_tb_logger = 1, 8, False


def _look_for_more(options: Options, faults: Faults) -> None:
    """No model can be built, but the parts whose own options have no fault can."""
    for phase, dataset in options.datasets.items():
        if not faults.concern(f"datasets:{phase}") and named(DATASET_REGISTRY, dataset.type):
            with faults.noting():
                build_dataset(dataset_options(options, phase))
    if not faults.concern("network_g"):
        with faults.noting(), refusing("network_g"), pipeline.silenced():
            settings = options.network_g.model_dump()
            named(ARCH_REGISTRY, settings.pop("type"))(**settings)
    if options.path.pretrain_network_g:
        with faults.noting("path:pretrain_network_g"):
            locate_weights(options.path.pretrain_network_g)


class _Launch:
    """The data and the model of one launch. Until the pipeline starts, `model` is the trial's."""

    def __init__(self, plan: Plan, source: Path, has_ranks: bool, notes: list[str]) -> None:
        self.plan, self.source, self.notes = plan, source, notes + plan.notes
        self.opt = plan.for_basicsr(has_ranks)
        self.stages = stages_after(plan.options, plan.steps_done) if plan.folder.is_train else []
        self.scored: dict[str, Any] = {}
        self.batches: Batches | None = None
        self.model: Any = None
        self.verdict: list[str] = []

    def build(self, faults: Faults, held: ExitStack) -> None:
        options, datasets = self.plan.options, {}
        set_random_seed(self.opt["manual_seed"])
        torch.backends.cudnn.benchmark = True  # as the pipeline will have it
        for phase, settings in self.opt["datasets"].items():
            with faults.noting():
                datasets[phase] = build_dataset(deepcopy(settings))
        if "train" in datasets:
            with faults.noting(), blaming(f"data set {options.datasets['train'].name}"):
                require_one_batch(len(datasets["train"]), options.datasets["train"])
        if not faults.found or not self.plan.state:  # else the model would only repeat what cannot be resumed
            with faults.noting(), refusing(""):
                self.model = mended_class(options.model_type)(deepcopy(self.opt).replacing(dist=False, world_size=1))
                self.model.is_trial = True
                if self.plan.state:
                    self.model.resume_training(deepcopy(self.plan.state))
        faults.refuse_any()
        self.scored = {phase: datasets[phase] for phase in options.scored_sets} if options.val else {}
        if "train" in datasets:
            batches = Batches(datasets["train"], options, self.plan.steps_done, (self.plan.state or {}).get("samples"))
            self.batches = held.enter_context(closing(batches))

    def try_once(self, debug: bool) -> None:
        if self.stages and (batches := self.batches):
            cluster.on_every_rank(lambda: trial.feed_first_batch(self.model, batches, debug))
            self.verdict = self.model.prove_kernels()
        scored = list(self.scored.values())
        cluster.on_every_rank(lambda: trial.try_run(self.model, self.stages, self.batches, scored, debug))

    def describe_hardware(self) -> list[str]:
        return [what_runs_on(self.model.device), *self.verdict]

    def read_every_image(self) -> None:
        for dataset in self.scored.values():
            for index in range(self.plan.rank, len(dataset), self.plan.ranks):
                try:
                    dataset[index]
                except Exception as error:
                    raise InputError(describe_damage(dataset, index, error)) from error

    def claim_folder(self) -> None:
        self.model = None
        if self.opt["num_gpu"]:  # the trial's model is held by its own optimisers' hooks
            gc.collect()
            torch.cuda.empty_cache()
        self.notes += cluster.on_first_rank(lambda: self.plan.claim_folder(self.source))

    def build_model(self, **attributes: Any) -> Any:
        """The pipeline calls this once its log is open."""
        if self.batches is not None:
            images, batch, total = self.batches.images, self.batches.samples_per_step, self.opt["train"]["total_iter"]
            get_root_logger().info(f"Training on {images} images, {batch} at a time, for {total} iterations.")
        set_random_seed(self.opt["manual_seed"] + self.plan.rank)
        self.model = mended_class(self.opt["model_type"])(deepcopy(self.opt))
        vars(self.model).update(attributes, is_proven=True)
        for line in self.describe_hardware():
            get_root_logger().info(line)
        for note in self.notes:  # after the network's long description, where they are seen
            get_root_logger().warning(note)
        return self.model
