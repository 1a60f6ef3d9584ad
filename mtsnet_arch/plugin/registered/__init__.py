"""Importing this package puts everything of ours in BasicSR's registries."""

from mtsnet_arch.plugin.registered import archs, datasets, losses, metrics, model  # noqa: F401
