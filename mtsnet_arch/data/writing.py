"""Writing image files."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.data.images import Picture, Pixels
from mtsnet_arch.errors import InputError, require_choice

# suffix: (Pillow's format, its settings, what the format can hold)
WRITERS: dict[str, tuple[str, dict[str, Any], set[str]]] = {
    "png": ("PNG", {"compress_level": 1}, {"16 bits", "alpha", "a colour profile"}),
    "tiff": ("TIFF", {"compression": "tiff_adobe_deflate"}, {"16 bits", "alpha", "a colour profile"}),
    "webp": ("WEBP", {"lossless": True, "exact": True}, {"alpha", "a colour profile"}),
    "jpg": ("JPEG", {"quality": 95, "subsampling": 0}, {"a colour profile"}),
    "bmp": ("BMP", {}, set()),
}
SPELLINGS = {"tif": "tiff", "jpeg": "jpg"}


def file_format(suffix: str) -> str:
    name = suffix.lower().removeprefix(".")
    name = SPELLINGS.get(name, name)
    require_choice("the output format", name, WRITERS)
    return name


def check_fits(picture: Picture, path: Path) -> None:
    """Refuse a format that would lose part of the picture."""
    needs = {
        "16 bits": picture.pixels.dtype == np.uint16,
        "alpha": picture.alpha is not None,
        "a colour profile": picture.icc_profile is not None,
    }
    name = file_format(path.suffix)
    if lost := [need for need, present in needs.items() if present and need not in WRITERS[name][2]]:
        raise InputError(f"{path}: {name} cannot hold {' or '.join(lost)}; write png or tiff")


def write_picture(path: Path, picture: Picture) -> None:
    """Atomically, in the format that the suffix names."""
    check_fits(picture, path)
    values = picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])
    pillow_format, settings, _ = WRITERS[file_format(path.suffix)]
    file = io.BytesIO()
    if values.dtype == np.uint16:
        (_write_deep_png if pillow_format == "PNG" else _write_deep_tiff)(file, values, picture.icc_profile)
    else:
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        try:
            image.save(file, pillow_format, icc_profile=picture.icc_profile or b"", **settings)
        except (OSError, ValueError) as error:  # WebP and JPEG limit their sides
            raise InputError(f"cannot write {path}: {error}") from error
    write_bytes(path, file.getbuffer())


def _write_deep_png(file: io.BytesIO, values: Pixels, icc_profile: bytes | None) -> None:
    # Pillow cannot write 16-bit colour, and OpenCV cannot write grey with alpha.
    height, width, channels = values.shape
    rows = np.insert(values.astype(">u2", order="C").reshape(height, -1).view(np.uint8), 0, 0, axis=1)  # unfiltered
    file.write(b"\x89PNG\r\n\x1a\n")
    PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1]))
    if icc_profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC Profile\0\0", zlib.compress(icc_profile))
    PngImagePlugin.putchunk(file, b"IDAT", zlib.compress(rows.data, 1))
    PngImagePlugin.putchunk(file, b"IEND")


def _write_deep_tiff(file: io.BytesIO, values: Pixels, icc_profile: bytes | None) -> None:
    import tifffile

    channels = values.shape[2]
    tifffile.imwrite(
        file,
        values[..., 0] if channels == 1 else values,
        photometric="rgb" if channels > 2 else "minisblack",
        extrasamples=None if channels % 2 else ["unassalpha"],
        iccprofile=icc_profile,
        compression="zlib",
    )
