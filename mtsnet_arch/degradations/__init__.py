"""Degradations: one list of steps, for training, validation, `evaluate` and `prepare`. See docs/degradations.md."""

from mtsnet_arch.degradations import camera, steps
from mtsnet_arch.degradations.base import Planes, Range, Step, between, parse_steps
from mtsnet_arch.degradations.pipeline import Degradation, Patches

__all__ = ["Degradation", "Patches", "Planes", "Range", "Step", "between", "camera", "parse_steps", "steps"]
