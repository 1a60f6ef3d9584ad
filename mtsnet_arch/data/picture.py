"""A picture in memory, and what is known of one before it is decoded."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[Any]  # [H, W, C] of uint8 or uint16, in RGB order


class Metadata(NamedTuple):
    exif: bytes = b""  # laid out as a TIFF file
    xmp: bytes = b""
    iptc: bytes = b""
    texts: Mapping[str, str] = {}  # PNG's keywords; a JPEG's comment is "Comment"
    dpi: tuple[float, float] | None = None  # across and down, where the format has a place for it outside EXIF


class Picture(NamedTuple):
    pixels: Pixels  # with one channel or three, using the whole range of its type
    alpha: Pixels | None = None  # [H, W, 1], not premultiplied
    icc_profile: bytes | None = None
    metadata: Metadata = Metadata()

    @classmethod
    def from_samples(cls, samples: Pixels, icc_profile: bytes | None, metadata: Metadata) -> "Picture":
        """`samples` are grey or RGB, and then alpha if there is any."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] in (2, 4):
            return cls(samples[..., :-1], samples[..., -1:], icc_profile or None, metadata)
        return cls(samples, None, icc_profile or None, metadata)

    def samples(self) -> Pixels:
        """As encoders take them: with alpha last, and plain grey as [H, W]."""
        samples = self.pixels if self.alpha is None else np.dstack([self.pixels, self.alpha])
        return np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)


class Header(NamedTuple):
    width: int
    height: int
    orientation: int  # EXIF's number for the turn that makes the decoded picture upright
    has_several_frames: bool
    decode: Callable[[], Picture]  # works while the file is open
