"""JPEG. A camera's MPO file is one, with previews after its end."""

import io
import math
import mmap
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
from PIL import Image
from PIL.ExifTags import IFD, Interop
from PIL.JpegImagePlugin import JpegImageFile

from mtsnet_arch.data import exif
from mtsnet_arch.data.colour import cmyk_to_srgb, to_full_range
from mtsnet_arch.data.formats.by_pillow import metadata_from, save_with_pillow
from mtsnet_arch.data.picture import Header, Metadata, Picture
from mtsnet_arch.errors import InputError

END = b"\xff\xd9"
IPTC_RESOURCE = 0x0404


class _Segments(JpegImageFile):
    """Pillow looks into EXIF for a resolution as it opens a file, and some faulty tags make it give up."""

    def getexif(self) -> Image.Exif:
        return Image.Exif()


def read_header(file: BinaryIO) -> Header:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:  # so that only the header is read
        frame = imagecodecs.jpeg_info(mapped)
    bits, height, width, channels = (
        frame[key] for key in ("bitspersample", "image_height", "image_width", "num_components")
    )
    described = file
    if bits != 8 or height * width > (Image.MAX_IMAGE_PIXELS or math.inf):
        # Pillow refuses these, and phones exceed its limit. It is asked only for metadata, so show it one pixel.
        stated, shown = struct.pack(">BHHB", bits, height, width, channels), struct.pack(">BHHB", 8, 1, 1, channels)
        described = io.BytesIO(file.read().replace(stated, shown))
    info = _Segments(described).info
    scan_start, metadata = described.tell(), _metadata(info)

    def decode() -> Picture:
        file.seek(0)
        content, profile = file.read(), info.get("icc_profile")
        if content.rfind(END, scan_start) < 0:  # libjpeg would paint the rest grey
            raise InputError("it is cut short")
        samples = to_full_range(imagecodecs.jpeg8_decode(content), 2**bits - 1)
        if channels == 4:  # stored inverted, after Photoshop
            return Picture(cmyk_to_srgb(~samples, profile), metadata=metadata)
        if channels == 3 and not profile and _says_adobe_rgb(metadata):
            profile = imagecodecs.cms_profile("adobergb")
        return Picture.from_samples(samples, profile, metadata)

    return Header(width, height, exif.orientation(metadata), False, decode)


def _metadata(info: dict[Any, Any]) -> Metadata:
    return metadata_from(info)._replace(
        iptc=info.get("photoshop", {}).get(IPTC_RESOURCE, b""),
        texts={"Comment": info["comment"].decode(errors="replace")} if "comment" in info else {},
        dpi=info["dpi"] if info.get("jfif_unit") in (1, 2) else None,  # otherwise Pillow may have made up 72
    )


def _says_adobe_rgb(metadata: Metadata) -> bool:
    """A camera set to Adobe RGB embeds no profile."""
    with suppress(*exif.FAULTS):
        if b"R03\0" in metadata.exif:
            return exif.parse(metadata.exif)[IFD.Exif][IFD.Interop][Interop.InteropIndex] == "R03"
    return False


def encode(picture: Picture, quality: int | None) -> bytes:
    metadata = picture.metadata
    settings: dict[str, Any] = {"quality": quality or 95, "subsampling": 0, "dpi": metadata.dpi or (0, 0)}
    content = save_with_pillow(picture, "JPEG", comment=metadata.texts.get("Comment"), **settings)
    if not metadata.iptc:
        return content
    resource = struct.pack(">4sH2xI", b"8BIM", IPTC_RESOURCE, len(metadata.iptc)) + metadata.iptc
    segment = b"Photoshop 3.0\0" + resource + bytes(len(resource) % 2)  # which Pillow has no option for
    after_jfif = 4 + int.from_bytes(content[4:6])
    return content[:after_jfif] + b"\xff\xed" + (len(segment) + 2).to_bytes(2) + segment + content[after_jfif:]
