import json
from urllib.error import URLError

import numpy as np
import pytest
import torch
from basicsr.metrics import calculate_niqe
from torchmetrics.functional import image as functional
from torchvision import models

from mtsnet_arch.errors import InputError
from mtsnet_arch.integrations.quality import load_metric
from tests.helpers import photo, save

CLEAN = photo(192, 200)
NOISY = (CLEAN + np.random.default_rng(0).integers(-10, 10, CLEAN.shape)).astype(np.uint8)


def batch(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].float()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of torch's, and no way out."""

    def refuse(*_, **__):
        raise URLError("offline")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    return tmp_path / "hub/checkpoints"


def test_evaluate_adds_each_metric_as_its_library_computes_it(mtsnet, identity, tmp_path):
    save(tmp_path / "gt/a.png", CLEAN), save(tmp_path / "lq/a.png", NOISY)
    metrics = "--metric", "NIQE", "--metric", "ms-ssim", "--metric", "vif"
    printed = mtsnet("evaluate", "-w", identity, "--gt", "gt", "--lq", "lq", *metrics, "--crop-border", 0, "--json")
    scores, pair = json.JSONDecoder().raw_decode(printed)[0], (batch(NOISY), batch(CLEAN))
    expected = {
        "niqe": calculate_niqe(NOISY[..., ::-1], 0),
        "ms_ssim": float(functional.multiscale_structural_similarity_index_measure(*pair, data_range=255)),
        "vif": float(functional.visual_information_fidelity(*pair)),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("metric", ["niqe", "ms_ssim"])
def test_an_image_too_small_for_a_metric_is_named(mtsnet, identity, tmp_path, metric):
    save(tmp_path / "gt/a.png", photo(100, 100))
    with pytest.raises(SystemExit, match=r"a\.png.*100x100"):
        mtsnet("evaluate", "-w", identity, "--gt", "gt", "--sigma", 5, "--metric", metric)


def test_lpips_says_what_to_fetch_and_then_runs_on_that_file(hub, monkeypatch):
    """The file stands in for AlexNet's ImageNet weights, so this checks the wiring and not published values."""
    name = models.AlexNet_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    with pytest.raises(InputError, match=f"{name}.*put it in {hub}"):
        load_metric("lpips")
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in models.alexnet().state_dict().items()}
    torch.save(
        {
            key: 0.05 * torch.randn(shape) if "features" in key else torch.zeros(1).expand(shape)
            for key, shape in shapes.items()
        },
        hub / name,
    )
    lpips = load_metric("lpips")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    expected = functional.learned_perceptual_image_patch_similarity(batch(NOISY) / 127.5 - 1, batch(CLEAN) / 127.5 - 1)
    assert lpips(NOISY, CLEAN, 0, True) == pytest.approx(float(expected), rel=1e-4) and not lpips.higher_is_better
    assert lpips(CLEAN, CLEAN) == 0 < lpips(NOISY[..., :1], CLEAN[..., :1])
