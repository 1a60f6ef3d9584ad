"""BasicSR's NIQE, for `mtsnet evaluate`. It ships its own parameters, and is the one that papers report."""

import math

import numpy as np
from basicsr.metrics import calculate_niqe

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.metrics import Metric

BLOCK = 96


def _niqe(image: Pixels, reference: Pixels, crop_border: int, y_channel: bool) -> float:
    if math.prod(max(0, side - 2 * crop_border) // BLOCK for side in image.shape[:2]) < 2:
        raise InputError(f"NIQE needs two blocks of {BLOCK} pixels, and the image is {image.shape[1]}x{len(image)}")
    try:
        return calculate_niqe(image[..., ::-1], crop_border)
    except np.linalg.LinAlgError:  # a flat image has no statistics
        return math.nan


NIQE = Metric("NIQE", _niqe, higher_is_better=False, digits=3)
