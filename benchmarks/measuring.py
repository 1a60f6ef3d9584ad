"""What the benchmarks share: alternating timings, saved memory, and the plain reference."""

import os
import platform
import runpy
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace

import torch


def alternate(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each, after one untimed call. They take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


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
    return Path(os.environ["MTSNET_TEST_DATA"])


def load_reference() -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(shared_folder() / "reference/plain_mtsnet.py")))


def describe_machine() -> str:
    return f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
