"""Metadata from Pillow's reading of a header, and to its encoders."""

import io
from typing import Any

from PIL import Image

from mtsnet_arch.data import exif
from mtsnet_arch.data.picture import Metadata, Picture


def metadata_from(info: dict[Any, Any]) -> Metadata:
    return Metadata(bytes(info.get("exif") or b"").removeprefix(exif.PREFIX), info.get("xmp") or b"")


def save_with_pillow(picture: Picture, name: str, **settings: Any) -> bytes:
    file, metadata = io.BytesIO(), picture.metadata
    blocks = {"exif": metadata.exif and exif.PREFIX + metadata.exif, "xmp": metadata.xmp}
    Image.fromarray(picture.samples()).save(file, name, icc_profile=picture.icc_profile or b"", **blocks, **settings)
    return file.getvalue()
