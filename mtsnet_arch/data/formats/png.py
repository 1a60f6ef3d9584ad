"""PNG."""

import io
import struct
import zlib
from typing import Any, BinaryIO

import imagecodecs
from PIL.PngImagePlugin import PngImageFile

from mtsnet_arch.data import exif
from mtsnet_arch.data.colour import profile_from_codes, profile_from_tags
from mtsnet_arch.data.picture import Header, Metadata, Picture
from mtsnet_arch.errors import InputError

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END_OF_IHDR = 33
DESCRIBING = {b"IHDR", b"acTL", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt"}
XMP_KEYWORD = "XML:com.adobe.xmp"
RAW_PROFILE = "Raw profile type "  # ImageMagick's way of holding a block as text
INCHES_PER_METRE = 1 / 0.0254


def read_header(file: BinaryIO) -> Header:
    # EXIF may follow the pixels. Walking past them to look would read a whole data set just to learn its sizes.
    file.seek(max(0, file.seek(0, io.SEEK_END) - 2**17))
    tail = file.read()
    image = _describe(_read_chunks(file, past_pixels=b"eXIf" in tail or RAW_PROFILE.encode() in tail))
    orientation = exif.orientation(_metadata(image.info))

    def decode() -> Picture:
        chunks = _read_chunks(file, past_pixels=True)
        # Given the others, libpng would print a warning for every profile that it dislikes.
        needed = [chunk for chunk in chunks if chunk[4:8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT")]
        samples = imagecodecs.png_decode(b"".join([SIGNATURE, *needed, _chunk(b"IEND", b"")]))
        info, is_grey = _describe(chunks).info, samples.ndim == 2 or samples.shape[2] == 2
        return Picture.from_samples(samples, _profile(info, is_grey), _metadata(info))

    return Header(image.width, image.height, orientation, image.is_animated, decode)


def _read_chunks(file: BinaryIO, past_pixels: bool) -> list[bytes]:
    chunks, size = [], file.seek(0, io.SEEK_END)
    file.seek(len(SIGNATURE))
    while len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        if kind == b"IEND" or not kind.isalpha() or (kind == b"IDAT" and not past_pixels):
            break
        if file.tell() + length + 4 > size:
            raise InputError("it is cut short")
        chunks.append(start + file.read(length + 4))
    return chunks


def _describe(chunks: list[bytes]) -> Any:
    """Pillow's reading of the chunks around the pixels. Given the file itself, it would decode to reach late ones."""
    describing = [chunk for chunk in chunks if chunk[4:8] in DESCRIBING]
    image = PngImageFile(io.BytesIO(b"".join([SIGNATURE, *describing, _chunk(b"IDAT", b"")])))
    image.info["cicp"] = next((chunk[8:10] for chunk in chunks if chunk[4:8] == b"cICP"), None)
    return image


def _profile(info: dict[str, Any], is_grey: bool) -> bytes | None:
    if info.get("icc_profile"):
        return info["icc_profile"]
    if info["cicp"]:
        return profile_from_codes(info["cicp"][0], info["cicp"][1], is_grey)
    if "srgb" in info:
        return None
    gamma, points = info.get("gamma"), info.get("chromaticity")
    curve = 1 / gamma if isinstance(gamma, float) and gamma else None
    return profile_from_tags(points if isinstance(points, tuple) and all(points[1::2]) else None, curve, is_grey)


def _metadata(info: dict[str, Any]) -> Metadata:
    texts = {keyword: str(text) for keyword, text in info.items() if isinstance(text, str) and keyword != XMP_KEYWORD}

    def raw_profile(name: str) -> bytes:
        try:
            return bytes.fromhex("".join(texts.pop(RAW_PROFILE + name, "").split("\n")[3:]))
        except ValueError:
            return b""

    blocks = [info.get("exif"), raw_profile("exif"), raw_profile("APP1")]
    block = next((block for block in blocks if block and isinstance(block, bytes)), b"").removeprefix(exif.PREFIX)
    xmp = raw_profile("xmp") or info.get(XMP_KEYWORD, "").encode()
    dpi = info["dpi"] if isinstance(info.get("dpi"), tuple) else None
    return Metadata(block, xmp, raw_profile("iptc"), texts, dpi)


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def encode(picture: Picture, quality: int | None) -> bytes:
    metadata, chunks = picture.metadata, []
    if picture.icc_profile:
        chunks.append(_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(picture.icc_profile)))
    if metadata.dpi:
        per_metre = (round(value * INCHES_PER_METRE) for value in metadata.dpi)
        chunks.append(_chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    if metadata.exif:
        chunks.append(_chunk(b"eXIf", metadata.exif))
    texts = {keyword: text.encode() for keyword, text in metadata.texts.items()}
    if metadata.xmp:
        texts[XMP_KEYWORD] = metadata.xmp
    if metadata.iptc:
        texts[RAW_PROFILE + "iptc"] = f"\niptc\n{len(metadata.iptc):8}\n{metadata.iptc.hex()}\n".encode()
    chunks += [_chunk(b"iTXt", keyword.encode("latin-1") + bytes(5) + text) for keyword, text in texts.items()]
    content = memoryview(imagecodecs.png_encode(picture.samples(), 1, filter=imagecodecs.PNG.FILTER.PAETH))
    return b"".join([content[:END_OF_IHDR], *chunks, content[END_OF_IHDR:]])
