"""A set of weights, and filling a network with it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from mtsnet_arch.checkpoints.released import State
from mtsnet_arch.errors import InputError

WRAPPERS = ("module", "_orig_mod")
STORED_AS = {"nonlinearity": "rectify"}  # any other setting's buffer has the setting's name
LEAST_SHARE = 0.1


class Weights(NamedTuple):
    state: State  # under our names
    source: str  # the file, and which of its sets of weights
    stored: State  # under the file's names
    card: dict[str, Any]


def bare_key(key: str) -> str:
    """Without what DDP and torch.compile add."""
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def load_weights(
    network: nn.Module, weights: Weights, strict: bool = True, settings: Mapping[str, Any] | None = None
) -> list[str]:
    """Fill a network that was built from `settings`. Returns what was not loaded, which is an error when `strict`.

    A setting that is kept in a buffer stays as `settings` state it, and otherwise comes from the weights.
    """
    own = network.state_dict()
    names = {bare_key(key): key for key in own}
    state = max(weights.state, weights.stored, key=lambda state: len(state.keys() & names.keys()))
    state = {names.get(key, key): value for key, value in state.items()}
    stated = {STORED_AS.get(name, name) for name in _names_in(settings or {})}
    clashes = []
    for key, value in network.named_buffers():
        stored = state.get(key, value)
        if key.rpartition(".")[2] in stated and value.ndim == stored.ndim == 0 and stored.item() != value.item():
            clashes.append(f"{key} is {stored.item()} in the weights, but the settings make it {value.item()}")
            state[key] = value
    try:
        if clashes and strict:
            raise InputError(f"{clashes[0]}. Change the setting, or leave it out")
        return clashes + fill_network(network, state, strict)
    except InputError as error:
        raise InputError(f"{weights.source}: {error}") from error


def _names_in(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        yield from _names_in(value) if isinstance(value, Mapping) else [name]


def fill_network(network: nn.Module, state: State, strict: bool = True) -> list[str]:
    """Load what fits. Returns the mismatches, which are an error when `strict`, or when little else is left."""
    own = network.state_dict()
    fitting = {key: value for key, value in state.items() if key in own and value.shape == own[key].shape}
    mismatches = [
        f"{key} is {list(state[key].shape)}, not {list(value.shape)}" if key in state else f"{key} is missing"
        for key, value in own.items()
        if key not in fitting
    ]
    mismatches += [f"{key} is unexpected" for key in state if key not in own]
    # A shallow network may start a deep one, which uses most of the file and fills less of the network.
    filled, used = _share(fitting, own), _share(fitting, state)
    is_little = filled < LEAST_SHARE or max(filled, used) <= 0.5
    if mismatches and (strict or is_little):
        count = f" (only {len(fitting)} of its {len(own)} tensors would load)" if is_little else ""
        more = f"; and {len(mismatches) - 3} more" if len(mismatches) > 3 else ""
        raise InputError(f"the weights do not fit {type(network).__name__}{count}: {'; '.join(mismatches[:3])}{more}")
    network.load_state_dict(fitting, strict=False)
    return mismatches


def _share(part: State, whole: Mapping[str, Tensor]) -> float:
    """By tensors or by values, whichever is less: a few window factors can hold most of a small network's values."""
    part_values, values = (sum(value.numel() for value in state.values()) for state in (part, whole))
    return min(len(part) / max(1, len(whole)), part_values / max(1, values))
