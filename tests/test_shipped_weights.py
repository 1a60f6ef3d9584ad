import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from mtsnet_arch import load_network, restore
from mtsnet_arch.checkpoints.named import SHIPPED_FOLDER
from mtsnet_arch.inference.metrics import psnr
from mtsnet_arch.inference.sensing import fingerprint
from mtsnet_arch.kernels.cpu.bfloat16 import PACKING_IS_FASTER
from tests.helpers import save


def score(mtsnet, *arguments):
    return json.JSONDecoder().raw_decode(mtsnet("evaluate", *arguments, "--json"))[0]


def test_they_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.glob("cs-*")) <= 6e6
    assert (SHIPPED_FOLDER / "denoise.safetensors").stat().st_size <= 5e6


@pytest.mark.parametrize("colours", [slice(3), 1], ids=["colour", "grey"])
def test_restore_denoises_a_real_file_with_no_options(mtsnet, tmp_path, colours):
    clean = data.astronaut()[:256, 100:356, colours]
    noisy = (clean + np.random.default_rng(0).normal(0, 25, clean.shape)).round().clip(0, 255).astype(np.uint8)
    mtsnet("restore", save(tmp_path / "photo.png", noisy), "-o", "out")
    before, after = (psnr(*np.atleast_3d(image, clean)) for image in (noisy, Image.open(tmp_path / "out/photo.png")))
    assert after > before + 8


@pytest.mark.parametrize(("sigma", "documented"), [(25, 32.02), (0, 50.26)])
def test_the_denoiser_on_kodak(mtsnet, shared, sigma, documented):
    scores = score(mtsnet, "-w", "denoise", "--gt", shared / "data/Kodak24", "--sigma", sigma)
    assert scores["psnr"] == pytest.approx(documented, abs=0.01)


def test_the_denoiser_on_every_fifth_crop_of_real_noise(mtsnet, shared, tmp_path):
    for side in ("gt", "lq"):
        (tmp_path / side).mkdir()
        for path in sorted((shared / "data/PolyU" / side).iterdir())[::5]:
            shutil.copy(path, tmp_path / side)
    assert score(mtsnet, "-w", "denoise", "--gt", "gt", "--lq", "lq")["psnr"] == pytest.approx(37.86, abs=0.01)


def test_the_denoisers_tiles_are_within_a_grey_level():
    network, clean = load_network("denoise"), torch.tensor(data.astronaut()[:200, :400]).permute(2, 0, 1)[None] / 255
    noisy = clean + torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)) * 50 / 255
    assert 0 < (restore(network, noisy, tile=256) - restore(network, noisy)).abs().max() < 1 / 255


@pytest.mark.skipif(not PACKING_IS_FASTER, reason="needs an AMD processor with AVX512-BF16")
@pytest.mark.parametrize("options", [("denoise", "--sigma", 25), ("cs-30",)], ids=["denoise", "cs-30"])
def test_bfloat16_costs_next_to_nothing(mtsnet, tmp_path, options):
    save(tmp_path / "clean/photo.png", data.astronaut()[:256, 100:356])
    exact, mixed = (
        score(mtsnet, "-w", *options, "--gt", "clean", "--device", "cpu", "--precision", precision)["psnr"]
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(exact - mixed) < 0.02


@pytest.mark.parametrize("percent", [10, 30, 50])
def test_sensing_weights_measure_what_their_names_say(percent):
    assert 0.97 * percent <= 100 * load_network(f"cs-{percent}").true_ratio(256, 512) <= percent


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("cs-10", "f55ee3bef92eedcf6abe3016804de5b701edeaded8a2079422773f1b11a09f11"),
        ("cs-30", "d63d983bd7f66884723d7fdfca0e190fd55e70ee4959340504ac944939d98fd7"),
        ("cs-50", "61ab79525881e419899dcc01f673cf1372f4bff3f59c070157af2c24694871c1"),
    ],
)
def test_the_operators_are_those_that_stored_measurements_name(name, released):
    assert fingerprint(load_network(name)) == released


@pytest.mark.parametrize(("name", "documented"), [("cs-10", 32.03), ("cs-30", 41.20), ("cs-50", 50.62)])
def test_sensing_on_div2k(mtsnet, shared, name, documented):
    scores = score(mtsnet, "-w", name, "--gt", shared / "data/DIV2K_256")
    assert scores["psnr"] == pytest.approx(documented, abs=0.01)
