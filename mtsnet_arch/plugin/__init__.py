"""The only code that imports BasicSR.

Imports point one way: `launcher` and `trained`, then `registered`, `patches`, `run` and `options`.
BasicSR loads first, and its loading registers the plugin, so no module here can be caught half imported.
"""

from mtsnet_arch import hook

hook.install()

import basicsr  # noqa: E402, F401
