"""The verdicts, as constants of a compiled graph. Only tracing imports this module, for it loads the compiler."""

from typing import Any

import torch

from mtsnet_arch.ops.verdicts import Rule, rules_on


@torch.compiler.assume_constant_result
def constant_rules(device: torch.device, training: bool, *layer: Any) -> tuple[Rule, ...]:
    return rules_on(device, training, *layer)
