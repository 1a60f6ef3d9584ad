import os
import signal
import subprocess
import tracemalloc
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from basicsr.utils.lmdb_util import make_lmdb_from_imgs
from basicsr.utils.matlab_functions import imresize

from mtsnet_arch.data import lmdb_writer
from mtsnet_arch.data import prepare as preparing
from mtsnet_arch.data.bicubic import downscale
from mtsnet_arch.data.images import read_picture
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.stores import open_store
from mtsnet_arch.errors import InputError
from tests.helpers import REPOSITORY, make_pairs, photo, save, start, wait_for


def stored(path):
    store = open_store(path)
    return {unquote(name): store.read(name) for name in store.names()}


def test_awkward_names_and_sizes_are_all_stored(mtsnet, tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_writer, "COMMIT_BYTES", 2**16)  # the map must grow several times
    save(tmp_path / "in/0.png", np.zeros((8, 8, 3), np.uint8))
    names = {"a/1.png": "a/1", "b/1.png": "b/1", "shot.1.png": "shot.1", "雨.png": "雨", "IMG 2.JPG": "IMG 2"}
    names |= {"twin.png": "twin.png", "twin.bmp": "twin.bmp"}
    for index, name in enumerate([*names, "雨" * 80 + ".png"]):
        save(tmp_path / "in" / name, photo(300, 300, index))
    for junk in (".DS_Store", "Thumbs.db", "._x.png", "notes.txt", ".cache/1.png"):
        (tmp_path / "in" / junk).parent.mkdir(exist_ok=True)
        (tmp_path / "in" / junk).write_text("not an image")
    (tmp_path / "in/a/loop").symlink_to(tmp_path / "in")
    assert "Wrote 9 images" in mtsnet("prepare", "--gt", "in", "-o", "out")
    images = stored(tmp_path / "out/gt.lmdb")
    for name, key in names.items():
        assert np.array_equal(images[key], read_picture(tmp_path / "in" / name).pixels)


def test_gopro_frames_give_eight_matching_crops(mtsnet, tmp_path):
    frame = photo(72, 128)
    for sequence in ("GOPR1", "GOPR2"):
        for folder, pixels in (("sharp", frame), ("blur", frame // 2), ("blur_gamma", frame // 3)):
            save(tmp_path / "train" / sequence / folder / "000001.png", pixels)
    mtsnet("prepare", "--gt", "train", "--lq", "train", "-o", "out", "--crop", 52, "--step", 26)
    gt, lq = stored(tmp_path / "out/gt.lmdb"), stored(tmp_path / "out/lq.lmdb")
    assert list(gt) == [f"GOPR{sequence}/000001_s{crop:03}" for sequence in (1, 2) for crop in range(1, 9)]
    assert np.array_equal(gt["GOPR2/000001_s008"], frame[-52:, -52:])
    assert all(np.array_equal(lq[name], gt[name] // 2) for name in gt)


def test_the_rain_and_denoising_scripts(tmp_path):
    for side in ("input", "target"):
        save(tmp_path / f"my rain/train/Rain13K/{side}/1.jpg", photo(8, 8))
    subprocess.run([REPOSITORY / "scripts/prepare_rain13k.sh", "my rain"], cwd=tmp_path, check=True)
    assert list(stored(tmp_path / "datasets/Rain13K_lmdb/train/lq.lmdb")) == ["1"]
    folders = [f"my rain/train/Rain13K/{side}" for side in ("input", "target")]
    subprocess.run([REPOSITORY / "scripts/prepare_denoising.sh", *folders], cwd=tmp_path, check=True)
    assert list(stored(tmp_path / "datasets/denoise_lmdb/gt.lmdb")) == ["1-input/1_s001", "2-target/1_s001"]


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_bicubic_is_basicsrs(scale):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 72, 3), np.uint8)
    expected = (imresize(pixels / 255, 1 / scale) * 255).clip(0, 255)
    assert np.abs(downscale(pixels, scale) - expected).max() < 0.501


def test_crops_of_a_reduced_image_stay_aligned(mtsnet, tmp_path):
    pixels = photo(31, 50)
    save(tmp_path / "in/a.png", pixels)
    mtsnet("prepare", "--gt", "in", "-o", "out", "--scale", 3, "--crop", 18)
    assert np.array_equal(stored(tmp_path / "out/gt.lmdb")["a_s006"], pixels[12:30, 30:48])
    assert np.array_equal(stored(tmp_path / "out/lq.lmdb")["a_s006"], downscale(pixels[:30, :48], 3)[4:, 10:])


def test_a_killed_preparation_publishes_nothing_and_completes_when_rerun(mtsnet, tmp_path):
    save(tmp_path / "in/0.png", photo(400, 400))
    for index in range(1, 150):
        os.link(tmp_path / "in/0.png", tmp_path / f"in/{index}.png")
    command = "prepare", "--gt", "in", "-o", "out", "--scale", 2
    process = start(tmp_path, "-m", "mtsnet_arch", *command)
    wait_for((tmp_path / "out/.preparing/lq.lmdb/data.mdb").exists, process)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not list(tmp_path.glob("out/*.lmdb"))
    assert "Wrote 150 images" in mtsnet(*command)


def test_a_kill_between_the_two_moves_is_mended(mtsnet, tmp_path, monkeypatch):
    make_pairs(tmp_path)
    command, rename = ("prepare", "--gt", "gt", "--lq", "lq", "-o", "out"), Path.rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "rename", lambda path, target: 1 / 0 if path.name == "gt.lmdb" else rename(path, target))
        mtsnet(*command)
    mtsnet(*command)
    assert len(ImageSet(tmp_path / "out/gt.lmdb", tmp_path / "out/lq.lmdb").pairs) == 5
    with pytest.raises(SystemExit, match=r"gt\.lmdb exists"):
        mtsnet(*command)


def test_a_damaged_image_is_named_and_nothing_is_published(mtsnet, tmp_path):
    make_pairs(tmp_path)
    os.truncate(tmp_path / "gt/3.png", 300)
    with pytest.raises(SystemExit, match=r"3\.png"):
        mtsnet("prepare", "--gt", "gt", "-o", "out")
    assert not list(tmp_path.glob("out/**/*.lmdb"))


def test_basicsrs_own_lmdb_is_read_and_a_cut_copy_refused(tmp_path):
    save(tmp_path / "shot.1.png", photo(64, 64))
    for name in ("whole.lmdb", "cut.lmdb"):
        make_lmdb_from_imgs(str(tmp_path), str(tmp_path / name), ["shot.1.png"], ["shot.1"], map_size=2**20)
    assert np.array_equal(stored(tmp_path / "whole.lmdb")["shot.1"], photo(64, 64))
    os.truncate(tmp_path / "cut.lmdb/data.mdb", 3 * 4096)
    with pytest.raises(InputError, match="not whole"):
        open_store(tmp_path / "cut.lmdb")


def test_the_crops_of_one_photo_are_never_all_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_writer, "COMMIT_BYTES", 2**20)
    monkeypatch.setattr(preparing, "BATCH_PIXELS", 2**16)
    monkeypatch.setattr(preparing, "MOST_WORKERS", 2)
    save(tmp_path / "in/a.png", photo(320, 320))
    tracemalloc.start()
    _, count = preparing.prepare([tmp_path / "in"], [], tmp_path / "out", preparing.Recipe(128, 8, compress=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 25**2 and peak < count * 128 * 128 * 3 / 5
    assert np.array_equal(open_store(tmp_path / "out/gt.lmdb").read("a_s027"), photo(320, 320)[8:136, 8:136])
