"""Files written at each format version. They must open in every later release, so never write them anew."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mtsnet_arch import load_network
from mtsnet_arch.data.stores import open_store
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from tests.helpers import photo, write_options

V1 = Path(__file__).parent / "v1"


def test_a_stored_run_resumes_to_the_stored_weights(mtsnet, tmp_path):
    shutil.copytree(V1 / "run", tmp_path / "experiments/run")
    mtsnet("train", "-opt", write_options(tmp_path), "--auto_resume")
    resumed, stored = (
        load_network(path) for path in ("experiments/run/models/net_g_6.pth", V1 / "finished.safetensors")
    )
    torch.testing.assert_close(resumed.state_dict(), stored.state_dict())


def test_stored_measurements_reconstruct(mtsnet, tmp_path):
    mtsnet("reconstruct", V1 / "photo.cs", "-o", "photo.png", "-w", "cs-10")
    expected = to_pixels(load_network("cs-10")(to_tensor(photo(40, 50))[None])[0])
    assert np.abs(np.array(Image.open(tmp_path / "photo.png"), int) - expected).max() <= 1


def test_a_stored_lmdb_reads():
    assert np.array_equal(open_store(V1 / "gt.lmdb").read("%E9%9B%A8%2E1"), photo(8, 8))
