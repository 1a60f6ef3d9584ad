"""HEIC and AVIF, which share a container. libheif reads that, and decodes HEIC, which imagecodecs lacks."""

import io
from typing import BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
from PIL.AvifImagePlugin import AvifImageFile
from PIL.ExifTags import Base

from mtsnet_arch.data import exif
from mtsnet_arch.data.colour import profile_from_codes, to_full_range, unpremultiply
from mtsnet_arch.data.formats.by_pillow import metadata_from, save_with_pillow
from mtsnet_arch.data.picture import Header, Metadata, Picture, Pixels
from mtsnet_arch.errors import InputError


def read_header(file: BinaryIO) -> Header:
    content = file.read()
    if pillow_heif.get_file_mimetype(content).endswith("sequence"):
        raise InputError("it has several frames; save each as a file of its own")
    container = pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    info, has_several_frames = container.info, len(container) > 1
    width, height = container.size
    metadata = metadata_from(info)

    def picture(samples: Pixels) -> Picture:
        samples = np.atleast_3d(to_full_range(samples, 2 ** info["bit_depth"] - 1))
        profile, codes = info.get("icc_profile"), info.get("nclx_profile")
        if codes and not profile:
            is_grey = samples.shape[2] < 3
            profile = profile_from_codes(codes["color_primaries"], codes["transfer_characteristics"], is_grey)
        return Picture.from_samples(samples, profile, metadata)

    # In both formats the container says how to turn the picture, and EXIF's orientation is only a note.
    if not imagecodecs.avif_check(content):

        def decode_heic() -> Picture:
            decoded = picture(np.array(container))  # libheif turns it
            if not container.premultiplied_alpha:
                return decoded
            return Picture.from_samples(unpremultiply(decoded.samples()), decoded.icc_profile, decoded.metadata)

        return Header(width, height, 1, has_several_frames, decode_heic)

    image = AvifImageFile(io.BytesIO(content))  # which states the container's turn as EXIF
    if sorted(image.size) != sorted((width, height)):
        raise InputError("it is an AVIF with a crop that viewers apply, which is not supported; save it again")
    orientation = exif.orientation(Metadata(image.info.get("exif", b"")))
    return Header(*image.size, orientation, has_several_frames, lambda: picture(imagecodecs.avif_decode(content)))


def encode_avif(picture: Picture, quality: int | None) -> bytes:
    subsampling = "4:0:0" if picture.pixels.shape[2] == 1 else "4:4:4"
    # Given an orientation, Pillow would write the block anew, and give up at a faulty tag.
    tags = {tag: value for tag, value in exif.parse(picture.metadata.exif).items() if tag != Base.Orientation}
    picture = picture._replace(metadata=picture.metadata._replace(exif=exif.serialise(tags)))
    return save_with_pillow(picture, "AVIF", quality=quality or 90, subsampling=subsampling)
