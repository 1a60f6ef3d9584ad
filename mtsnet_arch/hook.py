"""Registers the plugin whenever BasicSR is imported, and supplies BasicSR where none is installed.

Python runs `install_at_start` as it starts, so this module must stay light. It never makes an installed BasicSR fail.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would double the cost to every interpreter
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OFF_SWITCH = "MTSNET_NO_PLUGIN"
REMOVED_MODULE = "torchvision.transforms.functional_tensor"
FETCHED_IF_MISSING = ("basicsr", "cv2") if sys.version_info < (3, 13) else ("basicsr",)  # fetching.py says why


class Finder:
    """Lets the usual finders go first, supplies what they do not find, and wraps BasicSR's loading."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in FETCHED_IF_MISSING:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        # A spec with no origin is a bare folder of that name, such as the checkout's launchers.
        installed = next((spec for spec in specs if spec is not None and spec.origin is not None), None)
        spec = installed or _fetching_spec(name)
        if name == "basicsr" and (installed is None or has_registry(installed)):
            _around_loading(spec, lambda: _guarded(_restore_removed_module), lambda: _guarded(_register))
        return spec


def has_registry(spec: ModuleSpec) -> bool:
    """Forks such as Restormer and NAFNet share BasicSR's name, but have no registry."""
    from pathlib import Path

    return Path(str(spec.origin)).with_name("utils").joinpath("registry.py").is_file()


def _fetching_spec(name: str) -> ModuleSpec:
    """It fetches when it is loaded, because a program that only looks for a module does not need it yet."""
    from importlib.util import spec_from_file_location

    from mtsnet_arch import fetching

    spec = spec_from_file_location(name, fetching.package_file(name))
    assert spec is not None
    _around_loading(spec, lambda: fetching.fetch(name), lambda: None)
    return spec


def _around_loading(spec: Any, before: Callable[[], None], after: Callable[[], None]) -> None:
    execute = spec.loader.exec_module

    def exec_module(module: ModuleType) -> None:
        before()
        execute(module)
        after()

    spec.loader.exec_module = exec_module


def install() -> None:
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())


def install_at_start() -> None:
    if os.environ.get(OFF_SWITCH, "") in ("", "0"):
        install()


def _guarded(step: Callable[[], None]) -> None:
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
    import mtsnet_arch.plugin.registered  # noqa: F401
