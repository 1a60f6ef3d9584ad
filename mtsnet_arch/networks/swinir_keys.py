"""SwinIR's settings that mean nothing without attention."""

import inspect
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

from mtsnet_arch.errors import InputError, suggest
from mtsnet_arch.layers.padding import Size, padded_size

WITHOUT_EFFECT = frozenset(
    {"img_size", "patch_size", "window_size", "qkv_bias", "qk_scale", "ape", "patch_norm"}
    | {"drop_rate", "attn_drop_rate", "drop_path_rate"}
)


def drop_swinir_keys(given: Mapping[str, Any], network: type, size_multiple: Size) -> None:
    """Log the keys that have no effect, and refuse any other."""
    for key in given.keys() - WITHOUT_EFFECT:
        known = (inspect.signature(network).parameters.keys() | WITHOUT_EFFECT) - {"swinir_keys"}
        raise InputError(f"{network.__name__} has no setting {key!r}. {suggest(key, known)}")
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
