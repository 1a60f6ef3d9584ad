"""Reading the settings of each kind of layer from its weights."""

import math
import re
from typing import Any

from mtsnet_arch.networks.base import Settings, State


def under(state: State, prefix: str) -> State:
    return {key.removeprefix(f"{prefix}."): value for key, value in state.items() if key.startswith(f"{prefix}.")}


def indices(state: State, prefix: str) -> list[int]:
    return sorted({int(match[0]) for key in under(state, prefix) if (match := re.match(r"\d+", key))})


def numbered(state: State, prefix: str) -> list[State]:
    return [under(state, f"{prefix}.{index}") for index in indices(state, prefix)]


def gts_settings(state: State) -> Settings:
    terms, sizes, out_sizes = zip(*(state[f"factors.{mode}"].shape for mode in range(len(state))), strict=True)
    return {"in_shape": list(sizes), "out_shape": list(out_sizes), "num_terms": terms[0]}


def mts_settings(state: State) -> Settings:
    def windows(side: int) -> list[Any]:
        pairs = [
            [state[f"{mode}.{scale}"].shape[side] for mode in ("along_height", "along_width")]
            for scale in indices(state, "along_height")
        ]
        return [pair[0] if pair[0] == pair[1] else pair for pair in pairs]

    terms, channels, out_channels = state["along_channels.0"].shape
    sizes = {"window_sizes": windows(1), "out_window_sizes": windows(2)}
    return {"in_channels": channels, "out_channels": out_channels, "num_terms": terms, **sizes}


def pick(settings: Settings, *names: str) -> Settings:
    return {name: settings[name] for name in names}


def gate_settings(state: State) -> Settings:
    heads, _, channels, group_width = state["expand"].shape
    groups = channels // group_width
    return {"channels": channels, "num_heads": heads, "num_groups": None if groups == heads else groups}


def feed_forward_settings(state: State) -> Settings:
    channels, hidden = state["project.weight"].shape[:2]
    # The shortest decimal that gives this hidden width.
    ratios = (math.ceil(hidden * 10**digits / channels) / 10**digits for digits in range(8))
    ratio = next((ratio for ratio in ratios if int(ratio * channels) == hidden), (hidden + 0.5) / channels)
    return {"channels": channels, "mlp_ratio": ratio}


def layer_settings(state: State) -> Settings:
    mts = pick(mts_settings(under(state, "mts")), "window_sizes", "num_terms")
    gate = gate_settings(gated) if (gated := under(state, "gate")) else {"num_heads": 1, "num_groups": None}
    return feed_forward_settings(under(state, "feed_forward")) | mts | gate | {"use_gate": bool(gated)}


def block_settings(state: State) -> Settings:
    layers = [layer_settings(layer) for layer in numbered(state, "layers")]
    return layers[0] | {
        "depth": len(layers),
        "window_sizes": [layer["window_sizes"] for layer in layers],
        "resi_connection": "1conv" if "conv.weight" in state else "3conv",
    }
