"""Reading image files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import pillow_heif
from PIL.ExifTags import Base

from mtsnet_arch.data import exif
from mtsnet_arch.data.formats import heif, jpeg, netpbm, plain, png, tiff
from mtsnet_arch.data.picture import Header, Metadata, Picture, Pixels
from mtsnet_arch.errors import InputError

# By a file's first bytes, since suffixes lie.
READERS: dict[Callable[[bytes], object], Callable[[BinaryIO], Header]] = {
    imagecodecs.png_check: png.read_header,
    imagecodecs.jpeg8_check: jpeg.read_header,
    imagecodecs.tiff_check: tiff.read_header,
    imagecodecs.webp_check: plain.read_webp_header,
    imagecodecs.gif_check: plain.read_gif_header,
    imagecodecs.bmp_check: plain.read_bmp_header,
    imagecodecs.avif_check: heif.read_header,
    pillow_heif.is_supported: heif.read_header,
    netpbm.check: netpbm.read_header,
}


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


SUFFIXES = _suffixes("png apng jpg jpeg jpe jfif mpo tif tiff webp avif heic heif hif bmp dib gif ppm pgm pbm pnm")
RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
)
# Pictures that are named when met, and never taken for junk
UNREAD_SUFFIXES = RAW_SUFFIXES | _suffixes(
    "avifs bpg dcm dds dpx exr fits hdr heics ico j2k jp2 jpf jpx jxl jxr pam pcx pfm psb psd qoi sgi svg tga xcf"
)
MAX_PIXELS = 300_000_000
SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations


@contextmanager
def _opened(path: Path) -> Iterator[Header]:
    try:
        if path.suffix.lower() in RAW_SUFFIXES:  # many are TIFF files that begin with a preview
            raise InputError("it is a camera's raw file; develop it to TIFF or JPEG first")
        with path.open("rb") as file:
            start = file.read(256)
            file.seek(0)
            reader = next((read for check, read in READERS.items() if start and check(start)), None)
            if reader is None:
                formats = "PNG, JPEG, TIFF, WebP, AVIF, HEIC, BMP, GIF or Netpbm"
                raise InputError(f"it is not {formats}" if start else "it is empty")
            header = reader(file)
            if header.width * header.height > MAX_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            if not header.width * header.height:
                raise InputError("it has no pixels")
            if header.has_several_frames:
                raise InputError("it has several frames or pages; save each as a file of its own")
            yield header
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except Exception as error:  # on a damaged file, parsers raise errors of every kind
        detail = str(error).strip() or type(error).__name__
        cause = getattr(error, "strerror", None) or f"it is damaged, or of a kind that is not supported ({detail})"
        raise InputError(f"cannot read {path}: {cause}") from error


def read_size(path: Path) -> tuple[int, int]:
    """Upright height and width, from the header alone."""
    with _opened(path) as header:
        return (header.width, header.height) if header.orientation in SIDEWAYS else (header.height, header.width)


def read_picture(path: Path) -> Picture:
    """Upright, with all of its metadata."""
    with _opened(path) as header:
        pixels, alpha, icc_profile, metadata = header.decode()
        if pixels.shape[:2] != (header.height, header.width):
            raise InputError("it is damaged: its size is not the one that its header states")
    alpha = None if alpha is None else _upright(alpha, header.orientation)
    metadata = _transposed(metadata) if header.orientation in SIDEWAYS else metadata
    return Picture(_upright(pixels, header.orientation), alpha, icc_profile, metadata)


def _upright(values: Pixels, orientation: int) -> Pixels:
    values = values.swapaxes(0, 1) if orientation in SIDEWAYS else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _transposed(metadata: Metadata) -> Metadata:
    """A scanner's resolution may differ across and down."""
    tags = exif.parse(metadata.exif)
    across, down = tags.get(Base.XResolution), tags.get(Base.YResolution)
    if across and down and across != down:
        metadata = metadata._replace(exif=exif.serialise(tags | {Base.XResolution: down, Base.YResolution: across}))
    return metadata._replace(dpi=metadata.dpi and (metadata.dpi[1], metadata.dpi[0]))
