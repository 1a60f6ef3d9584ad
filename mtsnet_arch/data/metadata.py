"""Choosing the metadata that a restored picture keeps."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from fractions import Fraction
from xml.etree import ElementTree

from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from mtsnet_arch.data import exif
from mtsnet_arch.data.exif import Tags, tags_named
from mtsnet_arch.data.picture import Metadata
from mtsnet_arch.errors import require_choice

CHOICES = ("safe", "all", "none")

# Lists of what is kept, not of what is dropped: makers keep finding new places for serial numbers.
SAFE = tags_named("Make Model DateTime Artist Copyright ImageDescription XResolution YResolution ResolutionUnit")
SAFE_IN_EXIF_DIRECTORY = tags_named(
    """ExifVersion DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized SubsecTime
    SubsecTimeOriginal SubsecTimeDigitized LensMake LensModel LensSpecification FocalLength FocalLengthIn35mmFilm
    DigitalZoomRatio ExposureTime FNumber ISOSpeedRatings SensitivityType RecommendedExposureIndex ISOSpeed
    ShutterSpeedValue ApertureValue MaxApertureValue BrightnessValue ExposureBiasValue ExposureProgram ExposureMode
    MeteringMode LightSource Flash WhiteBalance SceneCaptureType"""
)

XMP_NAMESPACES = {
    "http://purl.org/dc/elements/1.1/": "dc",
    "http://ns.adobe.com/xap/1.0/": "xmp",
    "http://ns.adobe.com/tiff/1.0/": "tiff",
    "http://ns.adobe.com/exif/1.0/": "exif",
    "http://ns.adobe.com/exif/1.0/aux/": "aux",
    "http://cipa.jp/exif/1.0/": "exifEX",
    "http://ns.adobe.com/photoshop/1.0/": "photoshop",
}
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# Where else a file may state what an EXIF tag does
TEXTS = {
    Base.Artist: ("dc:creator", "iptc:80", "text:author", "text:artist"),
    Base.Copyright: ("dc:rights", "iptc:116", "text:copyright"),
    Base.ImageDescription: ("dc:description", "iptc:120", "text:description"),
    Base.Make: ("tiff:Make", "text:make"),
    Base.Model: ("tiff:Model", "text:model"),
    Base.LensModel: ("exifEX:LensModel", "aux:Lens"),
}
FRACTIONS = {tag: (f"exif:{tag.name}",) for tag in (Base.ExposureTime, Base.FNumber, Base.FocalLength)}
ISO_SPEED = ("exif:ISOSpeedRatings", "exifEX:PhotographicSensitivity")
CAPTURE_TIME = ("exif:DateTimeOriginal", "photoshop:DateCreated", "xmp:CreateDate", "iptc:time", "text:creation time")


def select_metadata(metadata: Metadata, choice: str) -> Metadata:
    """`safe` builds a new EXIF block from listed tags, so nothing else can come along."""
    require_choice("--metadata", choice, CHOICES)
    if choice == "none":
        return Metadata()
    tags = exif.parse(metadata.exif)
    inner = tags[IFD.Exif] = tags[IFD.Exif] if isinstance(tags.get(IFD.Exif), dict) else {}
    missing = {tag: value for tag, value in _stated_elsewhere(metadata) if _is_blank(tags.get(tag, inner.get(tag)))}
    dpi = _sensible(metadata.dpi) or _sensible(_dpi(tags))
    if dpi and Base.XResolution not in tags:
        missing |= exif.resolution_tags(dpi)
    for tag, value in missing.items():
        (tags if tag in SAFE else inner)[tag] = value
    if choice == "all":
        # A camera's own block stays byte for byte, unless it must carry what IPTC or text says to other formats.
        carried = dict(_stated_elsewhere(Metadata(xmp=metadata.xmp))) | exif.resolution_tags((1, 1))
        is_enough = metadata.exif and missing.keys() <= carried.keys()
        return metadata._replace(exif=metadata.exif if is_enough else exif.serialise(tags), dpi=dpi)
    safe = {tag: tags[tag] for tag in SAFE & tags.keys()}
    # Some programs write these in the first directory.
    safe[IFD.Exif] = {tag: value for tag, value in (tags | inner).items() if tag in SAFE_IN_EXIF_DIRECTORY}
    return Metadata(exif.serialise(safe), dpi=dpi)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip("\0 "))


def _dpi(tags: Tags) -> tuple[float, float] | None:
    with suppress(*exif.FAULTS):
        per_inch = {2: 1, 3: 2.54}[tags.get(Base.ResolutionUnit, 2)]
        return float(tags[Base.XResolution]) * per_inch, float(tags[Base.YResolution]) * per_inch
    return None


def _sensible(dpi: tuple[float, float] | None) -> tuple[float, float] | None:
    """PNG and BMP count whole pixels in a metre, so 300 comes back from them as 299.9994."""
    if dpi is None or not all(1 <= value < 2**16 for value in dpi):
        return None
    across, down = (round(value) if abs(value - round(value)) < 0.013 else value for value in dpi)
    return across, down


def _stated_elsewhere(metadata: Metadata) -> Iterator[tuple[int, object]]:
    """EXIF tags for what XMP, IPTC or PNG's text says."""
    fields = {f"text:{keyword.lower()}": text for keyword, text in metadata.texts.items()}
    fields |= _xmp_fields(metadata.xmp) | _iptc_fields(metadata.iptc)

    def first(names: tuple[str, ...]) -> str:
        return next((text for name in names if (text := fields.get(name, "").strip())), "")

    for tag, names in TEXTS.items():
        if text := first(names):
            yield tag, text if text.isascii() else text.encode()
    for tag, names in FRACTIONS.items():
        if re.fullmatch(r"\d{1,9}(/[1-9]\d{0,8}|\.\d{1,9})?", text := first(names)):
            yield tag, IFDRational(Fraction(text))
    if re.fullmatch(r"\d{1,9}", text := first(ISO_SPEED)):
        yield Base.ISOSpeedRatings, min(int(text), 2**16 - 1)
    for parse in (datetime.fromisoformat, parsedate_to_datetime, _parse_exif_time):
        with suppress(ValueError, OverflowError):
            time = parse(first(CAPTURE_TIME))
            yield Base.DateTimeOriginal, f"{time:%Y:%m:%d %H:%M:%S}"
            if time.tzinfo and Base.DateTimeOriginal not in exif.parse(metadata.exif).get(IFD.Exif, ()):
                yield Base.OffsetTimeOriginal, time.isoformat()[-6:]
            break


def _parse_exif_time(text: str) -> datetime:
    return datetime.strptime(text, "%Y:%m:%d %H:%M:%S")


def _xmp_fields(xmp: bytes) -> dict[str, str]:
    """The picture's own properties, and not those nested in others, which describe such things as places and faces."""
    try:
        root = ElementTree.fromstring(xmp.strip(b"\0 \r\n"))
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    fields = {}
    for description in (child for outer in root.iter(f"{RDF}RDF") for child in outer):
        properties = dict(description.attrib)
        for element in description:
            items = element.findall(f"{RDF}Alt/{RDF}li")[:1] or element.findall(f"*/{RDF}li") or [element]
            properties[element.tag] = "; ".join(item.text or "" for item in items)
        for name, text in properties.items():
            namespace, _, name = name.removeprefix("{").partition("}")
            fields[f"{XMP_NAMESPACES.get(namespace)}:{name}"] = text
    return fields


def _iptc_fields(iptc: bytes) -> dict[str, str]:
    fields: dict[str, str] = {}
    dataset, position = re.compile(rb"\x1c([\1\2])(.)(..)", re.DOTALL), 0
    while match := dataset.search(iptc, position):
        position = match.end() + int.from_bytes(match[3])
        name, value = f"iptc:{match[2][0]}", iptc[match.end() : position]
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = value.decode("latin-1")
        if match[1] == b"\2":
            fields[name] = f"{fields[name]}; {text}" if name in fields and len(fields[name]) < 2000 else text
    if "iptc:55" in fields:
        fields["iptc:time"] = f"{fields['iptc:55']}T{fields.get('iptc:60', '000000')}"
    return fields
