import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mtsnet_arch import MTS, MTSCSNet, MTSNet, MTSUNet, VanillaCNN, VanillaMTSNet
from mtsnet_arch.layers.stages import Backlog, Local, run_stages, total_backlog
from mtsnet_arch.networks import bands

NARROW = {"num_heads": 1, "mlp_ratio": 1}  # torch convolves float64 one group at a time
SMALL = {"window_sizes": [[4, 16], [8]], "stem_window_sizes": [8], "stem_terms": 1, "num_terms": 1, **NARROW}
NETWORKS = {
    "one block": lambda: MTSNet(4, num_terms=1, stem_terms=1, **NARROW),
    "three blocks": lambda: MTSNet(8, [2, 1, 2], resi_connection="3conv", img_range=2, **SMALL),
    "windows of one pixel": lambda: MTSNet(4, [2], window_sizes=[1], stem_window_sizes=[1]),
    "no gate": lambda: MTSNet(4, [2], use_gate=False, **SMALL),
    "odd windows": lambda: MTSNet(4, [2], window_sizes=[(3, 2), (5, 4)], stem_window_sizes=[3]),
    "pixelshuffle": lambda: MTSNet(4, [1, 1], upscale=3, upsampler="pixelshuffle", **SMALL),
    "pixelshuffledirect": lambda: MTSNet(4, [1], upscale=4, upsampler="pixelshuffledirect", **SMALL),
    "nearest+conv": lambda: MTSNet(4, [1], upscale=2, upsampler="nearest+conv", resi_connection="3conv", **SMALL),
    "U": lambda: MTSUNet([2, 4, 4], [1, 2, 2], **NARROW),
    "deep U with odd windows": lambda: MTSUNet([2, 3, 2, 4], [2, 1, 1, 1], window_sizes=[(3, 2)], **NARROW),
    "vanilla": lambda: VanillaMTSNet(4, 1),
    "vanilla ending in MTS": lambda: VanillaMTSNet(4, 1, last_layer="mts"),
    "vanilla CNN": lambda: VanillaCNN(4, 1),
    "sensing": lambda: MTSCSNet(0.1, 2, init="random", refiner={"embed_dim": 4, "depths": [1], **NARROW}),
    "sensing in rounds": lambda: MTSCSNet(
        0.1, 2, init="random", refiner={"embed_dim": 4, "depths": [1], **SMALL}, num_rounds=2
    ),
}


def banded(network, image):
    """The output when every image counts as large, and how many pipelines ran."""
    runs, run = [], bands.Pipeline.__call__
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(bands, "WHOLE_VALUES", 1)
        patch.setattr(bands.Pipeline, "__call__", lambda *arguments: runs.append(1) or run(*arguments))
        return network(image), len(runs)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("height", [65, 130, 200])
def test_bands_give_the_whole_result(name, height):
    network, image = NETWORKS[name]().double(), torch.rand(2, 3, height, 9, dtype=torch.float64)
    output, runs = banded(network, image)
    assert runs == (2 if name == "sensing in rounds" else 1)
    torch.testing.assert_close(output, network(image), atol=1e-11, rtol=1e-11)


@given(st.integers(65, 700), st.integers(1, 70), st.sampled_from(["three blocks", "windows of one pixel", "U"]))
def test_bands_through_the_kernels(height, width, name):
    torch.manual_seed(0)
    network, image = NETWORKS[name](), torch.rand(1, 3, height, width)
    torch.testing.assert_close(banded(network, image)[0], network(image), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["one block", "three blocks", "pixelshuffle", "vanilla", "U"])
@pytest.mark.parametrize("rows", [64, 192])
def test_the_rows_held_are_those_that_the_plan_counts(name, rows):
    def held(stage):
        if isinstance(stage, Local):
            kept = [*stage.last_rows, *(piece for waiting in stage.inputs for piece in waiting.pieces)]
            return sum(piece.shape[2] for piece in kept)
        return sum(map(held, [stage.entry, *stage.stages, stage.merge]))

    stages = NETWORKS[name]().stages()
    for _ in range(10):
        torch.no_grad()(run_stages)(stages, [torch.rand(1, 3, rows, 64)])
    assert sum(map(held, stages)) == total_backlog(stages, Backlog()).held


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean()


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.blocks.append(Centred()),
        lambda network: network.blocks.append(nn.Conv2d(4, 4, 5, padding=2)),
        lambda network: network.blocks.append(MTS(4, 4, [128])),
        lambda network: setattr(network, "head", nn.Sequential(MTS(4, 3, [8]), nn.LeakyReLU())),
        lambda network: network.blocks[0].register_forward_hook(lambda module, inputs, output: output - output.mean()),
    ],
)
def test_a_network_that_its_user_changed_sees_the_whole_image(change):
    network, image = MTSNet(4, [1]), torch.rand(1, 3, 200, 9)
    change(network)
    output, runs = banded(network, image)
    assert runs == 0 and torch.equal(output, network(image))
