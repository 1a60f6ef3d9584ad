"""TIFF. tifffile reads the layout, and hands the compression to imagecodecs."""

from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import IFD, Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from mtsnet_arch.data import colour, exif
from mtsnet_arch.data.picture import Header, Metadata, Picture, Pixels
from mtsnet_arch.errors import InputError

COLOUR_BANDS: dict[int, int] = {
    **dict.fromkeys((PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
MOST_BANDS = 16
# The tags that describe the picture. The others say how one file stores it.
DESCRIBING = {IFD.Exif, IFD.GPSInfo} | exif.tags_named(
    """DocumentName ImageDescription Make Model XResolution YResolution ResolutionUnit PageName Software DateTime Artist
    HostComputer Copyright Rating RatingPercent XPTitle XPComment XPAuthor XPKeywords XPSubject CameraSerialNumber
    DateTimeOriginal ExposureTime FNumber ISOSpeedRatings FocalLength"""
)
STRIP_BYTES = 2**18


def read_header(file: BinaryIO) -> Header:
    tiff = tifffile.TiffFile(file)
    if not tiff.pages:
        raise InputError("it is cut short")
    first = tiff.pages.first
    if Base.DNGVersion in first.tags or (first.subifds and first.is_reduced):
        raise InputError("it is a camera's raw file; develop it to TIFF or JPEG first")
    pages = [page.aspage() for page in tiff.pages[:8]]
    page, *others = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
    alpha_band = _check(page)
    has_several_frames = bool(others) or page.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1
    orientation = page.tags.valueof(Base.Orientation)

    def decode() -> Picture:
        ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)]
        if len(ends) < np.prod(page.chunked) or not all(page.databytecounts) or max(ends) > tiff.filehandle.size:
            raise InputError("it is cut short")
        return _decode(page, alpha_band, file)._replace(metadata=_metadata(file, tiff, page))

    orientation = int(orientation) if orientation in range(1, 9) else 1
    return Header(page.imagewidth, page.imagelength, orientation, has_several_frames, decode)


def _check(page: Any) -> int | None:
    """Refuse what is not a picture of known range. Returns the band that is alpha."""
    if page.photometric not in COLOUR_BANDS:
        raise InputError(f"its kind of colour is not supported: {getattr(page.photometric, 'name', page.photometric)}")
    bits = page.bitspersample
    if page.sampleformat != tifffile.SAMPLEFORMAT.UINT or not isinstance(bits, int) or bits > 16:
        kind = {2: " signed", 3: " floating-point"}.get(page.sampleformat, "")
        raise InputError(f"it holds {bits}-bit{kind} values, whose range is unknown; save it with 8 or 16 bits")
    colours, bands = COLOUR_BANDS[page.photometric], page.samplesperpixel
    # OpenCV writes alpha without saying so.
    kinds = page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * (bands == colours + 1)
    alpha = next((colours + index for index, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED), None)
    is_spectral = colours == 1 and bands > 1 + (alpha is not None)
    if is_spectral or not colours <= bands <= MOST_BANDS or page.tags.valueof(Base.InkSet, 1) != 1:
        raise InputError(f"it has {bands} bands, which are not grey, RGB or CMYK; save those that you want restored")
    return alpha


def _decode(page: Any, alpha_band: int | None, file: BinaryIO) -> Picture:
    kind, maximum, profile = page.photometric, 2**page.bitspersample - 1, page.iccprofile
    samples = _samples(page, file)
    pixels = samples[..., : COLOUR_BANDS[kind]]
    if kind == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T
        # Entries have 16 bits, into which programs put their 8 in three ways.
        pixels = (palette if palette.max() < 256 else palette >> 8).astype(np.uint8)[pixels[..., 0].astype(np.uint16)]
    else:
        pixels = colour.to_full_range(pixels, maximum)
    if kind == PHOTOMETRIC.MINISWHITE:
        pixels = ~pixels
    alpha = None
    if alpha_band is not None:
        alpha = colour.to_full_range(samples[..., alpha_band, None], maximum)
        if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            pixels = colour.unpremultiply(np.dstack([pixels, alpha]))[..., :-1]
    if kind == PHOTOMETRIC.SEPARATED:
        return Picture(colour.cmyk_to_srgb(pixels, profile), alpha)
    if kind in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        return Picture(colour.lab_to_srgb(_lab(pixels, kind == PHOTOMETRIC.CIELAB), pixels.dtype), alpha)
    return Picture(pixels, alpha, profile or _profile_from_tags(page, pixels.shape[2] == 1))


def _samples(page: Any, file: BinaryIO) -> Pixels:
    """[H, W, bands], with YCbCr as RGB. libtiff reads the two layouts that tifffile does not."""
    is_jpeg, is_ycbcr = page.compression == COMPRESSION.JPEG, page.photometric == PHOTOMETRIC.YCBCR
    has_planes = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE and page.samplesperpixel > 1
    if is_ycbcr and (page.samplesperpixel > 3 or (is_jpeg and has_planes)):
        raise InputError("YCbCr with extra bands, or in planes of JPEG, is not supported")
    file.seek(0)
    if is_jpeg and has_planes:
        return imagecodecs.tiff_decode(file.read(), index=page.index).transpose(1, 2, 0)
    if is_ycbcr and not is_jpeg:
        pixels = imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., :3]
        turn = page.tags.valueof(Base.Orientation)  # of which libtiff has done the flips, but not the transposition
        return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)


def _lab(samples: Pixels, is_signed: bool) -> Any:
    top, unit = np.iinfo(samples.dtype).max, 256 ** (samples.itemsize - 1)
    opposites = (
        samples[..., 1:].view(f"i{samples.itemsize}") if is_signed else samples[..., 1:] - np.float32(128 * unit)
    )
    return np.dstack([samples[..., 0] * np.float32(100 / top), opposites / np.float32(unit)])


def _profile_from_tags(page: Any, is_grey: bool) -> bytes | None:
    white, primaries = page.tags.valueof(Base.WhitePoint), page.tags.valueof(Base.PrimaryChromaticities)
    points = None
    if white and primaries and all(fractions := (*white, *primaries)):
        points = [above / below for above, below in zip(fractions[::2], fractions[1::2], strict=True)]
    curve = page.tags.valueof(Base.TransferFunction)
    if curve is not None:
        curve = np.reshape(curve, (-1, 2**page.bitspersample))[0].astype(np.uint16)
        curve = curve[np.linspace(0, len(curve) - 1, min(len(curve), 1024)).round().astype(int)]
    return colour.profile_from_tags(points, curve, is_grey)


def _metadata(file: BinaryIO, tiff: Any, page: Any) -> Metadata:
    def block(code: int) -> bytes:
        if code not in page.tags:
            return b""
        file.seek(page.tags[code].valueoffset)
        return file.read(page.tags[code].valuebytecount)

    directory = Image.Exif()
    directory.endian, directory.bigtiff = tiff.byteorder, tiff.is_bigtiff
    directory.load_from_fp(file, page.offset)
    tags = exif.tags_of(directory, DESCRIBING)
    if page.is_shaped or page.is_imagej or page.is_ome:  # these keep the array's layout in the description
        tags.pop(Base.ImageDescription, None)
    return Metadata(exif.serialise(tags), block(Base.XMLPacket), block(Base.IPTCNAA))


def encode(picture: Picture, quality: int | None) -> bytes:
    """Neither Pillow nor tifffile writes an EXIF directory beside compressed pixels, but EXIF is itself a TIFF."""
    samples, metadata = np.atleast_3d(picture.samples()), picture.metadata
    height, width, bands = samples.shape
    rows = max(1, STRIP_BYTES // samples[0].nbytes)
    strips = [
        imagecodecs.deflate_encode(imagecodecs.delta_encode(samples[top : top + rows], axis=1), 1)
        for top in range(0, height, rows)
    ]
    sizes = [len(strip) for strip in strips]
    if sum(sizes) > 2**32 - 2**26:
        raise InputError("tiff cannot hold 4 GB; write png")
    tags = {tag: value for tag, value in exif.parse(metadata.exif).items() if tag in DESCRIBING}
    if metadata.dpi and Base.XResolution not in tags:
        tags |= exif.resolution_tags(metadata.dpi)
    blocks = {Base.InterColorProfile: picture.icc_profile, Base.XMLPacket: metadata.xmp, Base.IPTCNAA: metadata.iptc}
    tags |= {tag: block for tag, block in blocks.items() if block}
    tags |= {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.SamplesPerPixel: bands,
        Base.BitsPerSample: (8 * samples.itemsize,) * bands,
        Base.PhotometricInterpretation: PHOTOMETRIC.RGB if bands > 2 else PHOTOMETRIC.MINISBLACK,
        Base.Compression: COMPRESSION.ADOBE_DEFLATE,
        Base.Predictor: tifffile.PREDICTOR.HORIZONTAL,
        Base.RowsPerStrip: rows,
        Base.StripByteCounts: tuple(sizes),
        Base.StripOffsets: tuple(np.cumsum([0, *sizes[:-1]]).tolist()),  # Pillow counts from the directory's end
    }
    if picture.alpha is not None:
        tags[Base.ExtraSamples] = EXTRASAMPLE.UNASSALPHA
    return b"".join([exif.serialise(tags), *strips])
