"""Saving networks, and rebuilding them from a file alone."""

from mtsnet_arch.checkpoints.containers import read_pickle
from mtsnet_arch.checkpoints.files import load_network, read_weights, save_network
from mtsnet_arch.checkpoints.weights import load_weights

__all__ = ["load_network", "load_weights", "read_pickle", "read_weights", "save_network"]
