"""`mtsnet restore` on files as people have them."""

import os
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mtsnet_arch import MTSNet, load_network, save_network
from mtsnet_arch.data.images import Picture, read_size
from mtsnet_arch.data.stores import open_store
from mtsnet_arch.data.writing import write_picture
from mtsnet_arch.inference.files import plan_jobs
from tests.data.encodings import PROFILE, chunk, heic, levels, turned
from tests.helpers import photo, save


@pytest.fixture
def restore(mtsnet, identity):
    return lambda *arguments: mtsnet("restore", "-w", identity, "-o", "out", *arguments)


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


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_pictures_are_upright_exactly_once_with_their_profile(restore, tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", photo(16, 40), exif=turned(6), icc_profile=PROFILE)
    restore(path)
    result = ImageOps.exif_transpose(Image.open(tmp_path / "out/a.png"))
    assert np.abs(np.array(result, int) - np.rot90(photo(16, 40), -1)).mean() < 8
    assert result.info["icc_profile"] == PROFILE and read_size(path) == (40, 16)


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
    for parameter in network.parameters():
        parameter.data.fill_(1e30)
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


def test_phone_formats_keep_their_depth_and_raw_files_are_named(mtsnet, restore, identity, tmp_path, capsys):
    stored, expected = levels([0, 1, 2], 1023)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.HEIC").write_bytes(heic(stored, 10))
    (tmp_path / "in/b.avif").write_bytes(imagecodecs.avif_encode(stored, bitspersample=10, speed=10))
    for unread in ("a.CR2", "c.jxl"):
        (tmp_path / "in" / unread).write_bytes(b"something")
    with pytest.raises(SystemExit):
        restore("in")
    printed = "".join(capsys.readouterr())
    assert "2 of 4" in printed and "a.CR2: it is a camera's raw file" in printed and "c.jxl" in printed
    printed = mtsnet("prepare", "--gt", "in", "-o", "lmdb")
    assert "2 of the 4 pictures" in printed and "a.CR2, c.jxl" in printed
    for name in "ab":
        assert np.array_equal(cv2.imread(tmp_path / f"out/{name}.png", cv2.IMREAD_UNCHANGED)[..., ::-1], expected)
        assert np.array_equal(open_store(tmp_path / "lmdb/gt.lmdb").read(name), expected)
    assert "2 of the 4 pictures" in mtsnet("evaluate", "-w", identity, "--gt", "in", "--sigma", 5)


@pytest.mark.parametrize("suffix", ["png", "JPG", "tif", "webp", "avif", "bmp", "ppm"])
def test_an_output_with_a_pictures_suffix_is_that_file(restore, tmp_path, suffix):
    restore(save(tmp_path / "a.png", photo(24, 32)), "-o", f"new/b.{suffix}", "--side-by-side")
    result = Image.open(tmp_path / f"new/b.{suffix}")
    assert result.format == Image.registered_extensions()[f".{suffix.lower()}"]
    assert np.abs(np.array(result, int) - photo(24, 32)).mean() <= (3 if suffix in ("JPG", "avif") else 0)
    assert Image.open(tmp_path / f"new/b.comparison.{suffix}").size == (64, 24)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "-o", "b.png"], "takes one file"),
        (["in/a.png", "in/a.png", "-o", "b.png"], "takes one file"),
        (["in/a.png", "-o", "b.png", "--format", "jpg"], "disagree"),
        (["in/a.png", "-o", "b.heic"], "cannot be 'heic'"),
        (["in", "--quality", 80], "png is lossless"),
        (["in", "--metadata", "al"], "Did you mean 'all'"),
        (["in", "--strength", 1.5], "from 0 to 1"),
        (["in", "--strength", "nan"], "from 0 to 1"),
    ],
)
def test_options_that_cannot_be_meant_are_refused_before_any_work(restore, tmp_path, arguments, message):
    save(tmp_path / "in/a.png", photo(4, 4))
    with pytest.raises(SystemExit, match=message):
        restore(*arguments)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "identity.safetensors"}


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif"])
def test_quality_trades_size_for_error(restore, tmp_path, suffix):
    source, paths = save(tmp_path / "a.png", photo(48, 48)), [tmp_path / f"{q}.{suffix}" for q in (20, 90)]
    for path in paths:
        restore(source, "-o", path, "--quality", path.stem)
    errors = [np.abs(np.array(Image.open(path), int) - photo(48, 48)).mean() for path in paths]
    assert paths[0].stat().st_size < paths[1].stat().st_size and errors[0] > errors[1]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff", "webp", "avif"])
def test_a_long_profile_is_kept_whole(restore, tmp_path, suffix):
    profile = PROFILE + bytes(range(256)) * 600
    restore(save(tmp_path / "a.jpg", photo(8, 8), icc_profile=profile), "--format", suffix)
    assert Image.open(tmp_path / f"out/a.{suffix}").info["icc_profile"] == profile


def test_the_metadata_option(restore, tmp_path):
    exif = Image.Exif()
    exif.update({315: "An artist", 0x8825: {1: "N"}})
    source = save(tmp_path / "a.jpg", photo(8, 8), exif=exif)
    for options, kept in (([], {315}), (["--metadata", "all"], {315, 0x8825}), (["--metadata", "none"], set())):
        restore(source, "--overwrite", *options)
        assert set(Image.open(tmp_path / "out/a.png").getexif()) == kept


@pytest.mark.parametrize(("scale", "pixels"), [(1, photo(9, 12)), (2, photo(9, 12)[..., 0] * np.uint16(257))])
def test_strength_blends_the_result_with_the_input(mtsnet, tmp_path, scale, pixels):
    upsampler = {"upscale": scale, "upsampler": "pixelshuffledirect"} if scale > 1 else {}
    network = MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4], stem_terms=1, **upsampler)
    for parameter in network.parameters():
        parameter.data += 0.03
    save_network(network, tmp_path / "w")
    results = []
    for strength in (0, 0.25, 1):
        mtsnet("restore", save(tmp_path / "a.png", pixels), "-w", "w", "-o", f"{strength}.png", "--strength", strength)
        results.append(np.array(Image.open(tmp_path / f"{strength}.png"), float))
    none, quarter, whole = results
    assert np.array_equal(none, cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))
    assert np.abs(whole - none).mean() > 4 and np.abs(quarter - (0.75 * none + 0.25 * whole)).max() <= 0.5


def test_planning_takes_a_few_steps_for_each_file_of_one_name(tmp_path, monkeypatch):
    sources = [tmp_path / f"{index:03}/frame.png" for index in range(200)]
    for source in sources:
        source.parent.mkdir()
        source.touch()
    steps, resolve = [], Path.resolve
    monkeypatch.setattr(Path, "resolve", lambda path: steps.append(path) or resolve(path))
    jobs = plan_jobs(sources, tmp_path / "out", compare=True)
    assert [job.target.name for job in jobs] == ["frame.png", *(f"frame-{number}.png" for number in range(2, 201))]
    assert len(steps) < 5 * len(sources)
