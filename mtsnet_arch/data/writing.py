"""Writing image files."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.data.exif import fit_to_pixels
from mtsnet_arch.data.formats import heif, jpeg, netpbm, plain, png, tiff
from mtsnet_arch.data.picture import Picture
from mtsnet_arch.errors import InputError

DEPTH, ALPHA, PROFILE, GREY_PROFILE = "16 bits", "alpha", "a colour profile", "a grey picture's profile"


class Writer(NamedTuple):
    encode: Callable[[Picture, int | None], bytes]
    holds: set[str]
    has_quality: bool = False


WRITERS = {
    "png": Writer(png.encode, {DEPTH, ALPHA, PROFILE, GREY_PROFILE}),
    "tiff": Writer(tiff.encode, {DEPTH, ALPHA, PROFILE, GREY_PROFILE}),
    "webp": Writer(plain.encode_webp, {ALPHA, PROFILE}, has_quality=True),
    "avif": Writer(heif.encode_avif, {ALPHA, PROFILE}, has_quality=True),
    "jpg": Writer(jpeg.encode, {PROFILE, GREY_PROFILE}, has_quality=True),
    "bmp": Writer(plain.encode_bmp, set()),
    "ppm": Writer(netpbm.encode, {DEPTH}),
}
SPELLINGS = {"tif": "tiff", "jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "pgm": "ppm", "pnm": "ppm"}


def file_format(suffix: str, quality: int | None = None) -> str:
    """The format that a suffix names, once it is known to be written, and to take `quality`."""
    name = suffix.lower().removeprefix(".")
    name = SPELLINGS.get(name, name)
    if name not in WRITERS:
        raise InputError(f"the output format cannot be {name!r}. Choose from {', '.join(WRITERS)}.")
    if quality is not None and not WRITERS[name].has_quality:
        lossy = ", ".join(name for name, writer in WRITERS.items() if writer.has_quality)
        raise InputError(f"{name} is lossless; --quality is for {lossy}")
    return name


def check_fits(picture: Picture, path: Path) -> None:
    """Refuse a format that would lose part of the picture."""
    profile = picture.icc_profile
    needs = {
        DEPTH: picture.pixels.dtype == np.uint16,
        ALPHA: picture.alpha is not None,
        GREY_PROFILE if profile and profile[16:20] == b"GRAY" else PROFILE: profile is not None,
    }
    name = file_format(path.suffix)
    if lost := [need for need, present in needs.items() if present and need not in WRITERS[name].holds]:
        raise InputError(f"{path}: {name} cannot hold {' or '.join(lost)}; write png or tiff")


def write_picture(path: Path, picture: Picture, quality: int | None = None) -> None:
    """Atomically, in the format that the suffix names, with as much of the picture's metadata as that can hold."""
    check_fits(picture, path)
    writer = WRITERS[file_format(path.suffix, quality)]
    picture = picture._replace(metadata=fit_to_pixels(picture.metadata, *picture.pixels.shape[:2]))
    try:
        content = writer.encode(picture, quality)
    except (OSError, ValueError, OverflowError, RuntimeError, struct.error) as error:  # formats limit their sizes
        raise InputError(f"cannot write {path}: {error}") from error
    write_bytes(path, content)
