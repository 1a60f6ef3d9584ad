"""Parameters and initialisation around the operations. Modules take and return [B, C, H, W]."""

from mtsnet_arch.layers.base import set_backend
from mtsnet_arch.layers.block import MTSBlock, NonlinearLayer
from mtsnet_arch.layers.feed_forward import GatedFeedForward
from mtsnet_arch.layers.gate import MHG
from mtsnet_arch.layers.gts import GTS
from mtsnet_arch.layers.mts import MTS

__all__ = ["GTS", "MHG", "MTS", "GatedFeedForward", "MTSBlock", "NonlinearLayer", "set_backend"]
