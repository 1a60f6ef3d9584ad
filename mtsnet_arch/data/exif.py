"""EXIF as nested dictionaries. A faulty tag is left out, and never costs the picture."""

import re
import struct
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffTags import BYTE, LONG, RATIONAL, SHORT, SIGNED_RATIONAL, UNDEFINED

from mtsnet_arch.data.picture import Metadata

type Tags = dict[int, Any]  # a directory, such as IFD.Exif, is a dictionary within it

PREFIX = b"Exif\0\0"
FAULTS = (SyntaxError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError, struct.error)
XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))([1-8])""")


def tags_named(names: str) -> set[int]:
    return {Base[name] for name in names.split()}


SIGNED = tags_named("ShutterSpeedValue BrightnessValue ExposureBiasValue")
OPAQUE = tags_named("ExifVersion FlashPixVersion ComponentsConfiguration MakerNote UserComment FileSource SceneType")


def resolution_tags(dpi: tuple[float, float]) -> Tags:
    return {Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2}


def parse(content: bytes) -> Tags:
    with suppress(*FAULTS):
        return tags_of(_load(content))
    return {}


def _load(content: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(content)
    return exif


def tags_of(exif: Image.Exif, wanted: Container[int] = range(2**16)) -> Tags:
    def unfold(directory: Mapping[int, Any], inner: tuple[IFD, ...]) -> Tags:
        tags: Tags = {}
        for tag in [tag for tag in directory if directory is not exif or tag in wanted]:
            with suppress(*FAULTS):
                value = directory[tag]
                if tag in inner:
                    value = unfold(exif.get_ifd(tag), (IFD.Interop,) if tag == IFD.Exif else ())
                # Pillow reads UTF-8 as Latin-1, and would write question marks for it.
                tags[tag] = value.encode("latin-1") if isinstance(value, str) and not value.isascii() else value
        return tags

    return unfold(exif, (IFD.Exif, IFD.GPSInfo))


def serialise(tags: Tags) -> bytes:
    """A little-endian TIFF header and directory."""
    tags = _writable(tags, ())
    content = bytearray(_to_bytes(tags) if tags else b"")
    # Pillow guesses a tag's type from its value, and libtiff drops a tag of the wrong one.
    for tag, entry in _entries(content):
        if (tag in SIGNED and content[entry + 2] == RATIONAL) or (tag in OPAQUE and content[entry + 2] == BYTE):
            content[entry + 2] = SIGNED_RATIONAL if tag in SIGNED else UNDEFINED
    return bytes(content)


def _to_bytes(tags: Tags) -> bytes:
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    return exif.tobytes().removeprefix(PREFIX)


def _writable(tags: Tags, directories: tuple[int, ...]) -> Tags:
    """Cameras write tags of the wrong type, at which Pillow would give up on all."""
    kept = {}
    for tag, value in tags.items():
        if isinstance(value, dict):
            if inner := _writable(value, (*directories, tag)):
                kept[tag] = inner
            continue
        alone = {tag: value}
        for directory in reversed(directories):
            alone = {directory: alone}
        with suppress(*FAULTS):
            _to_bytes(alone)
            kept[tag] = value
    return kept


def orientation(metadata: Metadata) -> int:
    with suppress(*FAULTS):
        if (number := _load(metadata.exif).get(Base.Orientation, 0)) in range(1, 9):
            return int(number)
    match = XMP_ORIENTATION.search(metadata.xmp)
    return int(match[2]) if match else 1


def fit_to_pixels(metadata: Metadata, height: int, width: int) -> Metadata:
    """State that the picture is upright, and its size. Nothing moves, as maker notes rely on their position."""
    numbers: dict[int, int] = {Base.Orientation: 1, Base.ImageWidth: width, Base.ImageLength: height}
    numbers |= {Base.ExifImageWidth: width, Base.ExifImageHeight: height}
    content = bytearray(metadata.exif)
    for tag, entry in _entries(content):
        if tag in numbers:
            kind, layout = (SHORT, "HIH2x") if numbers[tag] < 2**16 else (LONG, "HII")
            struct.pack_into(_order(content) + layout, content, entry + 2, kind, 1, numbers[tag])
    return metadata._replace(exif=bytes(content), xmp=XMP_ORIENTATION.sub(rb"\g<1>1", metadata.xmp))


def _order(content: bytearray) -> str:
    return "<" if content.startswith(b"II") else ">"


def _entries(content: bytearray, pointer: int = 4) -> Iterator[tuple[int, int]]:
    """Each tag of the first directory and the Exif directory, with where its twelve bytes start."""
    with suppress(struct.error):
        (start,) = struct.unpack_from(_order(content) + "I", content, pointer)
        (count,) = struct.unpack_from(_order(content) + "H", content, start)
        tags = {}
        for entry in range(start + 2, min(start + 2 + 12 * count, len(content) - 11), 12):
            tags[struct.unpack_from(_order(content) + "H", content, entry)[0]] = entry
        yield from tags.items()
        if IFD.Exif in tags and pointer == 4:
            yield from _entries(content, tags[IFD.Exif] + 8)
