"""`mtsnet restore` on files as people have them."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps

from mtsnet_arch import MTSNet, load_network, save_network
from mtsnet_arch.data.images import Picture, read_picture, read_size
from mtsnet_arch.data.writing import write_picture
from tests.helpers import photo, save

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def restore(mtsnet, identity):
    return lambda *arguments: mtsnet("restore", "-w", identity, "-o", "out", *arguments)


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (63, 65)])
def test_any_size(restore, tmp_path, size):
    restore(save(tmp_path / "a.bmp", photo(*size)))
    assert np.array_equal(Image.open(tmp_path / "out/a.png"), photo(*size))


@pytest.mark.parametrize(
    ("mode", "kept"), [("L", "L"), ("1", "L"), ("P", "RGB"), ("RGBA", "RGBA"), ("LA", "LA"), ("CMYK", "RGB")]
)
def test_colour_modes(restore, tmp_path, mode, kept):
    image = Image.fromarray(np.dstack([photo(9, 12), photo(9, 12, 1)[..., 0]]))
    image = (image if "A" in mode else image.convert("RGB")).convert(mode)
    image.save(tmp_path / "a.tif")
    restore("a.tif")
    result = Image.open(tmp_path / "out/a.png")
    assert result.mode == kept and np.array_equal(result, image.convert(kept))


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_alpha_and_profile_are_kept(restore, tmp_path, suffix, channels):
    values = np.random.default_rng(0).integers(0, 65536, (7, 9, channels), np.uint16)
    colours = 1 if channels < 3 else 3
    write_picture(
        tmp_path / "a.png", Picture(values[..., :colours], None if channels % 2 else values[..., colours:], PROFILE)
    )
    restore("a.png", "--format", suffix)
    path = tmp_path / f"out/a.{suffix}"
    if suffix == "png":
        order = [[0], [0, 3], [2, 1, 0], [2, 1, 0, 3]][channels - 1]
        result, profile = (
            np.atleast_3d(cv2.imread(path, cv2.IMREAD_UNCHANGED))[..., order],
            Image.open(path).info["icc_profile"],
        )
    else:
        with tifffile.TiffFile(path) as file:
            result, profile = np.atleast_3d(file.asarray()), file.pages[0].iccprofile
    assert result.dtype == np.uint16 and np.array_equal(result, values) and profile == PROFILE


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_deep_tiff_layouts(tmp_path, planar, channels):
    values = np.random.default_rng(0).integers(0, 65536, (7, 9, channels), np.uint16)
    stored = values if planar == "contig" else values.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=planar, byteorder=">")
    pixels, alpha, _ = read_picture(tmp_path / "a.tif")
    assert np.array_equal(pixels if alpha is None else np.dstack([pixels, alpha]), values)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_pictures_are_upright_exactly_once_with_their_profile(restore, tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", photo(16, 40), exif=turned(6), icc_profile=PROFILE)
    restore(path)
    result = ImageOps.exif_transpose(Image.open(tmp_path / "out/a.png"))
    assert np.abs(np.array(result, int) - np.rot90(photo(16, 40), -1)).mean() < 8
    assert result.info["icc_profile"] == PROFILE and read_size(path) == (40, 16)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_at_every_depth(tmp_path, orientation):
    expected = np.array(
        ImageOps.exif_transpose(Image.open(save(tmp_path / "a.png", photo(4, 6), exif=turned(orientation))))
    )
    for shallow in (tmp_path / "a.png", save(tmp_path / "a.tif", photo(4, 6), exif=turned(orientation))):
        assert np.array_equal(read_picture(shallow).pixels, expected)
    deep = photo(4, 6) * np.uint16(257)
    tifffile.imwrite(tmp_path / "deep.tif", deep, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    planes = {"planarconfig": "separate", "extratags": [(274, "H", 1, orientation)]}
    tifffile.imwrite(tmp_path / "planar.tif", deep.transpose(2, 0, 1), photometric="rgb", **planes)
    write_picture(tmp_path / "deep.png", Picture(deep))
    content, exif = (tmp_path / "deep.png").read_bytes(), turned(orientation).tobytes()[6:]
    (tmp_path / "deep.png").write_bytes(content[:33] + chunk(b"eXIf", exif) + content[33:])
    for name in ("deep.tif", "planar.tif", "deep.png"):
        assert np.array_equal(read_picture(tmp_path / name).pixels, expected * np.uint16(257))
        assert read_size(tmp_path / name) == expected.shape[:2]


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def test_failures_are_listed_and_the_rest_restored(restore, tmp_path, capsys):
    for name in ("a.png", "sub/b.jpg", "cut.png", "z.png"):
        save(tmp_path / "in" / name, photo(40, 40))
    os.truncate(tmp_path / "in/cut.png", 500)
    for name in ("pages.tif", "moving.gif", "moving.webp"):
        save(tmp_path / "in" / name, photo(8, 8), save_all=True, append_images=[Image.fromarray(photo(8, 8, 1))])
    for side in (20_000, 200_000):
        header = chunk(b"IHDR", struct.pack(">IIBB3x", side, side, 8, 2))
        (tmp_path / f"in/huge{side}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(SystemExit) as stop:
        restore("in")
    errors = capsys.readouterr().err
    assert stop.value.code == 1 and "cut.png" in errors
    assert errors.count("several frames") == 3 and errors.count("limit of 300,000,000 pixels") == 2
    written = {path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/**/*.*")}
    assert written == {"a.png", "sub/b.png", "z.png"}


def test_nothing_is_overwritten(mtsnet, restore, identity, tmp_path):
    for index, name in enumerate(("in/a.jpg", "in/a.png", "other/a.png")):
        save(tmp_path / name, photo(8, 8, index))
    restore("in", "other")
    assert {path.name for path in tmp_path.glob("out/*")} == {"a.png", "a.jpg.png", "a-2.png"}
    assert np.array_equal(Image.open(tmp_path / "out/a.png"), photo(8, 8, 1))

    before = {path: path.stat().st_ino for path in (*tmp_path.glob("in/*"), *tmp_path.glob("out/*"))}
    for output in ("out", "in"):
        with pytest.raises(SystemExit):
            mtsnet("restore", "in", "-w", identity, "-o", output)
    assert before == {path: path.stat().st_ino for path in before}
    restore("in", "--overwrite")
    assert (tmp_path / "out/a.png").stat().st_ino != before[tmp_path / "out/a.png"]


def test_results_inside_the_input_folder_are_not_restored_again(restore, tmp_path):
    save(tmp_path / "a.png", photo(8, 8))
    restore(".", "--side-by-side")
    assert "1 of 1" in restore(".", "--overwrite")
    assert Image.open(tmp_path / "out/a.comparison.png").size == (16, 8)


def test_a_format_that_would_lose_alpha_is_refused(restore, tmp_path, capsys):
    with pytest.raises(SystemExit):
        restore(save(tmp_path / "a.png", np.zeros((4, 4, 4), np.uint8)), "--format", "jpg")
    assert "cannot hold alpha" in capsys.readouterr().err


def test_flat_pictures_are_finite_and_non_finite_output_is_never_saved(mtsnet, identity, tmp_path, capsys):
    for level in (0, 20, 255):
        save(tmp_path / f"in/{level}.png", np.full((30, 30, 3), level, np.uint8))
    save_network(MTSNet(), tmp_path / "random")
    assert "3 of 3" in mtsnet("restore", "in", "-w", "random", "-o", "fine")
    network = load_network(identity)
    network.head.bias.data[1] = torch.inf
    save_network(network, tmp_path / "broken")
    with pytest.raises(SystemExit):
        mtsnet("restore", "in", "-w", "broken", "-o", "out")
    assert capsys.readouterr().err.count("not finite") == 3 and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--precision", "float16", "--device", "cpu"], "float16 is not supported on the CPU"),
        (["--precision", "bfloat16", "--device", "cpu"], "lacks AVX512-BF16"),
        (["--device", "cuda:99"], "no device"),
    ],
)
def test_what_the_machine_cannot_do_is_said(restore, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr("mtsnet_arch.kernels.cpu.vectors.HAS_BFLOAT16", False)
    with pytest.raises(SystemExit, match=message):
        restore(save(tmp_path / "a.png", photo(4, 4)), *options)


def test_a_grey_upsampler_enlarges_colour_and_alpha(mtsnet, tmp_path):
    save_network(MTSNet(4, [1], in_chans=1, upscale=3, upsampler="pixelshuffledirect"), tmp_path / "w")
    mtsnet(
        "restore",
        save(tmp_path / "a.png", np.dstack([photo(5, 6), np.full((5, 6), 77, np.uint8)])),
        "-w",
        "w",
        "-o",
        "out",
    )
    result = np.array(Image.open(tmp_path / "out/a.png"))
    assert result.shape == (15, 18, 4) and (result[..., 3] == 77).all() and (result[..., 0] != result[..., 1]).any()


def test_every_awkward_sample_file(restore, shared, tmp_path, capsys):
    folder = shared / "data/image_formats"
    with pytest.raises(SystemExit):
        restore(folder)
    assert capsys.readouterr().err.count("failed:") == 1
    sources = [path for path in folder.glob("*/*.*") if path.name != "multipage.tiff"]
    assert len(sources) == len(list(tmp_path.glob("out/*/*"))) == 27
    for source in sources:
        target = tmp_path / "out" / source.relative_to(folder).with_suffix(".png")
        before, after = ImageOps.exif_transpose(Image.open(source)), Image.open(target)
        assert np.array_equal(before.convert("RGBA"), after.convert("RGBA")), source
        if "16" in source.name:
            assert np.array_equal(*(cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in (source, target))), source
        assert (target.read_bytes()[25] in (0, 4)) == any(word in source.name for word in ("n0g", "n4a", "cropped"))
