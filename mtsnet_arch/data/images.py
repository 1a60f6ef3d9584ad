"""Reading image files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from mtsnet_arch.errors import InputError

Pixels = NDArray[Any]  # [H, W, C] of uint8 or uint16, in RGB order

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm"})
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
MAX_PIXELS = 300_000_000
SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below what phone cameras write
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Picture(NamedTuple):
    pixels: Pixels  # upright, with one channel or three
    alpha: Pixels | None = None  # [H, W, 1]
    icc_profile: bytes | None = None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # A camera's MPO file is one photo with previews attached.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError(f"{path} has several frames or pages; save each as a file of its own")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error


def read_size(path: Path) -> tuple[int, int]:
    """Upright height and width, from the header alone."""
    with _opened(path) as image:
        # Pillow reports a TIFF upright already, and would decode a PNG to look for late metadata.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
        return (image.width, image.height) if turned and image.format != "TIFF" else (image.height, image.width)


def read_picture(path: Path) -> Picture:
    with _opened(path) as image:
        icc_profile = image.info.get("icc_profile") or None
        if _is_deep_colour(image):
            values = _read_deep_colour(path, image)
        elif image.mode in ("CMYK", "LAB"):
            values, icc_profile = _upright(np.array(_to_srgb(image, icc_profile)), image), None
        else:
            values = _upright(_read_with_pillow(path, image), image)
    if values.shape[2] in (2, 4):
        return Picture(values[..., :-1], values[..., -1:], icc_profile)
    return Picture(values, None, icc_profile)


def _upright(values: Pixels, image: Any) -> Pixels:
    """ImageOps.exif_transpose takes no 16-bit colour. Pillow turns a TIFF as it loads, and then drops the tag."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    values = values.swapaxes(0, 1) if orientation in SIDEWAYS else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _is_deep_colour(image: Any) -> bool:
    """Pillow would drop these files to 8 bits."""
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if image.format == "PPM":
        return image.mode == "RGB" and image.tile[0].args[-1] == 65535
    return image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in image.tile[0].args


def _read_deep_colour(path: Path, image: Any) -> Pixels:
    if image.format != "TIFF":
        is_grey = image.format == "PNG" and image.tile[0].args.startswith("LA")
        values = decode(path.read_bytes(), str(path))[..., [0, 3] if is_grey else slice(None)]
    elif image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:  # which OpenCV garbles in silence
        import tifffile

        values = tifffile.imread(path, key=0).transpose(1, 2, 0)
    else:
        return decode(path.read_bytes(), str(path))  # OpenCV turns a TIFF upright itself
    return _upright(values, image)


def _to_srgb(image: Any, icc_profile: bytes | None) -> Any:
    if icc_profile is None or image.mode == "LAB":
        return image.convert("RGB")
    try:
        return ImageCms.profileToProfile(
            image, io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its colour profile is unusable: {error}") from error


def _read_with_pillow(path: Path, image: Any) -> Pixels:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        values = np.array(image).astype(np.uint16)[..., None]
        key = image.info.get("transparency")
        return values if key is None else np.dstack([values, (values != key) * np.uint16(65535)])
    if image.mode in ("I", "F"):
        raise InputError(f"{path} holds 32-bit values, whose range is unknown; save it with 8 or 16 bits")
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def decode(content: bytes | memoryview, name: str) -> Pixels:
    """OpenCV's reading of an encoded image: RGB or RGBA or grey, at its own depth."""
    import cv2

    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype not in (np.uint8, np.uint16):
        raise InputError(f"cannot read {name} as an image of 8 or 16 bits")
    if values.ndim == 2:
        return values[..., None]
    return cv2.cvtColor(values, cv2.COLOR_BGR2RGB if values.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, values)
