"""Writing through Pillow, whose encoders take metadata."""

import io
from typing import Any

from PIL import Image

from mtsnet_arch.data import exif
from mtsnet_arch.data.picture import Picture


def save_with_pillow(picture: Picture, name: str, **settings: Any) -> bytes:
    file, metadata = io.BytesIO(), picture.metadata
    blocks = {"exif": metadata.exif and exif.PREFIX + metadata.exif, "xmp": metadata.xmp}
    Image.fromarray(picture.samples()).save(file, name, icc_profile=picture.icc_profile or b"", **blocks, **settings)
    return file.getvalue()
