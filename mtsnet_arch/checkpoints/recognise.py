"""Reading a network's class and settings from its weights."""

import math
import re
from collections.abc import Callable
from typing import Any

from torch import nn

from mtsnet_arch.checkpoints.released import State
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers import GTS, MHG, MTS, GatedFeedForward, MTSBlock, NonlinearLayer
from mtsnet_arch.networks import MTSCSNet, MTSNet, VanillaCNN, VanillaMTSNet
from mtsnet_arch.networks.mtsnet import all_windows, windows_nest

Settings = dict[str, Any]


def recognise(state: State) -> tuple[type[nn.Module], Settings]:
    for telling_key, network_class, read_settings in _FAMILIES:
        if telling_key in state and (network_class not in _STACKS or "global_residual" in state):
            try:
                return network_class, read_settings(state)
            except (LookupError, ValueError, ZeroDivisionError) as error:
                raise InputError(f"the weights are not a whole {network_class.__name__}: {error!r}") from error
    raise InputError(f"the weights belong to no network of this package; their keys begin {list(state)[:3]}")


def _under(state: State, prefix: str) -> State:
    return {key.removeprefix(f"{prefix}."): value for key, value in state.items() if key.startswith(f"{prefix}.")}


def _indices(state: State, prefix: str) -> list[int]:
    return sorted({int(match[0]) for key in _under(state, prefix) if (match := re.match(r"\d+", key))})


def _numbered(state: State, prefix: str) -> list[State]:
    return [_under(state, f"{prefix}.{index}") for index in _indices(state, prefix)]


def _gts(state: State) -> Settings:
    terms, sizes, out_sizes = zip(*(state[f"factors.{mode}"].shape for mode in range(len(state))), strict=True)
    return {"in_shape": list(sizes), "out_shape": list(out_sizes), "num_terms": terms[0]}


def _mts(state: State) -> Settings:
    def windows(side: int) -> list[Any]:
        pairs = [
            [state[f"{mode}.{scale}"].shape[side] for mode in ("along_height", "along_width")]
            for scale in _indices(state, "along_height")
        ]
        return [pair[0] if pair[0] == pair[1] else pair for pair in pairs]

    terms, channels, out_channels = state["along_channels.0"].shape
    sizes = {"window_sizes": windows(1), "out_window_sizes": windows(2)}
    return {"in_channels": channels, "out_channels": out_channels, "num_terms": terms, **sizes}


def _pick(settings: Settings, *names: str) -> Settings:
    return {name: settings[name] for name in names}


def _gate(state: State) -> Settings:
    heads, _, channels, group_width = state["expand"].shape
    groups = channels // group_width
    return {"channels": channels, "num_heads": heads, "num_groups": None if groups == heads else groups}


def _feed_forward(state: State) -> Settings:
    channels, hidden = state["project.weight"].shape[:2]
    # The shortest decimal that gives this hidden width.
    ratios = (math.ceil(hidden * 10**digits / channels) / 10**digits for digits in range(8))
    ratio = next((ratio for ratio in ratios if int(ratio * channels) == hidden), (hidden + 0.5) / channels)
    return {"channels": channels, "mlp_ratio": ratio}


def _layer(state: State) -> Settings:
    mts = _pick(_mts(_under(state, "mts")), "window_sizes", "num_terms")
    gate = _gate(gated) if (gated := _under(state, "gate")) else {"num_heads": 1, "num_groups": None}
    return _feed_forward(_under(state, "feed_forward")) | mts | gate | {"use_gate": bool(gated)}


def _block(state: State) -> Settings:
    layers = [_layer(layer) for layer in _numbered(state, "layers")]
    return layers[0] | {
        "depth": len(layers),
        "window_sizes": [layer["window_sizes"] for layer in layers],
        "resi_connection": "1conv" if "conv.weight" in state else "3conv",
    }


def _upsampler(state: State, in_chans: int) -> Settings:
    parts = _numbered(state, "head")
    widths = [len(part["weight"]) for part in parts if "weight" in part]
    if not widths:
        return {"upsampler": "", "upscale": 1}
    if len(widths) == 1:
        return {"upsampler": "pixelshuffledirect", "upscale": math.isqrt(widths[0] // in_chans)}
    if len(widths) == 2 or widths[1] > widths[0]:
        return {"upsampler": "pixelshuffle", "upscale": math.prod(math.isqrt(w // widths[0]) for w in widths[1:-1])}
    return {"upsampler": "nearest+conv", "upscale": math.prod(int(part.get("factor", 1)) for part in parts)}


def _mtsnet(state: State) -> Settings:
    stem, blocks = _mts(_under(state, "stem.mts")), [_block(block) for block in _numbered(state, "blocks")]
    deepest = max(blocks, key=lambda block: block["depth"])
    windows = all_windows(stem["window_sizes"], deepest["window_sizes"], [deepest["depth"]])
    return {
        "embed_dim": stem["out_channels"],
        "in_chans": stem["in_channels"],
        "depths": [block["depth"] for block in blocks],
        "num_heads": [block["num_heads"] for block in blocks],
        "num_groups": next((block["num_groups"] for block in blocks if block["num_groups"]), None),
        "img_range": float(state["img_range"]),
        "stem_window_sizes": stem["window_sizes"],
        "stem_terms": stem["num_terms"],
        **_pick(deepest, "mlp_ratio", "window_sizes", "num_terms", "resi_connection", "use_gate"),
        **({} if windows_nest(windows) else {"any_windows": True}),
        **_upsampler(state, stem["in_channels"]),
    }


def _csnet(state: State) -> Settings:
    sensing, refiner = _mts(_under(state, "sensing")), _under(state, "refiner")
    settings = _mtsnet(refiner) if refiner else {"depths": []}
    return {
        "in_chans": sensing["in_channels"],
        "nonlinearity": "mhg" if "gate.expand" in state else "relu" if state["rectify"] else "identity",
        "data_consistency": bool(state["data_consistency"]),
        "num_blocks": len(settings["depths"]),
        "refiner": {
            name: value for name, value in settings.items() if name not in ("in_chans", "upscale", "upsampler")
        },
        "num_rounds": 1 + len(_indices(state, "later_refiners")),
        "init": "random",
        **_pick(sensing, "window_sizes", "out_window_sizes", "num_terms"),
    }


def _stack(state: State, embed_dim: int, in_chans: int) -> Settings:
    sizes = {"embed_dim": embed_dim, "in_chans": in_chans, "num_layers": len(_indices(state, "layers")) - 2}
    return sizes | {"global_residual": bool(state["global_residual"])}


def _vanilla_mts(state: State) -> Settings:
    layers = _numbered(state, "layers")
    first = _mts(layers[0])
    settings = _stack(state, first["out_channels"], first["in_channels"]) | _pick(first, "window_sizes", "num_terms")
    return settings | {"last_layer": "conv" if "weight" in layers[-1] else "mts"}


def _vanilla_cnn(state: State) -> Settings:
    return _stack(state, *state["layers.0.weight"].shape[:2])


_STACKS = (VanillaMTSNet, VanillaCNN)
_FAMILIES: list[tuple[str, type[nn.Module], Callable[[State], Settings]]] = [
    ("sensing.along_channels.0", MTSCSNet, _csnet),
    ("stem.mts.along_channels.0", MTSNet, _mtsnet),
    ("layers.0.along_channels.0", VanillaMTSNet, _vanilla_mts),
    ("layers.0.weight", VanillaCNN, _vanilla_cnn),
    ("layers.0.mts.along_channels.0", MTSBlock, _block),
    ("mts.along_channels.0", NonlinearLayer, _layer),
    ("along_channels.0", MTS, _mts),
    ("factors.0", GTS, _gts),
    ("project.weight", GatedFeedForward, _feed_forward),
    ("depthwise", MHG, _gate),
]
