"""The data sets, `evaluate` and `prepare` give the samples of the first release, whose code made these digests."""

import hashlib

import numpy as np
import pytest
import torch
from basicsr.data import build_dataset

from mtsnet_arch import MTSNet
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.inference.evaluation import Evaluation
from tests.helpers import save

NOISE = {"type": "MTSGaussianNoiseDataset"}
TRAIN = {"phase": "train", "gt_size": 24}
SOME = {"quantise_probability": 0.5, "grey_probability": 0.5}
PAIRS = {"type": "MTSPairedDataset", "dataroot_lq": "lq"}


def digest(arrays):
    return hashlib.sha256(
        b"".join(repr(tuple(a.shape)).encode() + np.asarray(a).tobytes() for a in arrays)
    ).hexdigest()[:12]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """In colour, grey and smaller than a patch, and of 16 bits."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.RandomState(0)
    for side in ("gt", "lq"):
        save(tmp_path / side / "a.png", rng.randint(256, size=(41, 50, 3)).astype(np.uint8))
        save(tmp_path / side / "b.png", rng.randint(256, size=(19, 31)).astype(np.uint8))
        save(tmp_path / side / "c.png", rng.randint(65536, size=(30, 30)).astype(np.uint16))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (NOISE | TRAIN | {"sigma_range": 25}, "3d7addb75f0a"),
        (NOISE | TRAIN | SOME | {"sigma_type": "random", "sigma_range": [50, 5]}, "992e2b203dd2"),
        (NOISE | TRAIN | {"sigma_type": "random", "sigma_range": [9, 9], "grey_probability": 1}, "43a479f70be0"),
        (NOISE | TRAIN | SOME | {"sigma_type": "choice", "sigma_range": [0, 15], "scale": 2}, "1204ff1f6242"),
        (NOISE | TRAIN | SOME | {"sigma_range": [2000], "in_ch": 1, "use_rot": False}, "9215235670ce"),
        (NOISE | {"sigma_test": 25}, "bc7ef0b091ab"),
        (NOISE | {"sigma_test": 15, "quantise_probability": 1, "scale": 3, "in_ch": 1}, "f62e6b6531c3"),
        (TRAIN | {"type": "MTSCleanDataset", "scale": 4}, "9c7167cbf795"),
        (TRAIN | {"type": "MTSCleanDataset"}, "11190df9cf8d"),
        ({"type": "MTSCleanDataset", "scale": 2}, "fd669b8470bf"),
        (TRAIN | PAIRS, "ea779f974e5f"),
        (PAIRS, "101dd9bcc25d"),
    ],
)
def test_data_sets(settings, expected):
    dataset = build_dataset({"name": "set", "phase": "val", "dataroot_gt": "gt"} | settings)
    torch.manual_seed(0)
    samples = [dataset[index % 3] for index in range(12)]
    assert digest(sample[side].numpy() for sample in samples for side in ("gt", "lq")) == expected


@pytest.mark.parametrize(
    ("upscale", "sigma", "expected"), [(1, 25, "afa451211ad6"), (2, None, "e1014c2baeb8"), (2, 10, "7bdea7f2bcef")]
)
def test_evaluate(upscale, sigma, expected):
    network = MTSNet(4, [1], upscale=upscale, upsampler="pixelshuffledirect" * (upscale > 1))
    evaluation = Evaluation(network, ImageSet("gt"), sigma)
    samples = [evaluation.run(pair) for pair in evaluation.images.pairs]
    assert digest(sample.degraded.numpy() for sample in samples) == expected


def test_prepare(tmp_path):
    images = ImageSet(*prepare([tmp_path / "gt"], [], tmp_path / "out", Recipe(24, 12, 3))[0])
    assert digest(side for pair in images.pairs for side in images.read(pair)) == "dacb259e85e6"
