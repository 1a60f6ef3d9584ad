"""PPM, PGM and PBM. imagecodecs lacks them, Pillow drops deep colour to 8 bits, and OpenCV ignores the maximum."""

import io
from typing import BinaryIO

import numpy as np
from netpbmfile import NetpbmFile

from mtsnet_arch.data.colour import to_full_range
from mtsnet_arch.data.picture import Header, Picture


def check(start: bytes) -> bool:
    return start[:2] in (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")


def read_header(file: BinaryIO) -> Header:
    image = NetpbmFile(file)

    def decode() -> Picture:
        pixels = to_full_range(np.atleast_3d(image.asarray()), image.maxval)
        return Picture(~pixels if image.magicnumber in ("P1", "P4") else pixels)  # a bitmap's 1 is black

    return Header(image.width, image.height, 1, image.frames > 1, decode)


def encode(picture: Picture, quality: int | None) -> bytes:
    file = io.BytesIO()
    NetpbmFile.fromdata(picture.samples(), maxval=np.iinfo(picture.pixels.dtype).max).write(file)
    return file.getvalue()
