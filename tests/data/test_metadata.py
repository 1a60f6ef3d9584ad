"""What a restored photo says of itself, from every format to every format."""

import re
import struct
import zlib
from itertools import product

import imagecodecs
import numpy as np
import pytest
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from mtsnet_arch.data.images import read_picture
from mtsnet_arch.data.metadata import select_metadata
from mtsnet_arch.data.writing import write_picture
from tests.data.encodings import HEIGHT, RGB, WIDTH, by_pillow, chunk, heic, png, tiff

OUTPUTS = ("png", "jpg", "tiff", "webp", "avif")
# With --metadata all: a PNG's text, a JPEG's comment, IPTC (which PNG holds as hexadecimal) and the thumbnail
NOT_SEEN_IN = {"png": ["iptc"], "jpg": ["text"], "tiff": ["text", "note", "icon"], "webp": ["text", "note", "iptc"]}
NOT_SEEN_IN["avif"] = ["text", "note", "iptc", "icon"]
OUTER = {
    Base.Make: "Maker",
    Base.Model: "Model 3",
    Base.Artist: "Zoë 雨",
    Base.Copyright: "© Zoë",
    Base.ImageDescription: "A harbour",
    Base.XResolution: 300,
    Base.YResolution: 300,
    Base.ResolutionUnit: 2,
}
INNER = {
    Base.DateTimeOriginal: "2024:05:06 07:08:09",
    Base.OffsetTimeOriginal: "+02:00",
    Base.ExposureTime: IFDRational(1, 250),
    Base.FNumber: IFDRational(28, 10),
    Base.ISOSpeedRatings: 3200,
    Base.LensModel: "35mm",
}
XMP = """<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" xmlns:o="other"
 tiff:Orientation="6" tiff:Make="Maker" tiff:Model="Model 3" exif:GPSLatitude="SECRET-xmp1" aux:Lens="35mm"
 aux:SerialNumber="SECRET-xmp2" exif:ExposureTime="1/250" exif:DateTimeOriginal="2024-05-06T07:08:09+02:00">
<exif:FNumber>28/10</exif:FNumber>
<exif:ISOSpeedRatings><rdf:Seq><rdf:li>3200</rdf:li></rdf:Seq></exif:ISOSpeedRatings>
<dc:creator><rdf:Seq><rdf:li>Zoë 雨</rdf:li></rdf:Seq></dc:creator>
<dc:rights><rdf:Alt><rdf:li>© Zoë</rdf:li></rdf:Alt></dc:rights>
<dc:description><rdf:Alt><rdf:li>A harbour</rdf:li><rdf:li>Ein Hafen</rdf:li></rdf:Alt></dc:description>
<o:place><rdf:Description dc:description="SECRET-xmp3"/></o:place>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()
IPTC_FIELDS = {80: "Zoë 雨", 116: "© Zoë", 120: "A harbour", 55: "20240506", 60: "070809+0200", 90: "SECRET-iptc"}
IPTC = b"".join(
    struct.pack(">3BH", 28, 2, key, len(text.encode())) + text.encode() for key, text in IPTC_FIELDS.items()
)


def camera_tags():
    exif = Image.Exif()
    exif.update({tag: value.encode() if isinstance(value, str) else value for tag, value in OUTER.items()})
    exif.update({Base.Orientation: 6, Base.HostComputer: "SECRET-host", Base.CameraSerialNumber: "SECRET-serial"})
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (60.0, 10.0, 0.0), GPS.GPSMapDatum: "SECRET-place"}
    exif[IFD.Exif] = INNER | {
        Base.BodySerialNumber: "SECRET-body",
        Base.LensSerialNumber: "SECRET-lens",
        Base.MakerNote: b"SECRET-make",
        Base.UserComment: b"ASCII\0\0\0SECRET-comment",
        Base.ExifImageWidth: WIDTH,
    }
    return exif


def camera_exif():
    """With a thumbnail, which Pillow does not write."""
    block = bytearray(camera_tags().tobytes()[6:])
    struct.pack_into(">I", block, 10 + 12 * len(camera_tags()), len(block))
    block += struct.pack(">H" + "HHII" * 2 + "I", 2, 513, 4, 1, len(block) + 30, 514, 4, 1, 11, 0) + b"SECRET-icon"
    return b"Exif\0\0" + block


def with_iptc(jpeg):
    segment = b"Photoshop 3.0\0008BIM\4\4\0\0" + struct.pack(">I", len(IPTC)) + IPTC
    return jpeg[:2] + b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment + jpeg[2:]


def texts(**fields):
    return b"".join(
        chunk(b"iTXt", key.replace("_", " ").encode() + b"\0\1\0\0\0" + zlib.compress(text.encode()))
        for key, text in fields.items()
    )


@pytest.fixture(scope="module")
def photos():
    blocks = {"exif": camera_exif(), "xmp": XMP}
    xmp = chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)
    return {
        "jpg": with_iptc(by_pillow(RGB, "JPEG", comment="SECRET-note", **blocks)) + b"SECRET-tail",
        "png": png(RGB, 8, xmp, chunk(b"eXIf", camera_exif()[6:]) + texts(Location="SECRET-text")),
        "tiff": by_pillow(RGB, "TIFF", tiffinfo=dict(camera_tags())),
        "webp": by_pillow(RGB, "WEBP", **blocks),
        "avif": by_pillow(RGB, "AVIF", speed=10, exif=camera_tags(), xmp=XMP),
        "heic": heic(RGB, **blocks),
    }


@pytest.fixture
def copy(tmp_path):
    def run(content, suffix, choice="safe"):
        (tmp_path / "in").write_bytes(content)
        picture, path = read_picture(tmp_path / "in"), tmp_path / f"out.{suffix}"
        write_picture(path, picture._replace(metadata=select_metadata(picture.metadata, choice)))
        return path

    return run


def tags_of(path):
    """By Pillow, the two main directories as one."""
    with Image.open(path) as image:
        exif = image.getexif()
        tags = dict(exif) | exif.get_ifd(IFD.Exif) | {"gps": exif.get_ifd(IFD.GPSInfo)}
    return {tag: value.encode("latin-1").decode() if isinstance(value, str) else value for tag, value in tags.items()}


def secrets(path):
    """Nothing that we write is compressed but pixels and profiles."""
    return {word.decode() for word in re.findall(rb"SECRET-(....)", path.read_bytes(), re.DOTALL)}


def test_by_default_the_credits_stay_and_nothing_private_does(photos, copy):
    for (name, content), suffix in product(photos.items(), OUTPUTS):
        tags = tags_of(path := copy(content, suffix))
        assert tags.items() >= (OUTER | INNER).items(), (name, suffix)
        assert not secrets(path) and not tags["gps"], (name, suffix)
        assert tags.get(Base.Orientation, 1) == 1 and Image.open(path).size == (HEIGHT, WIDTH)
        if suffix in ("png", "jpg", "tiff"):
            assert np.allclose(np.array(Image.open(path).info["dpi"], float), 300, atol=0.01)


def test_all_keeps_everything_and_the_orientation_matches_the_pixels(photos, copy, tmp_path):
    for (name, content), suffix in product(photos.items(), OUTPUTS):
        path = copy(content, suffix, "all")
        lost = secrets(tmp_path / "in") - secrets(path) - {"tail"}
        assert lost <= set(NOT_SEEN_IN[suffix]), (name, suffix)
        tags = tags_of(path)
        assert tags.items() >= (OUTER | INNER).items() and tags["gps"][GPS.GPSLatitude] == (60, 10, 0)
        assert tags.get(Base.Orientation, 1) == 1 and b'Orientation="6"' not in path.read_bytes()
        assert tags[Base.ExifImageWidth] == HEIGHT and read_picture(path).pixels.shape == (WIDTH, HEIGHT, 3)
    assert Image.open(copy(photos["png"], "png", "all")).text["Location"] == "SECRET-text"
    back = copy(copy(photos["jpg"], "png", "all").read_bytes(), "jpg", "all")
    assert IptcImagePlugin.getiptcinfo(Image.open(back))[2, 90] == b"SECRET-iptc"


def test_tags_keep_the_types_that_the_standard_gives_them(copy):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ExposureBiasValue: IFDRational(1, 3), Base.BrightnessValue: IFDRational(-1, 2)}
    path = copy(by_pillow(RGB, "JPEG", exif=exif), "tiff")
    assert struct.pack("<HHI", Base.ExposureBiasValue, 10, 1) in path.read_bytes()
    assert tags_of(path).items() >= exif[IFD.Exif].items()


def test_none_keeps_nothing(photos, copy):
    for suffix in OUTPUTS:
        path = copy(photos["jpg"], suffix, "none")
        assert not secrets(path) and not tags_of(path).keys() & (OUTER | INNER).keys()


def test_what_is_stated_outside_exif_is_kept(copy):
    credits = (Base.Artist, Base.Copyright, Base.ImageDescription, Base.DateTimeOriginal, Base.OffsetTimeOriginal)
    time = "Mon, 06 May 2024 07:08:09 +0200"
    chunks = texts(Author="Zoë 雨", Copyright="© Zoë", Description="A harbour", Creation_Time=time, GPS="SECRET-text")
    for content, kept in (
        (by_pillow(RGB, "JPEG", xmp=XMP), (*credits, *INNER, Base.Make, Base.Model)),
        (tiff(RGB, extratags=[(700, "B", len(XMP), XMP)]), credits),
        (with_iptc(by_pillow(RGB, "JPEG")), credits),
        (tiff(RGB, extratags=[(33723, 7, len(IPTC), IPTC)]), credits),
        (png(RGB, after=chunks), credits),
    ):
        tags = tags_of(path := copy(content, "webp"))
        assert {tag: tags.get(tag) for tag in kept} == {tag: (OUTER | INNER)[tag] for tag in kept}
        assert not secrets(path)


def test_a_scans_resolution_is_kept_and_turns_with_it(copy):
    sources = [by_pillow(RGB, name, dpi=(300, 600)) for name in ("PNG", "JPEG", "TIFF", "BMP")]
    sources.append(tiff(RGB, resolution=(600, 300), resolutionunit="inch", extratags=[(274, "H", 1, 6)]))
    for content in sources:
        for suffix in ("png", "jpg", "tiff", "bmp"):
            assert np.allclose(np.array(Image.open(copy(content, suffix)).info["dpi"], float), (300, 600), atol=0.02)
        assert tags_of(copy(content, "webp"))[Base.YResolution] == 600


def test_a_picture_without_metadata_gains_none(copy):
    for name in ("PNG", "JPEG", "WEBP"):
        assert not Image.open(copy(by_pillow(RGB, name), "png")).info


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_faulty_metadata_never_costs_the_picture(copy):
    rng, block = np.random.default_rng(0), camera_exif()[6:]
    for trial in range(60):
        exif, xmp = bytearray(block), bytearray(XMP)
        for content in (exif, xmp):
            for position in rng.integers(len(content), size=8):
                content[position] = rng.choice([0, 1, 2, 3, 5, 7, 10, 255])
        source = by_pillow(RGB, "WEBP", lossless=True, exif=bytes(exif), xmp=bytes(xmp))
        for choice in ("safe", "all"):
            path = copy(source, OUTPUTS[trial % 5], choice)
            assert imagecodecs.imread(path).size == RGB.size


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_resolution_of_any_type_never_costs_a_jpeg(copy):
    for kind, count in product(range(14), range(3)):
        block = b"Exif\0\0II*\0" + struct.pack("<IHHHI4sI", 8, 1, Base.XResolution, kind, count, b"7", 0)
        assert imagecodecs.imread(copy(by_pillow(RGB, "JPEG", exif=block), "png")).shape == RGB.shape
