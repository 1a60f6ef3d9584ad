"""The folder for what can be fetched or measured again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("MTSNET_CACHE") or platformdirs.user_cache_dir("mtsnet")).expanduser().absolute()
