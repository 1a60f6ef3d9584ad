"""Other projects' checkpoints under --weights."""

import json
import sys

import numpy as np
import pytest
import spandrel
import torch
from basicsr.archs.swinir_arch import SwinIR
from PIL import Image
from spandrel.architectures.NAFNet import NAFNet
from spandrel.architectures.SPAN import SPAN

from mtsnet_arch import load_network, restore
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from mtsnet_arch.errors import InputError
from tests.helpers import photo, save


def nafnet():
    network = NAFNet(width=4, middle_blk_num=1, enc_blk_nums=[1] * 4, dec_blk_nums=[1] * 4)
    for name, parameter in network.named_parameters():
        if name.endswith(("beta", "gamma")):  # at zero, as they start, its blocks do nothing
            parameter.data.fill_(0.5)
    return network


BUILDERS = {
    "SwinIR": lambda: SwinIR(16, 1, 3, 6, [2], [2], 8, 2, upscale=2, upsampler="pixelshuffledirect"),
    "NAFNet": nafnet,
    "SPAN": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=3),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_every_command_takes_what_spandrel_knows(mtsnet, tmp_path, name):
    torch.save({"params": BUILDERS[name]().state_dict()}, tmp_path / "a.pth")
    theirs, pixels = spandrel.ModelLoader().load_from_file(tmp_path / "a.pth"), photo(21, 30)
    expected = to_pixels(theirs(to_tensor(pixels)[None])[0])
    mtsnet("export", "-w", "a.pth", "-o", "a.safetensors", "--task", "a baseline")
    mtsnet("restore", save(tmp_path / "lq/a.png", pixels), "-w", "a.safetensors", "-o", "out")
    assert np.array_equal(Image.open(tmp_path / "out/a.png"), expected)
    printed = mtsnet("evaluate", "-w", "a.pth", "--gt", "out", "--lq", "lq", "--json")
    assert json.JSONDecoder().raw_decode(printed)[0]["psnr"] is None
    facts = dict(line.split(":", 1) for line in mtsnet("info", "-w", "a.safetensors").splitlines() if ":" in line)
    assert (facts["network"].strip(), facts["task"].strip()) == (name, "a baseline")


def test_nafnet_is_tiled_on_its_grid(tmp_path):
    torch.save(nafnet().state_dict(), tmp_path / "a.pth")
    network, image = load_network(tmp_path / "a.pth"), to_tensor(photo(70, 600))[None]
    assert network.size_multiple == (16, 16)
    assert 0 < (restore(network, image, tile=300) - restore(network, image)).abs().max() < 1 / 255


def test_without_spandrel_the_error_names_the_file_and_the_extra(tmp_path, monkeypatch):
    torch.save(nafnet().state_dict(), tmp_path / "a.pth")
    monkeypatch.setitem(sys.modules, "spandrel", None)
    with pytest.raises(InputError, match=r"^[^\n]*a\.pth.*setup\.sh spandrel.*option file that imports it$"):
        load_network(tmp_path / "a.pth")
