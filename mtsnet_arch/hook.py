"""Registers the plugin whenever BasicSR is imported. mtsnet_arch.pth runs `install` as Python starts.

This module must stay light, and must never make `import basicsr` fail.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would double the cost to every interpreter
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OFF_SWITCH = "MTSNET_NO_PLUGIN"
REMOVED_MODULE = "torchvision.transforms.functional_tensor"


class Finder:
    """Lets the usual finders locate BasicSR, and wraps its loading."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "basicsr":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next((spec for spec in specs if spec is not None), None)
        if spec is None or spec.origin is None or spec.loader is None:
            return spec
        # Forks such as Restormer and NAFNet share the name, but have no registry.
        if os.path.isfile(os.path.join(os.path.dirname(spec.origin), "utils", "registry.py")):  # noqa: PTH113, PTH118, PTH120
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                _guarded(_restore_removed_module)
                execute(module)
                _guarded(_register)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def install() -> None:
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())


def install_at_start() -> None:
    if os.environ.get(OFF_SWITCH, "") in ("", "0"):
        install()


def _guarded(step: Any) -> None:
    try:
        step()
    except Exception as error:
        import warnings

        warnings.warn(f"mtsnet_arch could not join BasicSR: {error!r}", stacklevel=2)


def _restore_removed_module() -> None:
    """BasicSR 1.4.2 imports one function from a module that torchvision 0.17 removed."""
    from types import ModuleType

    from torchvision.transforms.functional import rgb_to_grayscale

    stub = ModuleType(REMOVED_MODULE)
    stub.__dict__["rgb_to_grayscale"] = rgb_to_grayscale
    sys.modules.setdefault(REMOVED_MODULE, stub)


def _register() -> None:
    for name in ("archs", "datasets", "losses", "model"):
        __import__(f"{__package__}.plugin.{name}")
