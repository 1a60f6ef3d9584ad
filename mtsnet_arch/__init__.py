"""Multiscale tensor summation layers and networks, with a BasicSR plugin.

Exports are lazy, so importing the package loads no torch.
"""

TYPE_CHECKING = False  # every interpreter imports this package for its start-up hook, and typing is slow to load
if TYPE_CHECKING:
    from typing import Any

    from mtsnet_arch.checkpoints import load_network as load_network
    from mtsnet_arch.checkpoints import save_network as save_network
    from mtsnet_arch.inference.tiling import restore as restore
    from mtsnet_arch.kernels.cpu.memory import release_memory as release_memory
    from mtsnet_arch.layers import GTS as GTS
    from mtsnet_arch.layers import MHG as MHG
    from mtsnet_arch.layers import MTS as MTS
    from mtsnet_arch.layers import GatedFeedForward as GatedFeedForward
    from mtsnet_arch.layers import MTSBlock as MTSBlock
    from mtsnet_arch.layers import NonlinearLayer as NonlinearLayer
    from mtsnet_arch.layers import set_backend as set_backend
    from mtsnet_arch.networks import MTSCSNet as MTSCSNet
    from mtsnet_arch.networks import MTSNet as MTSNet
    from mtsnet_arch.networks import MTSUNet as MTSUNet
    from mtsnet_arch.networks import VanillaCNN as VanillaCNN
    from mtsnet_arch.networks import VanillaMTSNet as VanillaMTSNet
    from mtsnet_arch.networks import as_network as as_network

__version__ = "0.3.0"

_EXPORTS = {
    "checkpoints": ("load_network", "save_network"),
    "inference.tiling": ("restore",),
    "kernels.cpu.memory": ("release_memory",),
    "layers": ("GTS", "MHG", "MTS", "GatedFeedForward", "MTSBlock", "NonlinearLayer", "set_backend"),
    "networks": ("MTSCSNet", "MTSNet", "MTSUNet", "VanillaCNN", "VanillaMTSNet", "as_network"),
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
