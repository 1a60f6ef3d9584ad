import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtsnet_arch import MTSCSNet, load_network, save_network
from mtsnet_arch.data.tensors import to_tensor
from mtsnet_arch.networks.csnet import choose_windows
from tests.helpers import photo

PAPER = {"window_sizes": [20, 40, 80, 160], "out_window_sizes": [7, 14, 28, 56], "num_blocks": 3, "init": "random"}


@given(st.floats(0.01, 1))
def test_the_ratio_is_within_three_percent_below_what_was_asked(ratio):
    windows, out_windows = choose_windows(ratio, None, 3, 12)
    for window, out_window in zip(windows, out_windows, strict=True):
        assert 256 % window[0] == 0 and 0.97 * ratio <= math.prod(out_window) / math.prod(window) <= ratio


@pytest.mark.parametrize("size", [(256, 512), (70, 90), (1, 1)])
def test_the_true_ratio_counts_measurements_and_charges_padding(size):
    network, image = MTSCSNet(0.3, num_blocks=0), torch.rand(1, 3, *size)
    assert network.true_ratio(*size) == network.sense(image).numel() / image.numel()


@pytest.mark.parametrize(("terms", "millions"), [(12, 1.69), (24, 2.27), (48, 3.41)])
def test_the_papers_geometry(terms, millions):
    network = MTSCSNet(num_terms=terms, **PAPER, device="meta")
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.02)
    assert (network.true_ratio(160, 160), round(network.true_ratio(256, 256), 3)) == (0.1225, 0.191)


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
def test_sensing_is_linear_and_has_an_exact_adjoint(height, width, channels):
    network = MTSCSNet(0.3, 2, 0, channels, [8, 16], init="random", dtype=torch.float64)
    first, second = torch.randn(2, 1, channels, height, width, dtype=torch.float64)
    y = network.sense(first)
    torch.testing.assert_close(network.sense(2 * first - second), 2 * y - network.sense(second), atol=1e-12, rtol=0)
    torch.testing.assert_close(
        (network.sense(second) * y).sum(), (second * network.sense_adjoint(y, (height, width))).sum()
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("ratio", [0.1, 0.3, 0.5, 1])
def test_the_start_is_an_orthogonal_projection_that_keeps_smooth_pictures(ratio, channels):
    network = MTSCSNet(ratio, in_chans=channels, refiner={"embed_dim": 4})
    image = to_tensor(photo(64, 128), 1).expand(1, channels, -1, -1)
    measurements = network.sense(image)
    output = network.reconstruct(measurements, (64, 128))
    for same in (
        network.proxy(measurements, (64, 128)),
        network.sense_adjoint(measurements, (64, 128)),
        network(output),
    ):
        torch.testing.assert_close(same, output, atol=1e-5, rtol=0)
    assert (output - image).std() < (3.5 / 255 if ratio < 1 else 1e-5)


def test_the_closing_step_restores_agreement():
    network, image = MTSCSNet(0.3, refiner={"embed_dim": 4}), torch.rand(1, 3, 64, 64)
    network.refiner.head.reset_parameters()
    torch.testing.assert_close(network.sense(network(image)), network.sense(image), atol=1e-4, rtol=0)
    network.data_consistency.fill_(False)
    assert (network.sense(network(image)) - network.sense(image)).abs().max() > 0.1


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_mixed_precision_does_not_cap_the_score(backend):
    network, image = MTSCSNet(1, refiner={"embed_dim": 4}, backend=backend), torch.rand(1, 3, 64, 64)
    with torch.autocast("cpu", torch.bfloat16):
        assert (network(image) - image).abs().max() < 1e-4


def test_measurements_of_another_size_are_refused():
    network = MTSCSNet(num_blocks=0)
    with pytest.raises(ValueError, match="measurements"):
        network.reconstruct(network.sense(torch.rand(1, 3, 64, 64)), (65, 64))


def test_every_round_refines_and_then_restores_agreement(tmp_path):
    network, image = MTSCSNet(0.3, refiner={"embed_dim": 4}, num_rounds=3), torch.rand(1, 3, 64, 64)
    measurements = network.sense(image)
    expected = network.proxy(measurements, (64, 64))
    for refiner in network.refiners():
        refiner.head.reset_parameters()
        expected = refiner(expected)
        expected = expected + network.back_projection(measurements - network.sense(expected))
    assert len(set(network.refiners())) == 3
    save_network(network, tmp_path / "rounds.safetensors")
    torch.testing.assert_close(load_network(tmp_path / "rounds.safetensors")(image), expected)
