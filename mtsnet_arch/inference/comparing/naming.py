"""Short labels for weights and sets."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from mtsnet_arch.data.pairing import CLEAN, DEGRADED


def weights_label(weights: str) -> str:
    """The file's stem. Every run has the same stems, so those get the run's name too."""
    path = Path(weights).absolute()
    return f"{path.parents[1].name}/{path.stem}" if path.parent.name == "models" and "net_g" in path.stem else path.stem


def set_label(folder: str) -> str:
    """The nearest folder whose name is not just a role, such as gt or input."""
    names = (part.removesuffix(".lmdb") for part in reversed(Path(folder).resolve().parts))
    return next(name for name in names if not re.fullmatch(f"{CLEAN}|{DEGRADED}", name, re.IGNORECASE))


def distinct_labels(paths: Sequence[str], label: Callable[[str], str]) -> list[str]:
    """Paths whose labels would be the same stay as they were typed."""
    labels = [label(path) for path in paths]
    counts = Counter(labels)
    return [short if counts[short] == 1 else path for path, short in zip(paths, labels, strict=True)]
