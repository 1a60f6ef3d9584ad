"""Choosing where a network runs and how precisely, and saying why a card cannot be used."""

import logging
import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.kernels.cuda.installation import driver_version

PRECISIONS = ("float32", "bfloat16", "float16")
DEVICE_FILES = Path("/dev")
VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
ALLOCATIONS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
OTHER_BUILD = "install a build of torch that suits it (pytorch.org lists them)"


def choose_device(name: str = "auto") -> torch.device:
    """The named device; or the accelerator, if there is one that works."""
    if name == "auto":
        if problem := unusable_card():
            logging.getLogger("mtsnet_arch").warning(f"Running on the CPU: {problem}.")
            return torch.device("cpu")
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device; try cpu, cuda, cuda:1 or mps") from error
    if device.type == "cpu":
        return device
    if device.type == "cuda" and (problem := unusable_card(device)):
        raise InputError(f"cannot use {name}: {problem}")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if not (accelerator and device.type == accelerator.type and (device.index or 0) < torch.accelerator.device_count()):
        raise InputError(f"this machine has no device {name!r} that torch can use")
    return device


def unusable_card(device: torch.device | None = None) -> str | None:
    """The cause and the cure, if a card is present or allocated and torch cannot use it."""
    with warnings.catch_warnings(action="ignore"):  # torch's own run to many lines
        if torch.cuda.is_available():
            return _lacks_code(device)
    if any(os.environ.get(name) in ("", "-1", "NoDevFiles") for name in VISIBILITY):
        return None  # hidden on purpose, by the user or the scheduler
    is_allocated = any(os.environ.get(name) for name in ALLOCATIONS)
    if "SLURM_JOB_ID" in os.environ and not is_allocated:
        return None  # the node's cards belong to other jobs
    if any(DEVICE_FILES.glob("nvidia[0-9]*")):
        if torch.version.cuda is None:
            return f"there is an NVIDIA card, but torch {torch.__version__} was built without CUDA; {OTHER_BUILD}"
        visible = os.environ.get(VISIBILITY[0])
        return (
            f"there is an NVIDIA card, but torch, built for CUDA {torch.version.cuda}, cannot start it with driver "
            f"{driver_version()}; update the driver or {OTHER_BUILD}"
            + (f", and check that {VISIBILITY[0]}={visible} names a card" if visible else "")
        )
    # Processors with built-in Radeon graphics have this file too, so alone it does not show a card to train on.
    if (DEVICE_FILES / "kfd").exists() and (is_allocated or torch.version.hip):
        cure = "join the groups render and video, and check ROCm's driver" if torch.version.hip else OTHER_BUILD
        return f"there is an AMD card, but torch {torch.__version__} cannot use it; {cure}"
    if is_allocated:
        return "Slurm allocated a GPU that this process cannot see; give a container --nv or --gpus, or check the node"
    return None


def _lacks_code(device: torch.device | None) -> str | None:
    """torch sees a card that is older than its build, and fails only at the first launch."""
    if torch.version.cuda is None or (device is not None and (device.index or 0) >= torch.cuda.device_count()):
        return None
    major, minor = torch.cuda.get_device_capability(device)
    oldest = min((int(name.split("_")[1].rstrip("af")) for name in torch.cuda.get_arch_list()), default=0)
    if 10 * major + minor >= oldest:
        return None
    return (
        f"{torch.cuda.get_device_name(device)} is sm_{major}{minor}, and torch {torch.__version__} needs sm_{oldest} "
        f"or newer; {OTHER_BUILD}"
    )


def what_runs_on(device: torch.device) -> str:
    """One line for a log."""
    if device.type == "cuda":
        return f"Running on {torch.cuda.get_device_name(device)}."
    if device.type == "mps":
        return "Running on Apple's GPU, in plain PyTorch: the fused kernels are for CPUs and NVIDIA cards."
    if device.type != "cpu":
        return f"Running on {device}, in plain PyTorch."
    if torch.backends.mps.is_available():
        return "Running on the CPU. BasicSR cannot train on Apple's GPU; mtsnet restore and evaluate can use it."
    return "Running on the CPU."


def require_precision(name: str, device: torch.device) -> None:
    """Refuse a precision that the device lacks, or only emulates at a fraction of float32's speed."""
    require_choice("precision", name, PRECISIONS)
    if device.type == "cpu" and name == "float16":
        raise InputError("float16 is not supported on the CPU; use float32 or bfloat16")
    if device.type == "cpu" and name == "bfloat16":
        from mtsnet_arch.kernels.cpu.vectors import HAS_BFLOAT16

        if not HAS_BFLOAT16:
            raise InputError("bfloat16 is not supported on this CPU, which lacks AVX512-BF16; use float32")
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    if name == "bfloat16" and is_nvidia and torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(f"{torch.cuda.get_device_name(device)} only emulates bfloat16; use float16 or float32")


def in_precision(name: str, device: torch.device) -> AbstractContextManager[Any]:
    """Autocast, which keeps the image and the residual stream in float32."""
    require_precision(name, device)
    return nullcontext() if name == "float32" else torch.autocast(device.type, getattr(torch, name))
