"""Checkpoint files: safetensors of our own, and the pickles that BasicSR and the authors write."""

import json
import logging
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.checkpoints.named import locate_weights
from mtsnet_arch.checkpoints.recognise import recognise
from mtsnet_arch.checkpoints.released import State, from_released_keys
from mtsnet_arch.errors import InputError

FORMAT_VERSION = 1
WRAPPERS = ("module", "_orig_mod")


class Weights(NamedTuple):
    state: State
    source: str  # the file, and which of its sets of weights


def save_network(network: nn.Module, path: str | Path) -> None:
    """Write safetensors atomically, with the class, its settings and the format version as metadata."""
    state = {key: value.detach().cpu().contiguous() for key, value in _unwrapped(network.state_dict()).items()}
    network_class, settings = recognise(state)
    rebuild(state)  # a network that was altered after construction must fail now, not when it is needed
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "network": network_class.__name__,
        "settings": json.dumps(settings),
    }
    write_bytes(path, safetensors.torch.save({key: value.clone() for key, value in state.items()}, metadata))


def load_network(path_or_name: str | Path, param_key: str | None = None) -> nn.Module:
    """The network that a file or a name holds, on the CPU and in eval mode. Nothing in the file is executed.

    `param_key` picks "params" or "params_ema" in a BasicSR file; by default the average wins where there is one.
    """
    weights = read_weights(path_or_name, param_key)
    try:
        network = rebuild(weights.state)
    except InputError as error:
        raise InputError(f"{weights.source}: {error}") from error
    logging.getLogger("mtsnet_arch").info(f"Loaded {type(network).__name__} from {weights.source}.")
    return network.eval()


def rebuild(state: State) -> nn.Module:
    network_class, settings = recognise(state)
    dtype = torch.float64 if any(value.dtype == torch.float64 for value in state.values()) else torch.float32
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random state
        network = network_class(**settings, dtype=dtype)
    fill_network(network, state)
    return network


def fill_network(network: nn.Module, state: State, strict: bool = True) -> list[str]:
    """Load what fits. Returns the mismatches, which are an error when `strict`."""
    own = network.state_dict()
    fitting = {key: value for key, value in state.items() if key in own and value.shape == own[key].shape}
    mismatches = [
        f"{key} is {list(state[key].shape)}, not {list(value.shape)}" if key in state else f"{key} is missing"
        for key, value in own.items()
        if key not in fitting
    ]
    mismatches += [f"{key} is unexpected" for key in state if key not in own]
    if mismatches and strict:
        more = f"; and {len(mismatches) - 3} more" if len(mismatches) > 3 else ""
        raise InputError(f"the weights do not fit {type(network).__name__}: {'; '.join(mismatches[:3])}{more}")
    network.load_state_dict(fitting, strict=False)
    return mismatches


def read_weights(path_or_name: str | Path, param_key: str | None = None, or_params: bool = False) -> Weights:
    """A file's tensors under our key names. With `or_params`, a missing set falls back as it does in BasicSR."""
    path = locate_weights(path_or_name)
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # its header is a length, then JSON
    content, source = read_safetensors(path, FORMAT_VERSION)[0] if is_safetensors else read_pickle(path), str(path)
    sets = [key for key in ("params_ema", "params", "state_dict") if isinstance(content, Mapping) and key in content]
    if sets:
        if or_params and param_key not in content and "params" in content:
            param_key = "params"
        if param_key is not None and param_key not in content:
            raise InputError(f"{path} has no {param_key!r}; it holds {', '.join(sets)}")
        content, source = content[param_key or sets[0]], f"{path} [{param_key or sets[0]}]"
    if not isinstance(content, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()
    ):
        raise InputError(f"{source} does not hold a network's weights")
    return Weights(from_released_keys(_unwrapped(content)), source)


def read_safetensors(path: Path, newest_version: int) -> tuple[State, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version", "1")
            if not version.isdecimal() or int(version) > newest_version:
                raise InputError(f"{path} has format version {version}; upgrade mtsnet_arch to read it")
            return file.get_tensors(), metadata
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file: {error}") from error


def read_pickle(path: str | Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not a checkpoint, or holds more than tensors; nothing in it was run") from error
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(f"{path} is damaged, or is not a checkpoint: {str(error).partition('.')[0]}") from error


def _unwrapped(state: Mapping[str, Tensor]) -> State:
    return {".".join(part for part in key.split(".") if part not in WRAPPERS): value for key, value in state.items()}
