"""JPEG. A camera's MPO file is one, with previews after its end."""

import re
import struct
from contextlib import suppress
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.ExifTags import IFD, Interop

from mtsnet_arch.data import exif
from mtsnet_arch.data.colour import cmyk_to_srgb, to_full_range
from mtsnet_arch.data.picture import Header, Metadata, Picture, Pixels
from mtsnet_arch.errors import InputError

type Segments = dict[int, list[bytes]]  # by marker

HUFFMAN_TABLES, SCAN, RESTART_INTERVAL, COMMENT = 0xC4, 0xDA, 0xDD, 0xFE
APP0, APP1, APP2, APP13 = 0xE0, 0xE1, 0xE2, 0xED
FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA)  # the first two are sequential, with Huffman codes
END = b"\xff\xd9"
JFIF, PROFILE, XMP = b"JFIF\0", b"ICC_PROFILE\0", b"http://ns.adobe.com/xap/1.0/\0"
PROFILE_PART = 65519  # what one segment holds
PHOTOSHOP, IPTC_RESOURCE = b"Photoshop 3.0\0", b"8BIM\4\4"


def read_header(file: BinaryIO) -> Header:
    segments = _read_segments(file)
    scan_start, metadata = file.tell(), _metadata(segments)
    frame = next((marker for marker in FRAMES if marker in segments), None)
    if frame is None:
        raise InputError("its header is damaged")
    bits, height, width, channels = struct.unpack_from(">BHHB", segments[frame][0])

    def decode() -> Picture:
        file.seek(0)
        samples = to_full_range(_decode_whole(file.read(), scan_start, segments), 2**bits - 1)
        profile = b"".join(part[2:] for part in sorted(_blocks(segments, APP2, PROFILE)))
        if channels == 4:  # stored inverted, after Photoshop
            return Picture(cmyk_to_srgb(~samples, profile), metadata=metadata)
        if channels == 3 and not profile and _says_adobe_rgb(metadata):
            profile = imagecodecs.cms_profile("adobergb")
        return Picture.from_samples(samples, profile, metadata)

    return Header(width, height, exif.orientation(metadata), False, decode)


def _read_segments(file: BinaryIO) -> Segments:
    """Those before the first scan. Pillow would hold the size to its own limit, which phone cameras exceed."""
    segments: Segments = {}
    previous = b""
    while SCAN not in segments:
        byte = file.read(1)
        if not byte:
            raise InputError("it is cut short")
        if previous == b"\xff" and byte not in b"\0\xd8\xff":
            segments.setdefault(byte[0], []).append(file.read(max(0, int.from_bytes(file.read(2)) - 2)))
        previous = byte
    return segments


def _blocks(segments: Segments, marker: int, prefix: bytes) -> list[bytes]:
    return [data.removeprefix(prefix) for data in segments.get(marker, []) if data.startswith(prefix)]


def _metadata(segments: Segments) -> Metadata:
    dpi, iptc = None, b""
    for jfif in _blocks(segments, APP0, JFIF):
        unit, across, down = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
        if (per_inch := {1: 1, 2: 2.54}.get(unit)) and across and down:
            dpi = across * per_inch, down * per_inch
    if resource := b"".join(_blocks(segments, APP13, PHOTOSHOP)).partition(IPTC_RESOURCE)[2]:
        start = resource[0] // 2 * 2 + 6  # past its name and length
        iptc = resource[start : start + int.from_bytes(resource[start - 4 : start])]
    return Metadata(
        b"".join(_blocks(segments, APP1, exif.PREFIX)).removeprefix(exif.PREFIX),
        b"".join(_blocks(segments, APP1, XMP)[:1]),
        iptc,
        {"Comment": segments[COMMENT][0].decode(errors="replace")} if COMMENT in segments else {},
        dpi,
    )


def _says_adobe_rgb(metadata: Metadata) -> bool:
    """A camera set to Adobe RGB embeds no profile."""
    with suppress(*exif.FAULTS):
        if b"R03\0" in metadata.exif:
            return exif.parse(metadata.exif)[IFD.Exif][IFD.Interop][Interop.InteropIndex] == "R03"
    return False


def _decode_whole(content: bytes, scan_start: int, segments: Segments) -> Pixels:
    """libjpeg paints over damage, with a warning that imagecodecs drops. JPEG has no checksum, so look for signs."""
    end = content.find(END, scan_start)
    if end < 0:
        raise InputError("it is cut short")
    if segments.keys() & FRAMES[:2]:
        _check_scan(content, scan_start, end, segments)
    samples = imagecodecs.jpeg8_decode(content)
    # Blocks for which the data ran out are mid-grey. If that is why, more data will change them.
    if np.isin(samples[-1, -1], (127, 128)).all():
        lengthened = imagecodecs.jpeg8_decode(content[:end] + b"\x5a" * 256 + END)
        if not np.array_equal(samples, lengthened):
            raise InputError("it is damaged: its data ends before the picture does")
    return samples


def _check_scan(content: bytes, start: int, end: int, segments: Segments) -> None:
    # Zero bits spell the first Huffman code. A long run makes sense only if that is "end of block", in a flat area.
    zeros = content.find(bytes(512), start, end)
    if zeros >= 0 and _first_ac_symbol(segments) and any(content[zeros:end]):  # at the very end, they are padding
        raise InputError("it is damaged: part of its data is zeroed")
    if RESTART_INTERVAL in segments:  # restart markers count from 0 to 7, anew in each scan
        expected = 0xD0
        for marker in b"".join(re.compile(rb"\xff([\xd0-\xd7\xda])").findall(content, start, end)):
            if marker not in (expected, SCAN):
                raise InputError("it is damaged: part of its data is missing")
            expected = 0xD0 if marker in (0xD7, SCAN) else marker + 1


def _first_ac_symbol(segments: Segments) -> int | None:
    """In the first channel's Huffman table. The end of a block is 0."""
    tables = b"".join(segments.get(HUFFMAN_TABLES, []))
    while len(tables) > 17 and tables[0] != 0x10:
        tables = tables[17 + sum(tables[1:17]) :]
    return tables[17] if len(tables) > 17 else None


def encode(picture: Picture, quality: int | None) -> bytes:
    metadata, profile = picture.metadata, picture.icc_profile or b""
    density = (1, *map(round, metadata.dpi)) if metadata.dpi else (0, 1, 1)
    parts = [profile[start : start + PROFILE_PART] for start in range(0, len(profile), PROFILE_PART)]
    iptc = metadata.iptc and len(metadata.iptc).to_bytes(4) + metadata.iptc + bytes(len(metadata.iptc) % 2)
    blocks = [
        (APP0, JFIF, struct.pack(">3B2H2x", 1, 1, *density)),
        (APP1, exif.PREFIX, metadata.exif),
        (APP1, XMP, metadata.xmp),
        *((APP2, PROFILE + bytes([number, len(parts)]), part) for number, part in enumerate(parts, 1)),
        (APP13, PHOTOSHOP + IPTC_RESOURCE + bytes(2), iptc),
        (COMMENT, b"", metadata.texts.get("Comment", "").encode()),
    ]
    if any(len(prefix + data) + 2 >= 2**16 for _, prefix, data in blocks):
        raise InputError("jpg cannot hold a block of metadata of over 64 KB; write png or tiff, or keep less metadata")
    segments = [
        struct.pack(">BBH", 0xFF, marker, len(prefix + data) + 2) + prefix + data
        for marker, prefix, data in blocks
        if data
    ]
    content = memoryview(imagecodecs.jpeg8_encode(picture.samples(), quality or 95, subsampling="444", optimize=False))
    return b"".join([content[:2], *segments, content[4 + int.from_bytes(content[4:6]) :]])  # in place of its own JFIF
