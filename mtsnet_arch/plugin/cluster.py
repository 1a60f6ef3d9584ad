"""Joining the other ranks, under torchrun or Slurm."""

import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist

from mtsnet_arch.errors import InputError


def detect_launcher(requested: str, environment: Mapping[str, str]) -> str:
    """Several tasks that each believed itself alone would overwrite one another's files."""
    if requested != "none":
        return requested
    if int(environment.get("WORLD_SIZE", 1)) > 1 and "RANK" in environment:
        return "pytorch"
    return "slurm" if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else "none"


def slurm_environment(environment: Mapping[str, str], port: int) -> dict[str, str]:
    """What torch needs, from srun's variables. MASTER_ADDR and MASTER_PORT win when they are set."""
    address = environment.get("MASTER_ADDR")
    if not address:
        nodes = environment.get("SLURM_STEP_NODELIST") or environment["SLURM_NODELIST"]
        address = subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()[0]
    return {
        "MASTER_ADDR": address,
        "MASTER_PORT": environment.get("MASTER_PORT", str(port)),
        "RANK": environment["SLURM_PROCID"],
        "WORLD_SIZE": environment.get("SLURM_STEP_NUM_TASKS") or environment["SLURM_NTASKS"],
        "LOCAL_RANK": environment["SLURM_LOCALID"],
    }


def join(launcher: str, use_gpu: bool, backend: str, port: int, local_rank: int) -> None:
    try:
        if launcher == "slurm":
            os.environ.update(slurm_environment(os.environ, port))
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    except KeyError as error:
        starter = "srun" if launcher == "slurm" else "torchrun"
        raise InputError(f"--launcher {launcher} needs {error.args[0]}; start it with {starter}") from error
    if use_gpu:  # a task that Slurm has bound to one GPU sees only that one
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", local_rank)) % torch.cuda.device_count())
    dist.init_process_group(backend if use_gpu else "gloo", rank=rank, world_size=world_size)


def decided_by_first_rank(decide: Callable[[], Any]) -> Any:
    """Rank 0's answer, or its refusal, on every rank."""
    if not dist.is_initialized():
        return decide()
    answer: list[Any] = [None]
    if dist.get_rank() == 0:
        try:
            answer[0] = decide()
        except InputError as error:
            answer[0] = error
    dist.broadcast_object_list(answer)
    if isinstance(answer[0], InputError):
        raise answer[0]
    return answer[0]
