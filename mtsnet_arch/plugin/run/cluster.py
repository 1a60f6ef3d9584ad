"""Joining the other ranks, under torchrun or Slurm."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.schema import Distribution

PATIENCE = timedelta(hours=24)
SIGNS_OF_A_LOST_RANK = ("closed by peer", "reset by peer", "Broken pipe", "remote process exited")  # gloo's and NCCL's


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


@contextmanager
def joined(launcher: str, use_gpu: bool, distribution: Distribution, local_rank: int) -> Iterator[None]:
    if launcher == "none":
        yield
        return
    try:
        if launcher == "slurm":
            os.environ.update(slurm_environment(os.environ, distribution.port))
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    except KeyError as error:
        starter = "srun" if launcher == "slurm" else "torchrun"
        raise InputError(f"--launcher {launcher} needs {error.args[0]}; start it with {starter}") from error
    store = next(dist.rendezvous("env://", rank, world_size))[0]
    if use_gpu:  # a task that Slurm has bound to one card sees only that one
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", local_rank)) % torch.cuda.device_count())
    if use_gpu and "nccl" in distribution.backend:
        card = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
        store.set(f"card/{rank}", f"{socket.gethostname()} {card}")
        require_a_card_each([store.get(f"card/{other}").decode() for other in range(world_size)])
    dist.init_process_group(distribution.backend if use_gpu else "gloo", store=store, rank=rank, world_size=world_size)
    try:
        with explaining_lost_ranks():
            yield
    finally:
        _patient_group.cache_clear()
        dist.destroy_process_group()


@contextmanager
def explaining_lost_ranks() -> Iterator[None]:
    """The back end's traceback on every other rank would bury the one that gives the cause."""
    try:
        yield
    except RuntimeError as error:
        if not (dist.is_initialized() and any(sign in str(error) for sign in SIGNS_OF_A_LOST_RANK)):
            raise
        raise InputError(
            f"rank {dist.get_rank()} has lost contact with another rank, which failed or was killed; "
            "see that rank's output"
        ) from error


def require_a_card_each(cards: Sequence[str]) -> None:
    """`cards` has each rank's host and card. NCCL would refuse a shared one only at the first exchange, obscurely."""
    for host in dict.fromkeys(card.split()[0] for card in cards):
        here = [card for card in cards if card.split()[0] == host]
        if len(set(here)) < len(here):
            raise InputError(
                f"{len(here)} ranks on {host} share {len(set(here))} card(s), and each needs its own; "
                f"set --nproc-per-node, or Slurm's --ntasks-per-node, to {len(set(here))}"
            )


@cache
def _patient_group(world: Any) -> Any:
    """For waits that may outlast NCCL's ten minutes. The steps keep that limit, so a real hang still ends the job."""
    return dist.new_group(timeout=PATIENCE)


def gathered[Value](value: Value) -> list[Value]:
    """Every rank's value, however long the others take."""
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, _patient_group(dist.group.WORLD))
    return values


def on_every_rank[Answer](work: Callable[[], Answer]) -> list[Answer]:
    """Every rank's answer. If one rank is refused, all are, and none is left waiting."""
    if not dist.is_initialized():
        return [work()]
    _patient_group(dist.group.WORLD)  # making it is an exchange too, so it must not follow the long work
    try:
        outcome: Any = work()
    except (InputError, OSError) as error:
        outcome = InputError(str(error))
    answers = gathered(outcome)
    for answer in answers:
        if isinstance(answer, InputError):
            raise answer
    return answers


def on_first_rank[Answer](work: Callable[[], Answer]) -> Answer:
    """Rank 0's answer, or its refusal, on every rank."""
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    answers: list[Any] = on_every_rank(lambda: work() if is_first else None)
    return answers[0]
