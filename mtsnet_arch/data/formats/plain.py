"""WebP, GIF and BMP, which need nothing but Pillow's header and imagecodecs' pixels."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.WebPImagePlugin import WebPImageFile

from mtsnet_arch.data import exif
from mtsnet_arch.data.formats.by_pillow import metadata_from, save_with_pillow
from mtsnet_arch.data.picture import Header, Picture, Pixels

BMP_INFO_START, BMP_V5_SIZE = 14, 124


def _header(file: BinaryIO, image: Any, decoder: Callable[[bytes], Pixels]) -> Header:
    metadata = metadata_from(image.info)._replace(dpi=image.info.get("dpi"))

    def decode() -> Picture:
        file.seek(0)
        samples = np.atleast_3d(decoder(file.read()))
        if image.mode in ("1", "L") and samples.shape[2] > 2:  # a palette of greys
            samples = np.delete(samples, [1, 2], 2)
        return Picture.from_samples(samples, image.info.get("icc_profile"), metadata)

    return Header(image.width, image.height, exif.orientation(metadata), getattr(image, "is_animated", False), decode)


def read_webp_header(file: BinaryIO) -> Header:
    return _header(file, WebPImageFile(file), partial(imagecodecs.webp_decode, index=0))


def read_gif_header(file: BinaryIO) -> Header:
    return _header(file, GifImageFile(file), partial(imagecodecs.gif_decode, index=0))


def read_bmp_header(file: BinaryIO) -> Header:
    image = BmpImageFile(file)
    file.seek(BMP_INFO_START)
    size, space, start, length = struct.unpack("<I52x4s52xII4x", file.read(BMP_V5_SIZE).ljust(BMP_V5_SIZE))
    if size == BMP_V5_SIZE and space == b"DEBM":  # an embedded profile, which both libraries pass over
        file.seek(BMP_INFO_START + start)
        image.info["icc_profile"] = file.read(length)
    return _header(file, image, imagecodecs.bmp_decode)


def encode_webp(picture: Picture, quality: int | None) -> bytes:
    return save_with_pillow(picture, "WEBP", lossless=quality is None, quality=quality or 80, exact=True)


def encode_bmp(picture: Picture, quality: int | None) -> bytes:
    return save_with_pillow(picture, "BMP", dpi=picture.metadata.dpi or (96, 96))
