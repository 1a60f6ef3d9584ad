"""Bringing the ways in which files state colour down to one: grey or RGB, with an ICC profile unless it is sRGB."""

import struct
from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from mtsnet_arch.data.picture import Pixels
from mtsnet_arch.errors import InputError

type Curve = str | float | NDArray[Any]  # from stored values to light: "srgb", an exponent, or a table

# x and y of white, red, green and blue, by their number in ITU-T H.273
SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
CHROMATICITIES = {
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
} | dict.fromkeys((1, 2), SRGB)
# Viewers show stills with the video curves 1, 6, 14 and 15 as if they had sRGB's.
CURVES: dict[int, Curve] = {4: 2.2, 5: 2.8, 8: 1.0} | dict.fromkeys((1, 2, 6, 13, 14, 15), "srgb")
PQ, HLG = 16, 18


def profile_from_tags(chromaticities: Sequence[float] | None, curve: Curve | None, is_grey: bool) -> bytes | None:
    """None for sRGB, which many programs spell as an exponent of 2.2."""
    points = chromaticities or SRGB
    curve = "srgb" if curve is None else curve
    has_srgb_curve = isinstance(curve, str) or (isinstance(curve, float) and abs(curve - 2.2) < 0.03)
    if has_srgb_curve and (is_grey or np.allclose(points, SRGB, atol=0.002)):
        return None
    settings: dict[str, Any] = {"gamma" if isinstance(curve, float) else "transferfunction": curve}
    if is_grey:
        return imagecodecs.cms_profile("gray", whitepoint=points[:2], **settings)
    return imagecodecs.cms_profile("rgb", whitepoint=points[:2], primaries=points[2:], **settings)


def profile_from_codes(primaries: int, transfer: int, is_grey: bool) -> bytes | None:
    """For the numbers of ITU-T H.273, which AVIF, HEIC and PNG use."""
    if primaries not in CHROMATICITIES or transfer not in (*CURVES, PQ, HLG):
        raise InputError(f"its colour space is not supported: H.273 primaries {primaries} with transfer {transfer}")
    if transfer in CURVES:
        return profile_from_tags(CHROMATICITIES[primaries], CURVES[transfer], is_grey)
    # An HDR viewer reads the numbers from the profile's cicp tag. Others get the curve, clipped at paper white.
    profile = profile_from_tags(CHROMATICITIES[primaries], _hdr_curve(transfer), is_grey)
    assert profile is not None
    return profile if is_grey else _with_tag(profile, b"cicp" + bytes([0, 0, 0, 0, primaries, transfer, 0, 1]))


def _hdr_curve(transfer: int) -> NDArray[Any]:
    """ITU-R BT.2100's curves, over BT.2408's white of 203 cd/m2."""
    signal = np.linspace(0, 1, 1024)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        light = 10000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = 1000 * scene**1.2
    return (light / 203).clip(0, 1).astype(np.float32)


def _with_tag(profile: bytes, tag: bytes) -> bytes:
    count = int.from_bytes(profile[128:132])
    table, data = profile[132 : 132 + 12 * count], profile[132 + 12 * count :]
    entries = [*struct.iter_unpack(">4sII", table), (tag[:4], len(profile), len(tag))]
    table = b"".join(struct.pack(">4sII", name, start + 12, size) for name, start, size in entries)
    return (len(profile) + 12 + len(tag)).to_bytes(4) + profile[4:128] + (count + 1).to_bytes(4) + table + data + tag


def to_full_range(samples: Pixels, maximum: int) -> Pixels:
    """Stretch 0 to `maximum` over 8 bits, or over 16 if it needs more."""
    dtype, top = (np.uint8, 255) if maximum <= 255 else (np.uint16, 65535)
    if maximum == top:
        return samples.astype(dtype, copy=False)
    levels = (np.arange(maximum + 1) * top / maximum).round().astype(dtype)
    return levels[np.minimum(samples, maximum, dtype=dtype)]


def unpremultiply(samples: Pixels) -> Pixels:
    """In place, with alpha last."""
    top, alpha = np.iinfo(samples.dtype).max, np.maximum(samples[..., -1], 1)
    for channel in range(samples.shape[2] - 1):
        samples[..., channel] = np.minimum((samples[..., channel].astype(np.uint32) * top + alpha // 2) // alpha, top)
    return samples


def cmyk_to_srgb(inks: Pixels, icc_profile: bytes | None) -> Pixels:
    if icc_profile and icc_profile[16:20] == b"CMYK":
        return _to_srgb(inks, icc_profile, "cmyk", inks.dtype)
    top = np.iinfo(inks.dtype).max
    return (((top - inks[..., :3]).astype(np.uint32) * (top - inks[..., 3:]) + top // 2) // top).astype(inks.dtype)


def lab_to_srgb(lab: NDArray[np.float32], dtype: Any) -> Pixels:
    return _to_srgb(lab, imagecodecs.cms_profile("lab4"), "lab", dtype)


def _to_srgb(values: NDArray[Any], profile: bytes, space: str, dtype: Any) -> Pixels:
    srgb = imagecodecs.cms_profile("srgb")
    try:
        return imagecodecs.cms_transform(
            values, profile, srgb, colorspace=space, planar=False, outcolorspace="rgb", outdtype=dtype
        )
    except imagecodecs.CmsError as error:
        raise InputError(f"its colour profile is unusable: {error}") from error
