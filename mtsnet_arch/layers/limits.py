"""The largest settings that are accepted, so that a slip of the keyboard is refused before it fills the memory."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

from mtsnet_arch.errors import InputError

LIMITS = {
    **dict.fromkeys(("embed_dim", "widths", "channels", "in_chans", "in_channels", "out_channels"), 4096),
    **dict.fromkeys(("depth", "depths", "num_layers"), 1024),
    **dict.fromkeys(("window_sizes", "out_window_sizes", "stem_window_sizes", "num_terms", "stem_terms"), 1024),
    **dict.fromkeys(("num_heads", "num_blocks"), 256),
    **dict.fromkeys(("mlp_ratio", "num_rounds", "upscale"), 64),
}


def require_within_limits(**settings: Any) -> None:
    """Each setting is a number or nested lists of them. Other faults in it are left to other checks."""
    for name, value in settings.items():
        if (largest := max(_numbers(value), default=0)) > LIMITS[name]:
            raise InputError(f"{name} may be at most {LIMITS[name]}, got {largest}")


def require_total_depth(depths: Sequence[int]) -> None:
    if sum(depths) > LIMITS["depths"]:
        raise InputError(f"depths may add up to at most {LIMITS['depths']}, got {sum(depths)}")


def _numbers(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for entry in value:
            yield from _numbers(entry)
    elif isinstance(value, Real):
        yield value
