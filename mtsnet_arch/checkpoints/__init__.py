"""Saving networks, and rebuilding them from a file alone."""

from mtsnet_arch.checkpoints.files import load_network, read_weights, save_network

__all__ = ["load_network", "read_weights", "save_network"]
