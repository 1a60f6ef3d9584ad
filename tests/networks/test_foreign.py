"""Networks that declare nothing."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mtsnet_arch import MHG, MTS, MTSCSNet, MTSNet, as_network, restore
from mtsnet_arch.data.images import Picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.pictures import restore_picture
from mtsnet_arch.inference.tiling import plan_tiles
from mtsnet_arch.networks import NETWORKS


class UNet(nn.Module):
    def __init__(self, stride, middle=None, channels=3):
        super().__init__()
        self.down, self.up = nn.Conv2d(channels, 4, stride, stride), nn.ConvTranspose2d(4, channels, stride, stride)
        self.middle = middle or nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 4, 3, padding=1))

    def forward(self, x):
        return x + 4 * self.up(self.middle(self.down(x)))


class SelfPadding(UNet):
    def forward(self, x):
        height, width = x.shape[2:]
        return super().forward(F.pad(x, (0, -width % 16, 0, -height % 16)))[..., :height, :width]


class Halving(MTSNet):
    def forward(self, image):
        return F.interpolate(super().forward(F.avg_pool2d(image, 2)), scale_factor=2)


class Pooling(nn.Module):
    def forward(self, x):
        return x.mean((2, 3), keepdim=True).expand_as(x)


def halving():
    return Halving(4, [1], window_sizes=[8], stem_window_sizes=[8], stem_terms=1)


@pytest.mark.parametrize(
    ("build", "grid"),
    [
        (lambda: UNet(3), (3, 3)),
        (lambda: UNet(64), (64, 64)),
        (lambda: SelfPadding(16), (16, 16)),
        (lambda: UNet(2, nn.Sequential(MTS(4, 4, [(8, 20)]), MHG(4, 1), MTS(4, 4, [(8, 20)]))), (16, 40)),
        (halving, (16, 16)),
        (lambda: nn.Sequential(nn.Conv2d(3, 12, 3, padding=90, dilation=90), nn.PixelShuffle(2)), (1, 1)),
    ],
)
def test_a_network_that_downsamples_or_sees_far_gets_no_seams(build, grid):
    network, image = as_network(build()), torch.rand(1, 3, 530, 603)
    assert network.size_multiple == grid and len(plan_tiles(network, 530, 603, 400)) >= 4
    torch.testing.assert_close(restore(network, image, tile=400), network(image), atol=5e-4, rtol=0)


def test_tiles_of_a_network_that_pools_over_the_image_fade_into_each_other():
    pixels = np.add.outer(np.arange(500), np.arange(500))[..., None].repeat(3, 2) // 4
    as_tensor = restore(Pooling(), torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, tile=260)[0, 0].numpy() * 255
    as_picture = restore_picture(as_network(Pooling()), Picture(pixels.astype(np.uint8)), 260).pixels[..., 0]
    assert np.ptp(as_tensor) > 100 and max(np.abs(np.diff(as_tensor, axis=axis)).max() for axis in (0, 1)) < 0.7
    assert np.abs(as_picture - as_tensor).max() <= 2  # four tiles meet at a corner, and each is rounded


def test_macs_are_counted_at_each_layers_own_resolution():
    assert as_network(UNet(4)).count_macs(30, 64) == 8 * 16 * 2 * (3 * 4 * 16 + 4 * 4 * 9)
    inner = MTS(4, 4, [8])
    assert as_network(UNet(2, inner)).count_macs(32, 32) == 16 * 16 * 2 * 3 * 4 * 4 + inner.count_macs(16, 16)
    assert as_network(halving()).count_macs(64, 64) == pytest.approx(halving().count_macs(32, 32), rel=0.05)


def test_attention_counts_even_in_a_network_that_reads_its_data():
    class Attending(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x, x) / max(1, float(x.max()))

    assert as_network(Attending()).count_macs(10, 16) == 3 * 2 * 10 * 10 * 16


@pytest.mark.parametrize("window", [7, 8])
def test_swinir_is_padded_to_its_windows(window):
    from basicsr.archs.swinir_arch import SwinIR

    swinir = SwinIR(2 * window, 1, 1, 4, [2], [1], window, upscale=2, upsampler="pixelshuffledirect").eval()
    network, image = as_network(swinir), torch.rand(1, 1, 30, 19)
    assert (network.in_chans, network.upscale, network.size_multiple) == (1, 2, (window, window))
    expected = swinir(F.pad(image, (0, -19 % window, 0, -30 % window), "reflect"))[..., :60, :38]
    torch.testing.assert_close(restore(swinir, image), expected)


def test_measuring_leaves_a_network_in_training_as_it_was():
    module = UNet(2, nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(), nn.BatchNorm2d(4).eval()))
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    network = as_network(module)
    assert network.reach <= 2 and network.count_macs(8, 8) and network.whole_pixels()
    torch.testing.assert_close(module.state_dict(), before.state_dict())
    assert [part.training for part in module.modules()] == [part.training for part in before.modules()]
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_declared_reach_is_taken_and_tiles_shrink_with_the_features():
    narrow, wide = (nn.Sequential(nn.Conv2d(3, width, 1), nn.Conv2d(width, 3, 1)) for width in (16, 160))
    wide.reach, wide.size_multiple = 500, 10
    assert (as_network(wide).reach, as_network(wide).size_multiple) == (500, (10, 10))
    assert as_network(narrow).whole_pixels() == 10 * as_network(wide).whole_pixels()


def test_our_networks_speak_for_themselves_until_they_are_changed():
    assert set(NETWORKS) == {"MTSNet", "MTSCSNet", "MTSUNet", "VanillaMTSNet", "VanillaCNN"}
    network = copy.deepcopy(MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4]))
    assert as_network(network) is network
    network.blocks.append(UNet(8, channels=4))
    assert as_network(network).size_multiple == (8, 8)


def test_arguments_reach_a_sensing_network():
    sensing, image = MTSCSNet(0.5, 2, 0), torch.rand(1, 3, 64, 64)
    noisy = as_network(sensing, arguments=(0.5,))
    assert noisy.true_ratio(64, 64) == sensing.true_ratio(64, 64) and noisy.size_multiple == (64, 64)
    assert (restore(noisy, image) - restore(sensing, image)).std() > 0.2


@pytest.mark.parametrize("module", [nn.Conv2d(3, 8, 1), nn.AvgPool2d(2), nn.Conv2d(4, 4, 1), nn.Flatten()])
def test_what_does_not_map_images_to_images_is_refused_in_one_line(module):
    with pytest.raises(InputError, match=rf"^{type(module).__name__} does not turn an image[^\n]*$"):
        as_network(module)
