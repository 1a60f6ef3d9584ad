"""PPM, PGM and PBM. imagecodecs lacks them, Pillow drops deep colour to 8 bits, and OpenCV ignores the maximum."""

import re
from typing import BinaryIO

import numpy as np

from mtsnet_arch.data.colour import to_full_range
from mtsnet_arch.data.picture import Header, Picture
from mtsnet_arch.errors import InputError

NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d++)"
HEADER = re.compile(rb"P(?:([14])|([2356]))" + NUMBER * 2 + rb"(?(2)" + NUMBER + rb")(?:#[^\r\n]*)?\s")


def read_header(file: BinaryIO) -> Header:
    match = HEADER.match(file.read(2**16))
    if not match or not 0 < int(match[5] or 1) < 2**16:
        raise InputError("its header is damaged")
    kind, width, height, maximum = map(int, (match[1] or match[2], match[3], match[4], match[5] or 1))
    channels = 3 if kind in (3, 6) else 1
    count = height * width * channels

    def decode() -> Picture:
        file.seek(match.end())
        content = file.read() if kind > 3 else re.sub(rb"#[^\r\n]*", b"", file.read())
        if kind == 1:
            values = np.frombuffer(b"".join(content.split()), np.uint8) - ord("0")
        elif kind == 4:
            values = np.unpackbits(np.frombuffer(content, np.uint8))
            values = (
                values[: len(values) - len(values) % (row := width + -width % 8)].reshape(-1, row)[:, :width].ravel()
            )
        elif kind <= 3:
            values = np.fromstring(content, np.uint16, sep=" ")
        else:
            dtype = np.dtype(">u2" if maximum > 255 else "u1")
            values = np.frombuffer(bytearray(content), dtype, len(content) // dtype.itemsize)
            if HEADER.match(content[count * dtype.itemsize :].lstrip()):
                raise InputError("it has several frames; save each as a file of its own")
        if len(values) < count:
            raise InputError("it is cut short")
        pixels = to_full_range(values[:count].reshape(height, width, channels), maximum)
        return Picture(~pixels if kind in (1, 4) else pixels)  # a bitmap's 1 is black

    return Header(width, height, 1, False, decode)


def encode(picture: Picture, quality: int | None) -> bytes:
    height, width, channels = picture.pixels.shape
    header = f"P{5 if channels == 1 else 6} {width} {height} {np.iinfo(picture.pixels.dtype).max}\n"
    return header.encode() + picture.pixels.astype(picture.pixels.dtype.newbyteorder(">")).tobytes()
