"""Reading a network's class and settings from its weights."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from mtsnet_arch.errors import InputError
from mtsnet_arch.layers import GTS, MHG, MTS, GatedFeedForward, MTSBlock, NonlinearLayer
from mtsnet_arch.networks import NETWORKS, reading
from mtsnet_arch.networks.base import Settings, State

_FAMILIES: list[tuple[tuple[str, ...], type[nn.Module], Callable[[State], Settings]]] = [
    *((network.telling_keys, network, network.read_settings) for network in NETWORKS.values()),
    (("layers.0.mts.along_channels.0",), MTSBlock, reading.block_settings),
    (("mts.along_channels.0", "norm_weight"), NonlinearLayer, reading.layer_settings),
    (("along_channels.0",), MTS, reading.mts_settings),
    (("factors.0",), GTS, reading.gts_settings),
    (("project.weight", "norm_weight"), GatedFeedForward, reading.feed_forward_settings),
    (("depthwise",), MHG, reading.gate_settings),
]
OWN_NAMES = [network_class.__name__ for _, network_class, _ in _FAMILIES]


class ForeignWeights(InputError):
    """No network is known that these weights would fit."""

    card: Mapping[str, Any] = {}


def recognise(state: State) -> tuple[type[nn.Module], Settings]:
    for telling_keys, network_class, read_settings in _FAMILIES:
        if all(key in state for key in telling_keys):
            try:
                return network_class, read_settings(state)
            except (LookupError, ValueError, ZeroDivisionError) as error:
                raise InputError(f"the weights are not a whole {network_class.__name__}: {error!r}") from error
    raise ForeignWeights(f"the weights belong to no network of this package (their keys begin {list(state)[:3]})")
