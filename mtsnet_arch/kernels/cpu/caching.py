"""Naming the machine code that Numba keeps on disk, and finding it without loading Numba."""

import hashlib
import os
import sys
from pathlib import Path

import platformdirs

from mtsnet_arch import rounding
from mtsnet_arch.kernels import NORM_EPSILON

_FOLDER = Path(__file__).parent
# Numba notices a change only in a function's own file, though the code it caches spans all of these.
_SOURCES = [*sorted(_FOLDER.glob("*.py")), Path(rounding.__file__)]
FINGERPRINT = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES)) + repr(NORM_EPSILON).encode()).hexdigest()[:12]


def seems_cached(function: str) -> bool:
    """Whether `module.name` is in one of Numba's usual places. It may be there for another processor."""
    index = f"{function}_{FINGERPRINT}-*.py{sys.version_info.major}{sys.version_info.minor}*.nbi"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return any(Path(chosen).glob(f"*/{index}"))
    if_read_only = platformdirs.user_cache_path("numba")
    return any(_FOLDER.glob(f"__pycache__/{index}")) or any(if_read_only.glob(f"*/{index}"))
