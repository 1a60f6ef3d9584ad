import re

import numpy as np
import pytest
import torch
from PIL import Image

from mtsnet_arch import MTSCSNet, save_network
from mtsnet_arch.data.images import Picture
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from mtsnet_arch.inference import sensing, tiling
from mtsnet_arch.networks import bands
from tests.helpers import photo, save


@pytest.fixture
def network(tmp_path):
    network = MTSCSNet(0.3, refiner={"embed_dim": 4, "depths": [1], "window_sizes": [8], "stem_window_sizes": [8]})
    network.refiner.head.weight.data.normal_(std=0.002)
    save_network(network, tmp_path / "w")
    return network


def test_a_picture_comes_back_from_its_file_alone(mtsnet, network, tmp_path):
    path = save(tmp_path / "a.png", photo(70, 90))
    assert f"true ratio {network.true_ratio(70, 90):.2%}" in mtsnet("sense", path, "-o", "a.cs", "-w", "w")
    path.unlink()
    mtsnet("reconstruct", "a.cs", "-o", "b.png", "-w", "w")
    assert np.array_equal(Image.open(tmp_path / "b.png"), to_pixels(network(to_tensor(photo(70, 90))[None])[0]))
    with pytest.raises(SystemExit, match="exists"):
        mtsnet("reconstruct", "a.cs", "-o", "b.png", "-w", "w")


def test_tiles_change_nothing_and_grey_is_charged_in_full(network, monkeypatch):
    picture = Picture(photo(300, 391)[..., :1] * np.uint16(257))
    whole = sensing.sense_picture(network, picture)
    expected = sensing.reconstruct_picture(network, whole).pixels
    monkeypatch.setattr(bands, "WHOLE_VALUES", 1)
    monkeypatch.setattr(tiling, "BANDED_PIXELS", 1)
    monkeypatch.setattr(tiling, "MEMORY_ALLOWANCES", [1])
    assert len(tiling.plan_tiles(network, 300, 391)) > 1
    tiled = sensing.sense_picture(network, picture)
    torch.testing.assert_close(tiled.values, whole.values)
    result = sensing.reconstruct_picture(network, tiled).pixels
    assert result.shape == (300, 391, 1) and np.abs(result.astype(int) - expected).max() <= 1
    assert whole.true_ratio == pytest.approx(3 * network.true_ratio(300, 391))


def test_other_weights_and_damaged_files_are_refused(mtsnet, network, identity, tmp_path):
    mtsnet("sense", save(tmp_path / "a.png", photo(70, 90)), "-o", "a.cs", "-w", "w")
    network.sensing.along_width[0].data[0, 0, 0] += 1e-3
    save_network(network, tmp_path / "other")
    for weights, message in (("other", "other weights"), (identity, "needs an MTSCSNet")):
        with pytest.raises(SystemExit, match=message):
            mtsnet("reconstruct", "a.cs", "-o", "b.png", "-w", weights)
    content = (tmp_path / "a.cs").read_bytes()
    flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
    for damaged in (content[:-4], flipped, content.replace(b'"70"', b'"71"'), b"", identity.read_bytes()):
        (tmp_path / "a.cs").write_bytes(damaged)
        with pytest.raises(SystemExit, match=r"a\.cs is damaged"):
            mtsnet("reconstruct", "a.cs", "-o", "b.png", "-w", "w")
    assert not (tmp_path / "b.png").exists()


def test_scores_come_with_the_true_ratio(mtsnet, network, tmp_path):
    save(tmp_path / "gt/a.png", photo(64, 100))
    printed = mtsnet("evaluate", "-w", "w", "--gt", "gt")
    assert re.search(rf"mean .* {network.true_ratio(64, 100):.2%}\n.*not rounded", printed)
