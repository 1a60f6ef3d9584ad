"""SwinIR's settings that mean nothing without attention."""

import inspect
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

from mtsnet_arch.errors import InputError, nearest
from mtsnet_arch.layers.padding import Size, padded_size

WITHOUT_EFFECT = frozenset(
    {"img_size", "patch_size", "window_size", "qkv_bias", "qk_scale", "ape", "patch_norm"}
    | {"drop_rate", "attn_drop_rate", "drop_path_rate"}
)


def refuse_unknown_keys(given: Mapping[str, Any], network: type) -> None:
    """Names them all at once, since a file written for another network has several."""
    if unknown := [key for key in given if key not in WITHOUT_EFFECT]:
        own = [name for name in inspect.signature(network).parameters if name not in ("swinir_keys", "device", "dtype")]
        near = {key: nearest(key, [*own, *WITHOUT_EFFECT]) for key in unknown}
        hints = [f"Did you mean {match!r} for {key!r}?" for key, match in near.items() if match]
        hints += [f"Its settings are {', '.join(own)}."] * (len(hints) < len(unknown))
        raise InputError(f"{network.__name__} has no setting {', '.join(map(repr, unknown))}. {' '.join(hints)}")


def log_swinir_keys(given: Mapping[str, Any], network: type, size_multiple: Size) -> None:
    if given:
        _log_once(f"These SwinIR settings have no effect on {network.__name__}: {', '.join(sorted(given))}.")
    side = given.get("img_size")  # SwinIR files set it to the side of their input patches
    if isinstance(side, int) and side > 0:
        height, width = padded_size(side, side, size_multiple)
        if height * width > side**2:
            _log_once(
                f"Patches of {side} pixels are padded to {height}x{width}, which wastes "
                f"{1 - side**2 / (height * width):.0%} of the work. Set gt_size to {height} times the scale."
            )


@cache
def _log_once(message: str) -> None:
    logging.getLogger("mtsnet_arch").warning(message)
