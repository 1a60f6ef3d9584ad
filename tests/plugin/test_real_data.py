import re
import subprocess

import pytest

from tests.helpers import REPOSITORY, finish, log_of, start


def test_the_released_denoiser_scores_as_published(shared, tmp_path):
    overrides = (
        f"path:pretrain_network_g={shared}/weights/mts_denoising_sigma25_nb1.pth",
        f"datasets:test_1:dataroot_gt={shared}/data/Kodak24",
    )
    command = REPOSITORY / "basicsr/test.py", "-opt", REPOSITORY / "options/denoise_mtsnet_test.yml"
    output = finish(start(tmp_path, *command, "--force_yml", *overrides, OMP_NUM_THREADS=2))
    assert float(re.search(r"# psnr: (\S+)", output)[1]) == pytest.approx(32.494, abs=0.005)


def test_gopro_goes_from_its_folders_through_a_stage_change(shared, tmp_path):
    (tmp_path / "GoPro").mkdir()
    for part in ("train", "test"):
        (tmp_path / "GoPro" / part).symlink_to(shared / "data/GoPro_sample")
    printed = subprocess.check_output([REPOSITORY / "scripts/prepare_gopro.sh", "GoPro"], cwd=tmp_path, text=True)
    assert "Wrote 16 images" in printed
    sizes = {
        "gt_size": 128,
        "batch_size_per_gpu": 2,
        "iters": [1, 1],
        "gt_sizes": [64, 128],
        "mini_batch_sizes": [2, 1],
    }
    overrides = [f"datasets:train:{key}={value}" for key, value in sizes.items()]
    command = REPOSITORY / "basicsr/train.py", "-opt", REPOSITORY / "options/deblur_mtsnet.yml"
    finish(start(tmp_path, *command, "--force_yml", *overrides, "train:total_iter=2", OMP_NUM_THREADS=2))
    assert re.search(r"From iteration 2: patches of 128.*# psnr: \d", log_of(tmp_path, "deblur_mtsnet"), re.DOTALL)
