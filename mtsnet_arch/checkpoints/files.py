"""Checkpoint files: safetensors of our own, and the pickles that BasicSR and the authors write."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch.checkpoints.cards import with_terms
from mtsnet_arch.checkpoints.containers import read_pickle, read_safetensors, write_safetensors
from mtsnet_arch.checkpoints.foreign import rebuild_foreign
from mtsnet_arch.checkpoints.named import locate_weights
from mtsnet_arch.checkpoints.recognise import OWN_NAMES, ForeignWeights, recognise
from mtsnet_arch.checkpoints.released import State, from_released_keys
from mtsnet_arch.checkpoints.weights import Weights, bare_key, fill_network
from mtsnet_arch.errors import InputError
from mtsnet_arch.networks.adapter import Foreign
from mtsnet_arch.networks.base import ImageNetwork, Settings

FORMAT_VERSION = 1
# Where training programs keep a set of weights, the most wanted first.
SETS = ("params_ema", "params-ema", "params", "model_state_dict", "state_dict", "model", "net")


def save_network(network: nn.Module, path: str | Path, card: Mapping[str, Any] | None = None) -> None:
    """Write safetensors atomically, with the class, its settings, a card and the format version as metadata.

    `card` adds to the one that the network was loaded with. A foreign network is passed as `as_network(module)`.
    """
    module = network.stored_module() if isinstance(network, ImageNetwork) else network
    state = {key: value.detach().cpu().contiguous().clone() for key, value in _unwrapped(module.state_dict()).items()}
    if isinstance(network, Foreign):
        metadata = {"network": network.architecture}
    else:
        network_class, settings = recognise(state)
        rebuild(state)  # a network that was altered after construction must fail now, not when it is needed
        metadata = {"network": network_class.__name__, "settings": json.dumps(settings)}
    card = with_terms({**getattr(network, "card", {}), **(card or {}), "network": metadata["network"]})
    write_safetensors(path, state, metadata | {"format_version": str(FORMAT_VERSION), "card": json.dumps(card)})


def load_network(path_or_name: str | Path, param_key: str | None = None) -> nn.Module:
    """The network that a file or a name holds, on the CPU and in eval mode. Nothing in the file is executed.

    `param_key` picks "params" or "params_ema" in a BasicSR file; by default the average wins where there is one.
    Other projects' networks load if spandrel is installed and knows them.
    """
    weights = read_weights(path_or_name, param_key)
    try:
        network: Any = _rebuild_any(weights)
    except InputError as error:
        error.args = (f"{weights.source}: {error}",)
        raise
    network.card = weights.card
    name = network.architecture if isinstance(network, ImageNetwork) else type(network).__name__
    logging.getLogger("mtsnet_arch").info(f"Loaded {name} from {weights.source}.")
    return network.eval()


def _rebuild_any(weights: Weights) -> nn.Module:
    try:
        recognise_weights(weights)
    except ForeignWeights as ours:
        try:
            with torch.random.fork_rng(devices=[]):
                return rebuild_foreign(weights.stored)
        except ForeignWeights as theirs:
            cure = "For a network of your own, give the option file that imports it"
            refusal = ForeignWeights(f"{ours}, and {theirs}. {cure}")
            refusal.card = weights.card
            raise refusal from theirs
    return rebuild(weights.state)


def recognise_weights(weights: Weights) -> tuple[type[nn.Module], Settings]:
    """The card has a say, because a user's subclass of one of our networks has the same keys."""
    if (stated := weights.card.get("network")) and stated not in OWN_NAMES:
        raise ForeignWeights(f"the weights are those of {stated!r}, which is no network of this package")
    return recognise(weights.state)


def rebuild(state: State) -> nn.Module:
    network_class, settings = recognise(state)
    dtype = torch.float64 if any(value.dtype == torch.float64 for value in state.values()) else torch.float32
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random state
        network = network_class(**settings, dtype=dtype)
    fill_network(network, state)
    return network


def read_weights(path_or_name: str | Path, param_key: str | None = None) -> Weights:
    """A file's tensors, checked. A file with only one set of weights gives that, whichever was asked for."""
    path = locate_weights(path_or_name)
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # its header is a length, then JSON
    if is_safetensors:
        content, metadata = read_safetensors(path, FORMAT_VERSION)
        card = json.loads(metadata.get("card", "{}")) if metadata.keys() >= {"format_version", "sha256"} else {}
    else:
        content = read_pickle(path)
        card = content.get("card") if isinstance(content, Mapping) else None
    card = card if isinstance(card, dict) else {}
    content, source = _choose_set(content, path, param_key)
    if not isinstance(content, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()
    ):
        raise InputError(f"{source} does not hold a network's weights")
    for key, value in content.items():
        if not (~value.isnan() if "mask" in key else value.isfinite()).all():  # attention masks may hold infinity
            raise InputError(f"{source} is damaged, or its training diverged: {key} is not finite")
    stored = _unwrapped(content)
    state = stored if card else from_released_keys(stored)  # a user's network may happen to have the authors' names
    return Weights(state, source, stored, card if state is stored else {"from_authors": True})


def _choose_set(content: Any, path: Path, wanted: str | None) -> tuple[Any, str]:
    held = [key for key, value in content.items() if isinstance(value, Mapping)] if isinstance(content, Mapping) else []
    sets = [key for key in SETS if key in held] or held * (len(held) == 1)
    if wanted in held:
        return content[wanted], f"{path} [{wanted}]"
    if not sets:
        return content, str(path)
    if wanted is not None and len(sets) > 1:
        raise InputError(f"{path} has no {wanted!r}; it holds {', '.join(sets)}")
    return content[sets[0]], f"{path} [{sets[0]}{'' if wanted is None else f', its only set; it has no {wanted}'}]"


def _unwrapped(state: Mapping[str, Tensor]) -> State:
    return {bare_key(key): value for key, value in state.items()}
