"""What the benchmarks share: alternating timings, saved memory, and the plain reference."""

import os
import platform
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace

import torch

STARTING_FOLDER = Path.cwd()
QUIET_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def has_one_core() -> bool:
    return hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 and not torch.cuda.is_initialized()


def clock() -> float:
    """Pinned to one core, it is our processor time and our children's, so the core may be shared."""
    if not has_one_core():
        return time.perf_counter()
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def alternate(
    contenders: Mapping[str, Callable[[], object]], rounds: int, untimed: int = 1, clock: Callable[[], float] = clock
) -> dict[str, float]:
    """Median seconds of each, after the untimed calls. They take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(untimed + rounds):
        for name, run in contenders.items():
            start = clock()
            run()
            times[name].append(clock() - start)
    return {name: statistics.median(values[untimed:]) for name, values in times.items()}


def saved_bytes(forward: Callable[[], object]) -> int:
    """The memory that autograd keeps for the backward pass, each storage counted once."""
    storages = {}

    def record(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        forward()
    return sum(storage.nbytes() for storage in storages.values())


def shared_folder() -> Path:
    if not os.environ.get("MTSNET_TEST_DATA"):
        raise SystemExit("Set MTSNET_TEST_DATA to the folder that holds reference/, data/ and weights/.")
    return STARTING_FOLDER / os.environ["MTSNET_TEST_DATA"]


def load_reference() -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(shared_folder() / "reference/plain_mtsnet.py")))


def describe_machine() -> str:
    cores = "processor time on one core" if has_one_core() else f"{torch.get_num_threads()} threads"
    return f"{platform.machine()}, {cores}, torch {torch.__version__}"


def restart_with_quiet_malloc() -> None:
    """On a virtual machine, page faults triple the baseline's time. That is no gain of ours, so switch them off."""
    if not QUIET_MALLOC.keys() <= os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, os.environ | QUIET_MALLOC)


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def judged(text: str, holds: bool) -> str:
    return text if holds else f"{text} (**misses**)"
