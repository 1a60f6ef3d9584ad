"""One small picture, encoded in every way that the formats allow, with what a reader must get from each."""

import io
import struct
import zlib
from functools import partial
from itertools import product
from typing import NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms, ImageOps

from tests.helpers import photo

HEIGHT, WIDTH = 21, 35  # a multiple of no tile, block or byte
RGBA = np.dstack([photo(HEIGHT, WIDTH), photo(HEIGHT, WIDTH, 1)[..., 0] // 2 + 128])
RGB = RGBA[..., :3].copy()
GREY = RGBA[..., :1].copy()
BANDS = {"grey": [0], "grey+alpha": [0, 3], "rgb": [0, 1, 2], "rgba": [0, 1, 2, 3]}
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


class Encoding(NamedTuple):
    name: str
    content: bytes
    expected: np.ndarray  # upright, with alpha last
    tolerance: int = 0  # in levels of 255, for what is stored with loss


def levels(bands, maximum):
    """The picture as numbers up to `maximum`, with both extremes, and the same over the whole of 8 or 16 bits."""
    grain = np.random.default_rng(0).random((HEIGHT, WIDTH, len(bands)))
    stored = ((RGBA[..., bands] + grain) / 256 * maximum).round()
    stored[0, :2] = [[0], [maximum]]
    dtype = np.uint8 if maximum < 256 else np.uint16
    return stored.astype(dtype), (stored * np.iinfo(dtype).max / maximum).round().astype(dtype)


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def upright(values, orientation):
    """By Pillow's turning of a picture of positions, so at any depth."""
    positions = Image.fromarray(np.arange(HEIGHT * WIDTH, dtype=np.int32).reshape(HEIGHT, WIDTH))
    positions.info["exif"] = turned(orientation).tobytes()
    return values.reshape(HEIGHT * WIDTH, -1)[np.array(ImageOps.exif_transpose(positions))]


def by_pillow(image, name, **settings):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image.squeeze())).save(file, name, **settings)
    return file.getvalue()


def as_pillow_reads(content, mode="RGB"):
    return np.atleast_3d(Image.open(io.BytesIO(content)).convert(mode))


def packed(rows, bits):
    """[H, N] numbers as rows of whole bytes, high bits first."""
    return np.packbits((rows[..., None].astype(int) >> np.arange(bits)[::-1] & 1).reshape(len(rows), -1), 1)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(stored, bits=8, before=b"", after=b"", interlaced=False, kind=None):
    height, width, bands = stored.shape
    passes = [stored[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [stored]
    data = zlib.compress(b"".join(b"\0" + bytes(row) for p in passes for row in packed(p.reshape(len(p), -1), bits)))
    header = struct.pack(">2I5B", width, height, bits, kind or (0, 4, 2, 6)[bands - 1], 0, 0, interlaced)
    pixels = chunk(b"IDAT", data[:50]) + chunk(b"IDAT", data[50:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND", b"")


def tiff(stored, planar=False, **settings):
    file, bands = io.BytesIO(), stored.shape[2]
    settings = {"photometric": "rgb" if bands > 2 else "minisblack", "metadata": None} | settings
    if bands > 1:
        settings["planarconfig"] = "separate" if planar else "contig"
    tifffile.imwrite(
        file, stored[..., 0] if bands == 1 else stored.transpose(2, 0, 1) if planar else stored, **settings
    )
    return file.getvalue()


def packed_tiff(stored, bits):
    """By hand, since not every tifffile packs."""
    data = packed(stored.reshape(HEIGHT, -1), bits).tobytes()
    tags = {256: WIDTH, 257: HEIGHT, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: HEIGHT, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def jpeg_planes():
    file, planes = io.BytesIO(), (by_pillow(RGB[..., band], "JPEG", quality=100) for band in range(3))
    layout = {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 24, "compression": "jpeg"}
    tifffile.imwrite(file, planes, shape=(3, HEIGHT, WIDTH), dtype="u1", **layout)
    return file.getvalue()


def heic(stored, bits=8, premultiplied=False, **settings):
    file, mode = io.BytesIO(), ("L", "LA", "RGB", "RGBa" if premultiplied else "RGBA")[stored.shape[2] - 1]
    image = pillow_heif.from_bytes(mode + (f";{bits}" if bits > 8 else ""), stored.shape[1::-1], stored.tobytes())
    lossless = {"chroma": 444, "matrix_coefficients": 0} if stored.shape[2] > 2 else {}
    image.save(file, quality=-1, enc_params={"preset": "ultrafast"}, **lossless, **settings)
    return file.getvalue()


def pngs():
    yield Encoding("with a chunk that libpng dislikes", png(RGB, before=chunk(b"bKGD", b"wrong")), RGB)
    for (kind, bands), bits, interlaced in product(BANDS.items(), (1, 2, 4, 8, 16), (False, True)):
        if bits >= 8 or kind == "grey":
            stored, expected = levels(bands, 2**bits - 1)
            name = f"{kind}, {bits} bits, interlaced {interlaced}"
            yield Encoding(name, png(stored, bits, interlaced=interlaced), expected)
            if kind in ("grey", "rgb"):
                key = chunk(b"tRNS", stored[0, 1].astype(">u2").tobytes())
                alpha = (stored != stored[0, 1]).any(2) * np.iinfo(expected.dtype).max
                keyed = np.dstack([expected, alpha.astype(expected.dtype)])
                yield Encoding(f"{name}, keyed", png(stored, bits, key, interlaced=interlaced), keyed)
    for bits, interlaced, channels in product((1, 2, 4, 8), (False, True), (3, 4)):
        indices, palette = levels([0], 2**bits - 1)[0], RGBA.reshape(-1, 4)[: 2**bits]
        chunks = chunk(b"PLTE", palette[:, :3].tobytes()) + chunk(b"tRNS", palette[:, 3].tobytes()) * (channels == 4)
        content = png(indices, bits, chunks, interlaced=interlaced, kind=3)
        yield Encoding(f"palette {bits, interlaced, channels}", content, palette[indices[..., 0], :channels])


def tiffs():
    layouts = [{"rowsperstrip": 5, "byteorder": ">"}, {"tile": (16, 16)}, {"bigtiff": True, "predictor": True}]
    for (kind, bands), bits, planar, layout in product(BANDS.items(), (8, 16), (False, True), layouts):
        stored, expected = levels(bands, 2**bits - 1)
        content = tiff(stored, planar, extrasamples=[2] * (3 in bands), compression="lzw", **layout)
        yield Encoding(f"{kind}, {bits} bits, planar {planar}, {layout}", content, expected)
    for compression in (None, "packbits", "zlib", "lzma", "zstd"):
        yield Encoding(f"{compression}", tiff(RGB, compression=compression), RGB)
    for bits in (1, 2, 4, 6, 10, 12, 14):
        stored, expected = levels([0], 2**bits - 1)
        yield Encoding(f"{bits} bits", packed_tiff(stored, bits), expected)
    for bits in (8, 16):
        top = 2**bits - 1
        rgba = levels(BANDS["rgba"], top)[0]
        grey, rgb = rgba[..., :1], rgba[..., :3]
        yield Encoding(f"white is zero, {bits}", tiff(~grey, photometric="miniswhite"), grey)
        yield Encoding(f"a fourth band, {bits}", tiff(np.dstack([rgb, grey * 0]), extrasamples=[0]), rgb)
        yield Encoding(f"alpha last, {bits}", tiff(np.dstack([rgb, grey, rgba[..., 3]]), extrasamples=[0, 2]), rgba)
        inks = np.dstack([~rgb, grey * 0])
        yield Encoding(f"cmyk, {bits}", tiff(inks, photometric="separated"), rgb)
        content = tiff(np.dstack([inks, rgba[..., 3]]), photometric="separated", extrasamples=[2])
        yield Encoding(f"cmyk with alpha, {bits}", content, rgba)
        for kind in ("grey+alpha", "rgba"):
            straight = levels(BANDS[kind], top)[0]
            stored = np.dstack([(straight[..., :-1] * (straight[..., -1:] / top)).round(), straight[..., -1]])
            content = tiff(stored.astype(straight.dtype), extrasamples=[1])
            yield Encoding(f"premultiplied {kind}, {bits}", content, straight, 1)
    palette = RGB.reshape(-1, 3)[:256]
    for factor in (1, 256, 257):
        content = tiff(GREY, photometric="palette", colormap=palette.T * np.uint16(factor))
        yield Encoding(f"palette times {factor}", content, palette[GREY[..., 0]])
    image = Image.fromarray(RGB)
    for compression in ("group3", "group4", "tiff_ccitt"):
        content = by_pillow(image.convert("1"), "TIFF", compression=compression)
        yield Encoding(compression, content, as_pillow_reads(content, "L"))
    for mode in ("RGB", "YCbCr", "CMYK", "L"):
        content = by_pillow(image.convert(mode), "TIFF", compression="jpeg")
        yield Encoding(f"jpeg of {mode}", content, as_pillow_reads(content, "L" if mode == "L" else "RGB"))
    content = tiff(RGB, compression="jpeg", tile=(16, 16))
    yield Encoding("tiles of subsampled jpeg", content, as_pillow_reads(content))
    yield Encoding("planes of jpeg", jpeg_planes(), RGB, 3)
    content = tiff(np.array(image.convert("YCbCr")), True, photometric="ycbcr", subsampling=(1, 1))
    yield Encoding("planes of ycbcr", content, RGB, 3)
    yield Encoding("ycbcr", by_pillow(image.convert("YCbCr"), "TIFF"), RGB, 3)
    yield Encoding("lab", by_pillow(image.convert("LAB"), "TIFF"), RGB, 12)
    neutral = np.dstack([np.full_like(GREY, 2**15, np.uint16), np.zeros((HEIGHT, WIDTH, 2), np.uint16)])
    yield Encoding("deep lab", tiff(neutral, photometric="cielab"), np.full(RGB.shape, 119 * 257, np.uint16), 1)
    yield Encoding("alpha that is not declared", imagecodecs.tiff_encode(RGBA).replace(b"R\1\3\0", b"S\xff\3\0"), RGBA)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(RGB[::4, ::4], subfiletype=1)
        writer.write(RGB)
    yield Encoding("after a thumbnail", file.getvalue(), RGB)


def jpegs():
    ways = [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_blocks": 1}]
    for mode, subsampling, way in product(("L", "RGB", "CMYK"), (0, 1, 2), ways):
        content = by_pillow(Image.fromarray(RGB).convert(mode), "JPEG", subsampling=subsampling, **way)
        yield Encoding(f"{mode, subsampling, way}", content, as_pillow_reads(content, "L" if mode == "L" else "RGB"))
    stored, expected = levels(BANDS["grey"], 4095)
    yield Encoding("12 bits", imagecodecs.jpeg8_encode(stored[..., 0], 100, bitspersample=12), expected, 1)
    whole = by_pillow(RGB, "JPEG")
    habits = {
        "without a JFIF segment": whole[:2] + whole[20:],
        **{f"starting with {n}": whole[:3] + bytes([n, 0, 4, 0, 0]) + whole[20:] for n in b"\xe1\xe2\xed\xfe"},
        "as rgb": by_pillow(RGB, "JPEG", keep_rgb=True),
        "with a second picture": by_pillow(RGB, "MPO", save_all=True, append_images=[Image.fromarray(~RGB)]),
        "with a video after it": whole + b"\0\0\0\x18ftypmp42" + bytes(2000),
        "padded before its end": whole[:-2] + bytes(2000) + whole[-2:],
        "padded between segments": whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "with faulty exif": by_pillow(RGB, "JPEG", exif=b"Exif\0\0not a tiff"),
    }
    for name, content in habits.items():
        yield Encoding(name, content, as_pillow_reads(content))


def netpbms():
    for bands, maximum in product((BANDS["grey"], BANDS["rgb"]), (1, 15, 100, 255, 256, 1023, 4095, 65535)):
        stored, expected = levels(bands, maximum)
        header = f"\n# a comment\n{WIDTH} {HEIGHT}\n{maximum}\n".encode()
        binary, text = (b"P5", b"P2") if len(bands) == 1 else (b"P6", b"P3")
        data = stored.astype(">u2" if maximum > 255 else "u1").tobytes()
        yield Encoding(f"{binary} to {maximum}", binary + header + data, expected)
        yield Encoding(f"{text} to {maximum}", text + header + " ".join(map(str, stored.flat)).encode(), expected)
    for first in b"\n #0":  # pixels that look like more header
        pixels = np.full_like(GREY, first)
        yield Encoding(f"starting with {first}", b"P5 %d %d 255\n" % (WIDTH, HEIGHT) + pixels.tobytes(), pixels)
    stored, expected = levels([0], 1)
    size = f" {WIDTH} {HEIGHT}\n".encode()
    yield Encoding("P4", b"P4" + size + packed(1 - stored[..., 0], 1).tobytes(), expected)
    yield Encoding("P1", b"P1" + size + "".join(map(str, (1 - stored).flat)).encode(), expected)


def heifs():
    for (kind, bands), bits in product(BANDS.items(), (8, 10, 12)):
        stored, expected = levels(bands, 2**bits - 1)
        content = imagecodecs.avif_encode(stored.squeeze(), bitspersample=bits, speed=10)
        yield Encoding(f"avif, {kind}, {bits} bits", content, expected)
        if kind != "grey+alpha":
            yield Encoding(f"heic, {kind}, {bits} bits", heic(stored, bits), expected)
    content = imagecodecs.avif_encode(RGB, speed=10)
    yield Encoding("avif under a general brand", content.replace(b"ftypavif", b"ftypmif1"), RGB)
    for brand in (b"heix", b"mif1"):
        yield Encoding(f"heic as {brand}", (content := heic(RGB))[:8] + brand + content[12:], RGB)
    content = by_pillow(RGB, "AVIF", speed=10, range="limited")
    yield Encoding("avif, subsampled", content, as_pillow_reads(content), 1)
    content = by_pillow(RGBA, "AVIF", speed=10, alpha_premultiplied=True)
    yield Encoding("avif, premultiplied", content, as_pillow_reads(content, "RGBA"), 1)
    stored = np.array(Image.fromarray(RGBA).convert("RGBa"))
    yield Encoding("heic, premultiplied", heic(stored, premultiplied=True), RGBA, 1)


def others():
    image = Image.fromarray(RGB)
    for values in (RGB, RGBA):
        yield Encoding(f"webp {values.shape}", by_pillow(values, "WEBP", lossless=True), values)
        content = by_pillow(values, "WEBP")
        yield Encoding(f"lossy webp {values.shape}", content, as_pillow_reads(content, "RGBA"[: values.shape[2]]))
    for mode, read in {"1": "L", "L": "L", "P": "RGB", "RGB": "RGB"}.items():
        yield Encoding(
            f"bmp {mode}", by_pillow(image.convert(mode), "BMP"), np.atleast_3d(image.convert(mode).convert(read))
        )
    yield Encoding("bmp with alpha", imagecodecs.bmp_encode(RGBA), RGBA)
    for settings in ({}, {"interlace": False}, {"transparency": 0}):
        content = by_pillow(image.quantize(16), "GIF", **settings)
        yield Encoding(f"gif {settings}", content, as_pillow_reads(content, "RGB" + "A" * ("transparency" in settings)))
    yield Encoding("grey gif", by_pillow(GREY, "GIF", optimize=False), GREY)


def orientations():
    deep = levels(BANDS["rgba"], 65535)[0]
    for number in range(1, 9):
        exif, tag = turned(number).tobytes(), [(274, "H", 1, number)]
        xmp = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="{number}"/></x:xmpmeta>'.encode()
        raw = f"Raw profile type exif\0\nexif\n{len(exif)}\n{exif.hex()}\n".encode()
        ycbcr = partial(by_pillow, Image.fromarray(RGB).convert("YCbCr"), "TIFF")
        avif = partial(by_pillow, RGB, "AVIF", speed=10)
        cases = {
            "png": (png(deep, 16, chunk(b"eXIf", exif[6:])), deep),
            "png, late": (png(deep, 16, after=chunk(b"eXIf", exif[6:])), deep),
            "png, as text": (png(RGB, after=chunk(b"tEXt", raw)), RGB),
            "tiff": (tiff(RGB, extratags=tag), RGB),
            "tiff, deep planes": (tiff(deep, True, extratags=tag, extrasamples=[2]), deep),
            "tiff, ycbcr": (ycbcr(exif=exif), RGB, 3),
            "jpeg": (by_pillow(RGB, "JPEG", exif=exif), as_pillow_reads(by_pillow(RGB, "JPEG"))),
            "jpeg, in xmp": (by_pillow(RGB, "JPEG", xmp=xmp), as_pillow_reads(by_pillow(RGB, "JPEG"))),
            "webp": (by_pillow(RGB, "WEBP", lossless=True, exif=exif), RGB),
            "avif": (avif(exif=exif), as_pillow_reads(avif()), 1),
            "heic": (heic(RGB, exif=exif), RGB),
        }
        for name, (content, stored, *tolerance) in cases.items():
            yield Encoding(f"{name} turned {number}", content, upright(stored, number), *tolerance)


FAMILIES = (pngs, tiffs, jpegs, netpbms, heifs, others, orientations)
