"""Facts that are constants of a compiled graph. Only tracing imports this module, for it loads the compiler."""

from operator import index
from typing import Any

import torch

from mtsnet_arch.ops.verdicts import Rule, rules_on


def fixed(channels: int, layout: Any) -> tuple[int, Any]:
    """`index` makes the compiler fix a size that it would leave open."""
    return index(channels), tuple(one and (one[0], tuple(index(size) for size in one[1])) for one in layout)


@torch.compiler.assume_constant_result
def constant_rules(*call: Any) -> tuple[Rule, ...]:
    return rules_on(*call)


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Traced by torch 2.11, the function itself is true under torch.compile too."""
    return torch.compiler.is_exporting()
