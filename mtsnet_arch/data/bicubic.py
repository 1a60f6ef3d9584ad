"""Making low-resolution images for super-resolution."""

import numpy as np

from mtsnet_arch.data.images import Pixels


def downscale(pixels: Pixels, scale: int) -> Pixels:
    """MATLAB's antialiased bicubic reduction, as in BasicSR, of an image whose sides `scale` divides."""
    reach = 3 * scale // 2
    distances = np.abs(np.arange(-reach, scale + reach) - (scale - 1) / 2) / scale
    near, far = (1.5 * distances - 2.5) * distances**2 + 1, ((2.5 - 0.5 * distances) * distances - 4) * distances + 2
    weights = np.where(distances <= 1, near, far).astype(np.float32)
    weights /= weights.sum()
    values = pixels
    for _ in range(2):
        padded = np.pad(values, ((reach, reach), (0, 0), (0, 0)), "symmetric")
        total = np.zeros((len(values) // scale, *values.shape[1:]), np.float32)
        for tap, weight in enumerate(weights):
            total += weight * padded[tap : tap + len(values) : scale]
        values = np.ascontiguousarray(total.swapaxes(0, 1))
    return values.round().clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
