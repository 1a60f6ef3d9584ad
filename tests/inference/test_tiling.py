import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtsnet_arch import MTSNet, MTSUNet, VanillaCNN, VanillaMTSNet, load_network, restore
from mtsnet_arch.data.degradations import Degradation
from mtsnet_arch.data.degradations.steps import BenchmarkNoise
from mtsnet_arch.data.images import read_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.tiling import BANDED_PIXELS, pixels_read, plan_tiles
from mtsnet_arch.networks import bands

NETWORKS = {"one block": MTSNet(), "six blocks": MTSNet(depths=[4] * 6), "not on a CPU": MTSNet(device="meta")}


@pytest.mark.parametrize("name", NETWORKS)
@given(st.integers(1, 20000), st.integers(1, 20000), st.booleans())
def test_tiles_cover_once_on_the_grid_with_margins_in_bounded_memory(name, height, width, self_ensemble):
    network = NETWORKS[name]
    tiles, context = plan_tiles(network, height, width, None, self_ensemble), network.reach
    assert sum((d.keep_stop - d.keep_start) * (a.keep_stop - a.keep_start) for d, a in tiles) == height * width
    for tile in tiles:
        rows, columns = (span.stop - span.start for span in tile)
        if 56 * rows * columns > bands.WHOLE_VALUES:
            allowance = 2 if name == "six blocks" else 1  # only wide margins are worth more memory
            assert rows * columns <= allowance * BANDED_PIXELS
            assert max(columns, rows * self_ensemble) <= allowance * network.widest_in_bands()
        for span, size in zip(tile, (height, width), strict=True):
            assert span.start % 64 == 0 and span.keep_start < span.keep_stop
            assert span.start <= max(0, span.keep_start - context)
            assert span.stop >= min(size, span.keep_stop + context)


@pytest.mark.parametrize("size", [(1080, 1920), (2160, 3840), (3000, 4000), (4000, 3000), (4000, 6000), (6000, 8000)])
def test_a_deep_networks_margins_add_under_15_percent(size):
    assert pixels_read(plan_tiles(NETWORKS["six blocks"], *size)) < 1.15 * size[0] * size[1]


@pytest.mark.parametrize("size", [(3000, 4000), (4000, 6000)])
def test_so_do_those_of_a_network_of_swinirs_lightweight_size(size):
    network = MTSNet(60, [6] * 4, 6, 2, upscale=2, upsampler="pixelshuffledirect")
    assert pixels_read(plan_tiles(network, *size)) < 1.15 * size[0] * size[1]


def test_a_compiled_network_gets_tiles_that_it_can_hold_whole():
    network = MTSNet()
    expected = plan_tiles(NETWORKS["not on a CPU"], 3000, 4000)
    assert plan_tiles(torch.compile(network), 3000, 4000) == expected
    network.compile()
    assert plan_tiles(network, 3000, 4000) == expected


def test_a_network_with_no_convolution_is_tiled_by_its_width_too():
    plans = (plan_tiles(VanillaMTSNet(last_layer=last, device="meta"), 3000, 4000) for last in ("conv", "mts"))
    assert next(plans) == next(plans)


@pytest.mark.parametrize("size", [(3024, 4032), (4032, 3024)])
def test_a_phone_photo_needs_no_margins(size):
    assert len(plan_tiles(NETWORKS["one block"], *size)) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: VanillaCNN(4, 3),
        lambda: VanillaMTSNet(4, 1),
        lambda: MTSUNet([4, 4], [2, 1], window_sizes=[4]),
        lambda: MTSNet(4, [1], window_sizes=[8], stem_window_sizes=[16], upscale=2, upsampler="pixelshuffledirect"),
    ],
)
def test_tiles_are_exact_where_the_margin_covers_the_receptive_field(build):
    network, image = build(), torch.rand(2, 3, 200, 333)
    assert len(plan_tiles(network, 200, 333, 100)) > 3
    torch.testing.assert_close(restore(network, image, tile=100), network(image))


def test_tiles_of_the_released_denoiser_are_within_a_grey_level(shared):
    network = load_network(shared / "weights/mts_denoising_sigma25_nb1.pth")
    clean = read_picture(min((shared / "data/Kodak24").iterdir())).pixels
    noisy = torch.from_numpy(Degradation([BenchmarkNoise.at(25)]).whole(clean)[1])[None, :, :256, :400]
    assert 0 < (restore(network, noisy, tile=256) - restore(network, noisy)).abs().max() < 1 / 255


def test_the_self_ensemble_commutes_with_flips_and_rotations():
    network, image = MTSNet(4, [1]), torch.rand(1, 3, 20, 30)
    expected = restore(network, image, self_ensemble=True)
    for turn in (lambda x: x.mT, lambda x: x.flip(3)):
        torch.testing.assert_close(restore(network, turn(image), self_ensemble=True), turn(expected))
    assert not torch.allclose(expected, restore(network, image), atol=1e-3)


def exhaust_the_cpu():
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("exhaust", [exhaust_the_cpu, exhaust_a_gpu, lambda: np.empty(2**60, np.uint8)])
def test_smaller_tiles_are_taken_when_memory_runs_out(exhaust):
    network, image, most = VanillaCNN(4, 1), torch.rand(1, 3, 200, 333), 100 * 100
    expected = network(image)
    network.register_forward_pre_hook(lambda _, inputs: exhaust() if inputs[0][0, 0].numel() > most else None)
    torch.testing.assert_close(restore(network, image), expected)
    most = 10
    with pytest.raises(InputError, match="no smaller tile"):
        restore(network, image)
