"""GIF and BMP."""

import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile

from mtsnet_arch.data.formats.by_pillow import save_with_pillow
from mtsnet_arch.data.picture import Header, Metadata, Picture, Pixels

BMP_INFO_START, BMP_V5_SIZE = 14, 124


def _header(file: BinaryIO, image: Any, decoder: Callable[[bytes], Pixels]) -> Header:
    def decode() -> Picture:
        file.seek(0)
        samples = np.atleast_3d(decoder(file.read()))
        if image.mode in ("1", "L") and samples.shape[2] > 2:  # a palette of greys
            samples = np.delete(samples, [1, 2], 2)
        return Picture.from_samples(samples, image.info.get("icc_profile"), Metadata(dpi=image.info.get("dpi")))

    return Header(image.width, image.height, 1, getattr(image, "is_animated", False), decode)


def read_gif_header(file: BinaryIO) -> Header:
    return _header(file, GifImageFile(file), lambda content: imagecodecs.gif_decode(content, index=0))


def read_bmp_header(file: BinaryIO) -> Header:
    image = BmpImageFile(file)
    file.seek(BMP_INFO_START)
    size, space, start, length = struct.unpack("<I52x4s52xII4x", file.read(BMP_V5_SIZE).ljust(BMP_V5_SIZE))
    if size == BMP_V5_SIZE and space == b"DEBM":  # an embedded profile, which Pillow passes over
        file.seek(BMP_INFO_START + start)
        image.info["icc_profile"] = file.read(length)
    return _header(file, image, imagecodecs.bmp_decode)


def encode_bmp(picture: Picture, quality: int | None) -> bytes:
    return save_with_pillow(picture, "BMP", dpi=picture.metadata.dpi or (96, 96))
