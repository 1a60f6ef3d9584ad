import json

import pytest
import safetensors
import torch

from mtsnet_arch import MTSNet, as_network, load_network, save_network
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.errors import InputError
from mtsnet_arch.integrations.spandrel import install
from tests.helpers import write_options


def test_a_card_survives_export_and_is_shown(mtsnet, identity):
    card = {"task": "denoising\x1b[2J", "steps": 7, "scores": {"a": {"psnr": 30.0, "ssim": 0.9}, "b": {"psnr": 2.5}}}
    save_network(load_network(identity), identity, card)
    mtsnet("export", "-w", identity, "-o", "a.SAFETENSORS", "--data", "BSDS", "--data", "T91", "--licence", "MIT")
    lines = [" ".join(line.split()) for line in mtsnet("info", "-w", "a.SAFETENSORS").splitlines()]
    scores = "scores: a psnr 30.0000, ssim 0.9000; b psnr 2.5000"
    assert lines[3:8] == ["task: denoising [2J", "data: BSDS, T91", "steps: 7", scores, "licence: MIT"]


@pytest.mark.parametrize("name", ["a.pth", "a"])
def test_export_refuses_a_suffix_that_it_does_not_write(mtsnet, identity, tmp_path, name):
    with pytest.raises(SystemExit, match=r"suffix.*\.onnx.*\.safetensors"):
        mtsnet("export", "-w", identity, "-o", name)
    assert not (tmp_path / name).exists()


def test_the_authors_terms_survive_fine_tuning_and_export(mtsnet, tmp_path):
    network = MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4], stem_terms=1)
    torch.save({"params": to_released_keys(network.state_dict())}, tmp_path / "theirs.pth")
    mtsnet("train", "-opt", write_options(tmp_path), "--force_yml", "path:pretrain_network_g=theirs.pth")
    for number, weights in enumerate(("theirs.pth", "run.yml", "experiments/run/models/net_g_6.pth", "0.safetensors")):
        mtsnet("export", "-w", weights, "-o", f"{number}.safetensors")
        assert "non-commercial" in mtsnet("info", "-w", f"{number}.safetensors")
        with safetensors.safe_open(tmp_path / f"{number}.safetensors", "pt") as file:
            assert "CC BY-NC 4.0" in json.loads(file.metadata()["card"])["notice"]
    with pytest.raises(SystemExit, match="licence cannot be 'MIT'"):
        mtsnet("export", "-w", "run.yml", "-o", "free.safetensors", "--licence", "MIT")


def test_a_subclass_is_not_mistaken_for_its_parent(tmp_path):
    class Inverting(MTSNet):
        def forward(self, image):
            return 1 - super().forward(image)

    install()
    save_network(as_network(Inverting(4, [1], window_sizes=[4], stem_window_sizes=[4])), tmp_path / "a")
    with pytest.raises(InputError, match=r"'Inverting'.*option file"):
        load_network(tmp_path / "a")
