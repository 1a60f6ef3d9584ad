"""Where a run's steps are computed, and what they cost there."""

import sys

import torch

from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import devices
from mtsnet_arch.plugin.options.checks import needs_cuda
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.schema import Options


def settle_device(options: Options, has_ranks: bool, is_train: bool) -> list[str]:
    """Make num_gpu say what this process uses, which is one card or none. Returns notes for the log."""
    notes, asked = [], options.num_gpu
    if asked != 0 and (problem := devices.unusable_card()):
        raise InputError(f"{problem}; or set num_gpu: 0 to run on the CPU")
    if asked != 0 and not torch.cuda.is_available():
        options.num_gpu = 0
        if asked != "auto":
            notes.append(f"num_gpu is {asked}, but this machine has no GPU that BasicSR can use: running on the CPU.")
    elif asked != 0:
        cards = torch.cuda.device_count()
        cure = f"start a rank for each with `torchrun --nproc-per-node={cards if asked == 'auto' else asked}`"
        if not has_ranks and asked not in (1, "auto"):  # DataParallel would turn bfloat16 into unscaled float16
            raise InputError(f"num_gpu is {asked}, but one process drives one card: {cure}, or set num_gpu: 1")
        if not has_ranks and asked == "auto" and cards > 1:
            notes.append(f"Using one of {cards} cards. To use them all, {cure}.")
        options.num_gpu = 1
        if options.train and is_train:
            with blaming("train:precision"):
                devices.require_precision(options.train.precision, torch.device("cuda"))
    if options.num_gpu == 0:
        if needs_cuda(options.model_type):
            raise InputError(f"model_type {options.model_type} needs CUDA: BasicSR's class cannot run on the CPU")
        for dataset in options.datasets.values():
            if dataset.prefetch_mode == "cuda":
                dataset.prefetch_mode = None
    return notes


def peak_memory_gib(device: torch.device) -> float:
    """The most that tensors have held on the card, or that this process has held of the computer's memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
