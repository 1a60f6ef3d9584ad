"""Facts about a network, for `mtsnet info`."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from mtsnet_arch.checkpoints.recognise import recognise
from mtsnet_arch.layers import GTS
from mtsnet_arch.networks import MTSCSNet
from mtsnet_arch.ops.backends import choose_backend
from mtsnet_arch.ops.dispatch import listen
from mtsnet_arch.ops.operations import Operation

SIDE = 256


def summarise(network: Any) -> dict[str, str]:
    weight, settings = next(network.parameters()), recognise(network.state_dict())[1]
    facts = {
        "network": type(network).__name__,
        "settings": ", ".join(f"{name}={value!r}" for name, value in settings.items() if name != "init"),
        "parameters": f"{sum(parameter.numel() for parameter in network.parameters()):,}",
        "device": f"{weight.device}, {torch.get_num_threads()} threads, torch {torch.__version__}",
    }
    if isinstance(network, GTS):
        return facts | {"MACs": f"{network.count_macs():,}"}
    facts["MACs"] = f"{network.count_macs(SIDE, SIDE) / 1e9:.2f} G at {SIDE}x{SIDE}"
    if isinstance(network, MTSCSNet):
        facts["true ratio"] = f"{network.true_ratio(SIDE, SIDE):.2%} at {SIDE}x{SIDE}"
    channels = next(settings[name] for name in ("in_chans", "in_channels", "channels") if name in settings)
    return facts | (_backends(network, weight.new_zeros(1, channels, 8, 8)) or {"back end": "torch: no layer is fused"})


def _backends(network: nn.Module, example: torch.Tensor) -> dict[str, str]:
    """What each operation really gets, found by running the network and listening to the choice."""
    answers: dict[str, set[str]] = defaultdict(set)

    def hear(requested: str, operation: Operation, tensors: Any) -> None:
        choice = choose_backend(requested, operation, tensors)
        answers[operation.name].add(f"{choice.backend} ({choice.reason})")

    listen(network, example, hear)
    return {operation: "; ".join(sorted(texts)) for operation, texts in answers.items()}
