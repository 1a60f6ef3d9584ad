"""Whole networks. They take [B, C, H, W] of any size, with values in [0, 1]."""

from mtsnet_arch.networks.csnet import MTSCSNet
from mtsnet_arch.networks.mtsnet import MTSNet
from mtsnet_arch.networks.vanilla import VanillaCNN, VanillaMTSNet

__all__ = ["MTSCSNet", "MTSNet", "VanillaCNN", "VanillaMTSNet"]
