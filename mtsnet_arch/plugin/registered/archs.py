"""The layers and networks in ARCH_REGISTRY."""

from typing import Any

from basicsr.utils.registry import ARCH_REGISTRY

from mtsnet_arch.layers import GTS, MHG, MTS, MTSBlock
from mtsnet_arch.networks import NETWORKS, MTSCSNet

ARCHS: dict[str, Any] = {layer.__name__: layer for layer in (GTS, MTS, MHG, MTSBlock)} | NETWORKS
ARCHS["MTS-CSNet"] = MTSCSNet

for _name, _arch in ARCHS.items():
    ARCH_REGISTRY._do_register(_name, _arch)  # `register` takes only a class's own name
