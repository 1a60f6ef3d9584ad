"""The key names of the checkpoints that the paper's authors released."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

State = dict[str, Tensor]

_LAYER = ("mts_blocks.#.mtsl_layers.#.", "blocks.#.layers.#.")
_FACTORS = [
    (f"MOs.#.multilinear_operation.matrices.{mode}", f"{name}.#")
    for mode, name in enumerate(("along_width", "along_height", "along_channels"))
]
_IN_LAYER = [
    ("alpha", "scale"),
    ("beta", "feed_forward.scale"),
    ("layer_norm1.weight", "norm_weight"),
    ("layer_norm1.bias", "norm_bias"),
    ("layer_norm2.weight", "feed_forward.norm_weight"),
    ("layer_norm2.bias", "feed_forward.norm_bias"),
    ("post_mts_function.conv.weight", "gate.expand"),
    ("post_mts_function.conv.bias", "gate.bias"),
    ("post_mts_function.dwconv.weight", "gate.depthwise"),
    ("feed_forward_network.project_in.weight", "feed_forward.expand.weight"),
    ("feed_forward_network.dwconv.weight", "feed_forward.depthwise.weight"),
    ("feed_forward_network.project_out.weight", "feed_forward.project.weight"),
    *((f"multi_scale_transform.{theirs}", f"mts.{ours}") for theirs, ours in _FACTORS),
]
# (their name, our name), with # for an index.
_MTSNET_NAMES = [
    ("conv_em.weight", "stem.conv.weight"),
    ("conv1_1.weight", "stem.merge.weight"),
    ("mts_blocks.#.conv2d.weight", "blocks.#.conv.weight"),
    ("final_conv.weight", "head.weight"),
    ("final_conv.bias", "head.bias"),
    *((f"ten1.{theirs}", f"stem.mts.{ours}") for theirs, ours in _FACTORS),
    *((_LAYER[0] + theirs, _LAYER[1] + ours) for theirs, ours in _IN_LAYER),
]


def _rename(key: str, names: list[tuple[str, str]]) -> str:
    indices = iter(re.findall(r"(?<=\.)\d+", key))
    for old, new in names:
        if re.fullmatch(re.escape(old).replace(r"\#", r"\d+"), key):
            return re.sub("#", lambda _: next(indices), new)
    return key


def from_released_keys(state: State) -> State:
    """Our names for a released checkpoint's weights. Any other state dict comes back as it is."""
    if "conv_em.weight" in state and any(key.startswith("mts_blocks.") for key in state):
        # The gate's depthwise weight is stored twice.
        ours = {_rename(key, _MTSNET_NAMES): value for key, value in state.items() if ".preprocessing." not in key}
        channels = len(state["conv_em.weight"])
        ours = {key: _our_shape(key, value, channels) for key, value in ours.items()}
        return ours | {"img_range": torch.tensor(1.0)}
    if any(key.startswith("ten1.MOs.") for key in state):
        return _from_stack(state, "ten1", "ten_last", global_residual=True)
    if all(re.fullmatch(r"(conv1|layers\.\d+|conv_last)\.(weight|bias)", key) for key in state) and (
        {"conv1.weight", "conv_last.weight"} <= state.keys()
    ):
        return _from_stack(state, "conv1", "conv_last", global_residual=False)
    return state


def _our_shape(key: str, value: Tensor, channels: int) -> Tensor:
    if ".gate." in key:
        return (value if key.endswith("bias") else value.flatten(1)).unflatten(0, (-1, 2, channels))
    return value.flatten() if key.endswith(".scale") else value


def _their_shape(key: str, value: Tensor) -> Tensor:
    if ".gate." in key:
        trailing = {"expand": (value.shape[-1], 1, 1), "depthwise": (1, 3, 3), "bias": ()}[key.rpartition(".")[2]]
        return value.reshape(-1, *trailing)
    return value.view(1, -1, 1, 1) if key.endswith(".scale") else value


def _from_stack(state: State, first: str, last: str, global_residual: bool) -> State:
    hidden = sorted({int(match[1]) for key in state if (match := re.match(r"layers\.(\d+)\.", key))})
    prefixes = [first, *(f"layers.{index}" for index in hidden), last]

    ours = {"global_residual": torch.tensor(global_residual)}
    for key, value in state.items():
        for index, prefix in enumerate(prefixes):
            if key.startswith(f"{prefix}."):
                key = f"layers.{index}.{_rename(key.removeprefix(f'{prefix}.'), _FACTORS)}"
                break
        ours[key] = value
    return ours


def to_released_keys(state: Mapping[str, Tensor]) -> State:
    """A restoration MTSNet's weights under the authors' names, for comparing with programs that use those."""
    names = [(ours, theirs) for theirs, ours in _MTSNET_NAMES]
    return {_rename(key, names): _their_shape(key, value) for key, value in state.items() if key != "img_range"}
