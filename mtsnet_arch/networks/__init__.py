"""Whole networks. They take [B, C, H, W] of any size, with values in [0, 1].

A new one subclasses `ImageNetwork` in a file of its own, and is imported here.
"""

from mtsnet_arch.networks.adapter import as_network as as_network
from mtsnet_arch.networks.base import ImageNetwork as ImageNetwork
from mtsnet_arch.networks.base import declares_itself
from mtsnet_arch.networks.csnet import MTSCSNet as MTSCSNet
from mtsnet_arch.networks.mtsnet import MTSNet as MTSNet
from mtsnet_arch.networks.unet import MTSUNet as MTSUNet
from mtsnet_arch.networks.vanilla import VanillaCNN as VanillaCNN
from mtsnet_arch.networks.vanilla import VanillaMTSNet as VanillaMTSNet

NETWORKS: dict[str, type[ImageNetwork]] = {name: value for name, value in globals().items() if declares_itself(value)}
