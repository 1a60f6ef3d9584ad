import json
import os
import re
import shutil
import subprocess
import sysconfig

import pytest

from tests.helpers import REPOSITORY, log_of


def test_the_released_denoiser_scores_as_under_the_plain_reference(mtsnet, shared, tmp_path):
    (tmp_path / "kodak").mkdir()
    for path in sorted((shared / "data/Kodak24").iterdir())[:2]:
        shutil.copy(path, tmp_path / "kodak")
    overrides = (
        f"path:pretrain_network_g={shared}/weights/mts_denoising_sigma25_nb1.pth",
        "datasets:test_1:dataroot_gt=kodak",
    )
    mtsnet("test", "-opt", REPOSITORY / "options/denoise_mtsnet_test.yml", "--force_yml", *overrides)
    (scores,) = json.loads((tmp_path / "results/denoise_mtsnet_test/scores.json").read_text())["sets"].values()
    assert [image["psnr"] for image in scores["images"]] == pytest.approx([29.6339, 32.9834], abs=0.001)
    assert scores["mean"]["psnr"] == pytest.approx(31.3087, abs=0.001)


def test_gopro_goes_from_its_folders_through_a_stage_change(mtsnet, shared, tmp_path):
    (tmp_path / "GoPro").mkdir()
    for part in ("train", "test"):
        (tmp_path / "GoPro" / part).symlink_to(shared / "data/GoPro_sample")
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    printed = subprocess.check_output([REPOSITORY / "scripts/prepare_gopro.sh", "GoPro"], env=environment, text=True)
    assert "Wrote 16 images" in printed
    sizes = "gt_size=128", "iters=[1,1]", "gt_sizes=[64,128]", "mini_batch_sizes=[2,1]", "num_worker_per_gpu=1"
    overrides = *(f"datasets:train:{size}" for size in sizes), "train:total_iter=2", "val:metrics:ssim=~"
    small = "network_g:depths=[1]", "network_g:embed_dim=4"  # another test trains the recipe's own network
    mtsnet("train", "-opt", REPOSITORY / "options/deblur_mtsnet.yml", "--force_yml", *overrides, *small)
    assert re.search(r"From iteration 2: patches of 128.*# psnr: \d", log_of(tmp_path, "deblur_mtsnet"), re.DOTALL)
