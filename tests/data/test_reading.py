"""Every encoding of a picture gives what its plain twin gives, or is refused by name with the cause."""

import io
import multiprocessing
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from mtsnet_arch.data.images import read_picture, read_size
from mtsnet_arch.errors import InputError
from tests.data.encodings import FAMILIES, GREY, PROFILE, RGB, by_pillow, chunk, heic, png, tiff
from tests.helpers import photo


@pytest.fixture
def stored(tmp_path):
    """Always the same path, so a reader that remembered a file would be caught."""

    def write(content, name="picture.png"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("family", FAMILIES)
def test_every_encoding_gives_its_plain_twin(stored, family, capfd, caplog):
    wrong = []
    for name, content, expected, tolerance in family():
        picture = read_picture(path := stored(content))
        samples, level = np.atleast_3d(picture.samples()), np.iinfo(expected.dtype).max // 255
        if (samples.shape, samples.dtype, read_size(path)) != (expected.shape, expected.dtype, expected.shape[:2]):
            wrong.append((name, samples.shape, samples.dtype))
        elif (error := np.abs(samples.astype(int) - expected).max()) > tolerance * level or picture.icc_profile:
            wrong.append((name, error))
    assert not wrong
    assert not capfd.readouterr().err and not caplog.text


def shown(values, profile):
    """As a viewer on an sRGB screen shows them."""
    image = Image.fromarray(values.squeeze())
    if profile is None:
        return np.array(image.convert("RGB"), int)
    srgb = ImageCms.createProfile("sRGB")
    return np.array(ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"), int)


def looks(values, exponent=None, to_srgb=None):
    """The same from the standards' formulae. No exponent means sRGB's curve."""
    signal = np.broadcast_to(values, RGB.shape) / 255
    light = (
        signal**exponent if exponent else np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    )
    light = (light if to_srgb is None else light @ np.transpose(to_srgb)).clip(0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def tagged_colours():
    p3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
    adobe = [[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]]
    p3_points = (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    srgb_points = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
    linear, usual = (chunk(b"gAMA", struct.pack(">I", gamma)) for gamma in (100000, 45455))
    yield "gamma", png(RGB, before=linear), looks(RGB, 1)
    yield "grey gamma", png(GREY, before=linear), looks(GREY, 1)
    yield "points", png(RGB, before=usual + chunk(b"cHRM", struct.pack(">8I", *p3_points))), looks(RGB, 2.2, p3)
    yield "sRGB spelt out", png(RGB, before=usual + chunk(b"cHRM", struct.pack(">8I", *srgb_points))), None
    yield "sRGB outranks gamma", png(RGB, before=chunk(b"sRGB", b"\0") + linear), None
    yield "png codes", png(RGB, before=chunk(b"cICP", bytes([12, 13, 0, 1])) + linear), looks(RGB, None, p3)
    yield "avif codes", imagecodecs.avif_encode(RGB, primaries=12, transfer=8, speed=10), looks(RGB, 1, p3)
    yield "heic codes", heic(RGB, color_primaries=12, transfer_characteristics=13), looks(RGB, None, p3)
    fractions = [number for point in p3_points for number in (point, 100000)]
    tags = [(301, "H", 256, tuple(range(0, 65536, 257))), (318, "2I", 2, fractions[:4]), (319, "2I", 6, fractions[4:])]
    yield "tiff tags", tiff(RGB, extratags=tags), looks(RGB, 1, p3)
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 65535, 0xA005: {1: "R03"}}
    content = by_pillow(RGB, "JPEG", exif=exif)
    yield "a camera's Adobe RGB", content, looks(np.array(Image.open(io.BytesIO(content))), 2.2, adobe)


def test_every_way_of_tagging_colour_becomes_a_profile(stored):
    for name, content, expected in tagged_colours():
        pixels, _, profile, _ = read_picture(stored(content))
        assert profile is None if expected is None else np.abs(shown(pixels, profile) - expected).max() < 2, name


@pytest.mark.parametrize(("transfer", "paper_white"), [(16, 0.58), (18, 0.75)])
def test_hdr_keeps_its_values_and_says_so_in_its_profile(stored, transfer, paper_white):
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, 2)
    pixels, _, profile, _ = read_picture(stored(png(ramp, before=chunk(b"cICP", bytes([9, transfer, 0, 1])))))
    assert np.array_equal(pixels, ramp) and b"cicp" + bytes([0, 0, 0, 0, 9, transfer, 0, 1]) in profile
    first_white = (shown(np.vstack([pixels, pixels]), profile)[0, :, 1] == 255).argmax()
    assert abs(first_white / 255 - paper_white) < 0.01


def test_embedded_profiles_are_kept(stored):
    bmp = bytearray(imagecodecs.bmp_encode(np.dstack([RGB, GREY])))
    old_start, old_size = struct.unpack_from("<II", bmp, 10)
    bmp[14 + old_size : old_start] = bytes(124 - old_size)
    struct.pack_into("<II", bmp, 10, 138, 124)
    struct.pack_into("<4s52xII", bmp, 70, b"DEBM", len(bmp) - 14, len(PROFILE))
    contents = [by_pillow(RGB, name, icc_profile=PROFILE) for name in ("PNG", "JPEG", "TIFF", "WEBP", "AVIF")]
    for content in (*contents, heic(RGB, icc_profile=PROFILE), bmp + PROFILE):
        assert read_picture(stored(content)).icc_profile == PROFILE


def refusals():
    deep = RGB * np.uint16(257)
    yield "has 6 bands", tiff(np.dstack([deep, deep]), photometric="minisblack")
    yield "has 3 bands", tiff(RGB, photometric="minisblack")
    yield "has 2 bands", tiff(RGB[..., :2], extrasamples=[0])
    yield "32-bit floating-point", tiff(RGB.astype("f4"))
    yield "16-bit floating-point", tiff(RGB.astype("f2"))
    yield "16-bit signed", tiff(GREY.astype("i2"))
    yield "32-bit values", tiff(GREY.astype("u4"))
    yield "raw file", tiff(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    yield "CFA", tiff(GREY, photometric="cfa")
    yield "H.273 primaries 10", png(RGB, before=chunk(b"cICP", bytes([10, 17, 0, 1])))
    yield "it is not PNG, JPEG", b"<svg></svg>"
    yield "empty", b""
    for name in ("PNG", "TIFF", "GIF", "WEBP", "AVIF"):
        yield "several frames", by_pillow(RGB, name, save_all=True, append_images=[Image.fromarray(~RGB)])
    yield "several frames", by_pillow(RGB, "PPM") * 2
    burst, file = pillow_heif.from_pillow(Image.fromarray(RGB)), io.BytesIO()
    burst.add_from_pillow(Image.fromarray(~RGB))
    burst.save(file)
    yield "several frames", file.getvalue()
    limit, size = "limit of 300,000,000 pixels", struct.pack(">HH", *RGB.shape[:2])
    yield limit, by_pillow(RGB, "JPEG").replace(size, struct.pack(">HH", 20000, 20000), 1)
    yield limit, b"P6 20000 20000 255\n"
    yield limit, (bmp := by_pillow(RGB, "BMP"))[:18] + struct.pack("<II", 20000, 20000) + bmp[26:]


def test_what_cannot_be_read_is_refused_by_name_with_the_cause(stored):
    for cause, content in refusals():
        with pytest.raises(InputError, match=rf"picture\.png: .*{cause}"):
            read_picture(stored(content))
    with pytest.raises(InputError, match=r"a\.NEF: it is a camera's raw file"):
        read_size(stored(tiff(RGB), "a.NEF"))


@pytest.fixture(scope="module")
def photos():
    pixels = photo(96, 128)
    contents = {name: by_pillow(pixels, name) for name in ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")}
    return contents | {
        "AVIF": by_pillow(pixels, "AVIF", speed=10),
        "HEIC": heic(pixels),
        "deflated TIFF": tiff(pixels, compression="zlib", rowsperstrip=16),
        "TIFF with its directory last": by_pillow(pixels, "TIFF", compression="tiff_lzw"),
        "progressive JPEG": by_pillow(pixels, "JPEG", progressive=True),
        "JPEG with restarts": by_pillow(pixels, "JPEG", quality=98, restart_marker_rows=1),
    }


def is_refused(path):
    try:
        read_picture(path)
    except InputError as error:
        return path.name in str(error)
    return False


def test_no_file_that_is_cut_short_is_half_read(stored, photos):
    cuts = [(name, int(len(content) * part)) for name, content in photos.items() for part in (0.01, 0.3, 0.6, 0.95)]
    assert not [(name, end) for name, end in cuts if not is_refused(stored(photos[name][:end]))]


def test_damage_to_a_format_with_checksums_is_refused(stored, photos):
    for name in ("PNG", "deflated TIFF"):
        content, middle = photos[name], len(photos[name]) // 2
        for hole in (bytes(2000), b""):
            assert is_refused(stored(content[:middle] + hole + content[middle + 2000 :])), (name, len(hole))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_threads_and_forked_workers_read_alike(stored, photos):
    paths = [stored(content, name) for name, content in photos.items()]
    expected = [read_picture(path).pixels for path in paths]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(read_picture, paths * 2))
    with multiprocessing.get_context("fork").Pool(1) as workers:
        results += workers.map_async(read_picture, paths).get(60)
    assert all(np.array_equal(result.pixels, pixels) for result, pixels in zip(results, expected * 3, strict=True))


def test_pillows_limit_is_neither_changed_nor_ours(stored, photos, monkeypatch):
    code = "from PIL import Image; a = Image.MAX_IMAGE_PIXELS; import mtsnet_arch.data.prepare; "
    subprocess.run([sys.executable, "-c", code + "assert a == Image.MAX_IMAGE_PIXELS"], check=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert {read_picture(stored(content)).pixels.shape for name, content in photos.items() if name != "WEBP"} == {
        (96, 128, 3)
    }
    assert Image.MAX_IMAGE_PIXELS == 100


def test_training_photos_have_the_pixels_that_pillow_reads(shared):
    for path in sorted((shared / "data/BSDS_train").glob("*.jpg"))[:30]:
        assert np.array_equal(read_picture(path).pixels, Image.open(path))
