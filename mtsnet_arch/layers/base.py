"""What the layers share: the choice of back end, and checks of their settings."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.ops.backends import BACKENDS

Device = torch.device | str | None


class FusedLayer(nn.Module):
    """A layer around one operation."""

    def __init__(self, backend: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require_choice("backend", backend, BACKENDS)
        self.backend = backend


def set_backend[AnyModule: nn.Module](module: AnyModule, backend: str) -> AnyModule:
    """Make every layer in `module` use the named back end, or "auto" for the fastest verified one."""
    require_choice("backend", backend, BACKENDS)
    for layer in module.modules():
        if isinstance(layer, FusedLayer):
            layer.backend = backend
    return module


def as_residual(x: Tensor, weight: Tensor) -> Tensor:
    """Under autocast the residual stream stays as precise as the weights, or small branches would vanish."""
    return x.to(torch.promote_types(x.dtype, weight.dtype))


def require_counts(minimum: int = 1, **settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}")


def require_positive(**settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a positive number, got {value!r}")


def require_flags(**settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, bool):  # the text "false" would count as true
            raise InputError(f"{name} must be true or false, got {value!r}")


def require_list(name: str, value: Any) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise InputError(f"{name} must be a list with at least one entry, got {value!r}")
    return list(value)


def count_list(name: str, value: Any) -> list[int]:
    entries = require_list(name, value)
    for entry in entries:
        require_counts(**{f"each entry of {name}": entry})
    return [int(entry) for entry in entries]
