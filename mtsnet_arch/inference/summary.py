"""Facts about a network, for `mtsnet info`."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from mtsnet_arch.checkpoints.cards import describe_card
from mtsnet_arch.checkpoints.recognise import ForeignWeights, recognise
from mtsnet_arch.layers import GTS
from mtsnet_arch.networks import ImageNetwork
from mtsnet_arch.networks.adapter import Foreign
from mtsnet_arch.networks.measuring import placement
from mtsnet_arch.ops.backends import choose_backend
from mtsnet_arch.ops.dispatch import listen
from mtsnet_arch.ops.operations import Operation

SIDE = 256


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def summarise(network: Any) -> dict[str, str]:
    """Of a network, with its card, or of a single layer."""
    place, is_whole = placement(network), isinstance(network, ImageNetwork)
    stored = network.stored_module() if is_whole else network
    settings = {} if isinstance(network, Foreign) else recognise(stored.state_dict())[1]
    shown = settings or {"in_chans": network.in_chans, "upscale": network.upscale}
    facts = {
        "network": network.architecture if is_whole else type(network).__name__,
        "settings": ", ".join(f"{name}={value!r}" for name, value in shown.items() if name != "init"),
        **describe_card(getattr(network, "card", {})),
        "parameters": f"{count_parameters(network):,}",
        "device": f"{place['device']}, {torch.get_num_threads()} threads, torch {torch.__version__}",
    }
    if isinstance(network, GTS):
        return facts | {"MACs": f"{network.count_macs():,}"}
    facts["MACs"] = f"{network.count_macs(SIDE, SIDE) / 1e9:.2f} G at {SIDE}x{SIDE}"
    if is_whole and (ratio := network.true_ratio(SIDE, SIDE)) is not None:
        facts["true ratio"] = f"{ratio:.2%} at {SIDE}x{SIDE}"
    channels = next(shown[name] for name in ("in_chans", "in_channels", "channels") if name in shown)
    example = torch.zeros(1, channels, 64, 64, **place)
    return facts | (_backends(network, example) or {"back end": "torch: no layer is fused"})


def summarise_unbuilt(refusal: ForeignWeights) -> dict[str, str]:
    """The card of a file whose network's code is not at hand."""
    if not (card := describe_card(refusal.card)):
        raise refusal
    return {"network": f"{refusal.card.get('network')!r}, which runs from the option file that imports it", **card}


def _backends(network: nn.Module, example: torch.Tensor) -> dict[str, str]:
    """What each operation really gets, found by running the network and listening to the choice."""
    answers: dict[str, set[str]] = defaultdict(set)

    def hear(requested: str, operation: Operation, tensors: Any) -> None:
        choice = choose_backend(requested, operation, tensors)
        answers[operation.name].add(f"{choice.backend} ({choice.reason})")

    listen(network, example, hear)
    return {operation: "; ".join(sorted(texts)) for operation, texts in answers.items()}
