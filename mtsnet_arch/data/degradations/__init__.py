"""Degradations: one list of steps, for training, validation, `evaluate` and `prepare`. See docs/degradations.md."""

from mtsnet_arch.data.degradations import camera, steps
from mtsnet_arch.data.degradations.base import Range, Step, between, parse_steps
from mtsnet_arch.data.degradations.pipeline import Degradation, Patches

__all__ = ["Degradation", "Patches", "Range", "Step", "between", "camera", "parse_steps", "steps"]
