"""One list of degradations serves training, validation, `evaluate` and `prepare`."""

import json
import re

import cv2
import numpy as np
import pytest
import torch
from basicsr.metrics import calculate_psnr

from mtsnet_arch.data.degradations import base
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.plugin.options.files import read_option_file
from tests.helpers import REPOSITORY, photo, save, weights

SHIPPED = read_option_file(REPOSITORY / "options/shipped_denoise.yml")["datasets"]["train"]["degradations"]
STEPS = [{"type": "camera_noise", "sigma": [5, 20]}, {"type": "jpeg", "quality": [30, 90]}]


def degraded(phase, steps):
    settings = {"type": "MTSDegradedDataset", "dataroot_lq": "~", "degradations": json.dumps(steps)}
    return [f"datasets:{phase}:{key}={value}" for key, value in settings.items()]


def scored(mtsnet, identity, *options):
    return json.JSONDecoder().raw_decode(mtsnet("evaluate", "-w", identity, "--json", *options))[0]


def test_resuming_is_exact(train, tmp_path):
    train(*degraded("train", SHIPPED))
    expected = weights(tmp_path)
    (tmp_path / "experiments/run/training_states/6.state").unlink()
    assert "3.state" in train(*degraded("train", SHIPPED), resume=True)
    assert torch.equal(weights(tmp_path), expected)


def test_validation_evaluate_and_prepare_make_the_same_images(mtsnet, score, identity, options, tmp_path):
    gt = read_option_file(options)["datasets"]["val"]["dataroot_gt"]
    (tmp_path / "steps.yml").write_text(f"degradations: {json.dumps(STEPS)}")
    direct = scored(mtsnet, identity, "--gt", gt, "--degradations", "steps.yml")
    assert "the degradations of steps.yml" in direct["protocol"] and 10 < direct["psnr"] < 35
    mtsnet("prepare", "--gt", gt, "-o", "made", "--degradations", "steps.yml")
    assert scored(mtsnet, identity, "--gt", "made/gt.lmdb", "--lq", "made/lq.lmdb")["psnr"] == direct["psnr"]
    logged = re.findall(r"# psnr: (\S+)", score(*degraded("val", STEPS)))
    assert float(logged[-1]) == pytest.approx(direct["psnr"], abs=1e-4)


def test_evaluate_compresses_at_each_quality(mtsnet, identity, tmp_path):
    save(tmp_path / "gt/a.png", photo(24, 40))
    clean = cv2.imread(tmp_path / "gt/a.png")
    results = scored(mtsnet, identity, "--gt", "gt", "--jpeg", 20, "--jpeg", 80)["results"]
    for quality, result in zip((20, 80), results, strict=True):
        compressed = cv2.imdecode(cv2.imencode(".jpg", clean, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
        assert result["psnr"] == pytest.approx(calculate_psnr(compressed, clean, 0))
        assert result["jpeg"] == quality and f"JPEG at quality {quality}" in result["protocol"]


def test_prepared_crops_follow_a_recipes_list_and_the_scale(mtsnet, tmp_path):
    save(tmp_path / "gt/a.png", photo(33, 48))
    recipe = REPOSITORY / "options/jpeg_mtsnet.yml"
    mtsnet("prepare", "--gt", "gt", "-o", "made", "--crop", 32, "--scale", 2, "--degradations", recipe)
    images = ImageSet("made/gt.lmdb", "made/lq.lmdb")
    gt, lq = images.read(images.pairs[1])
    assert np.array_equal(gt, photo(33, 48)[:32, 16:]) and lq.shape == (16, 16, 3)


def test_the_documented_step_of_ones_own_works(mtsnet, train, identity, own_file, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "STEPS", dict(base.STEPS))
    page = (REPOSITORY / "docs/degradations.md").read_text()
    imports = own_file("hot.py", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    steps = [{"type": "hot_pixels", "share": 1}]
    train(imports, *degraded("train", steps))
    (tmp_path / "steps.yml").write_text(f"imports: [hot.py]\ndegradations: {json.dumps(steps)}")
    save(tmp_path / "black/a.png", np.zeros((16, 16, 3), np.uint8))
    assert scored(mtsnet, identity, "--gt", "black", "--degradations", "steps.yml")["psnr"] == pytest.approx(0)


def test_faults_are_refused_before_the_first_step(mtsnet, train, options, tmp_path):
    with pytest.raises(SystemExit, match="datasets:train:degradations:1:quality is missing"):
        train(*degraded("train", [{"type": "jpeg"}]))
    with pytest.raises(SystemExit, match="degradations needs type: MTSDegradedDataset"):
        train(f"datasets:train:degradations={json.dumps(STEPS)}")
    with pytest.raises(SystemExit, match="degradations is missing"):
        train(*degraded("train", None))
    assert not list(tmp_path.glob("experiments/*/models/*"))
    with pytest.raises(SystemExit, match="has no `degradations`"):
        mtsnet("prepare", "--gt", "gt", "-o", "made", "--degradations", options)
