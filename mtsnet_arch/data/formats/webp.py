"""WebP."""

import io
import struct
from typing import BinaryIO

import imagecodecs

from mtsnet_arch.data import exif
from mtsnet_arch.data.formats.by_pillow import save_with_pillow
from mtsnet_arch.data.picture import Header, Metadata, Picture
from mtsnet_arch.errors import InputError


def read_header(file: BinaryIO) -> Header:
    """Pillow would hold the size to its own limit."""
    chunks: dict[bytes, bytes] = {}
    frames, position = 0, 12
    file.seek(4)
    end = 8 + int.from_bytes(file.read(4), "little")
    if end > file.seek(0, io.SEEK_END):
        raise InputError("it is cut short")
    while position + 8 <= end:
        file.seek(position)
        kind, length = struct.unpack("<4sI", file.read(8))
        if not kind.strip().isalnum():
            raise InputError("it is damaged")
        chunks[kind] = file.read(length if kind in (b"ICCP", b"EXIF", b"XMP ") else 10)
        frames += kind == b"ANMF"
        position += 8 + length + length % 2
    if b"VP8X" in chunks:
        width, height = (1 + int.from_bytes(chunks[b"VP8X"][start : start + 3], "little") for start in (4, 7))
    elif b"VP8L" in chunks:
        width, height = (1 + (int.from_bytes(chunks[b"VP8L"][1:5], "little") >> shift) % 2**14 for shift in (0, 14))
    else:
        width, height = (side % 2**14 for side in struct.unpack("<6xHH", chunks[b"VP8 "]))
    metadata = Metadata(chunks.get(b"EXIF", b"").removeprefix(exif.PREFIX), chunks.get(b"XMP ", b""))

    def decode() -> Picture:
        file.seek(0)
        return Picture.from_samples(imagecodecs.webp_decode(file.read(), index=0), chunks.get(b"ICCP"), metadata)

    return Header(width, height, exif.orientation(metadata), frames > 1, decode)


def encode(picture: Picture, quality: int | None) -> bytes:
    return save_with_pillow(picture, "WEBP", lossless=quality is None, quality=quality or 80, exact=True)
