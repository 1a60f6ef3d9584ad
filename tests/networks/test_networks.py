import logging
import re

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from mtsnet_arch import GTS, MHG, MTS, MTSBlock, MTSCSNet, MTSNet, MTSUNet, NonlinearLayer, VanillaCNN, VanillaMTSNet
from mtsnet_arch.kernels import NORM_EPSILON
from mtsnet_arch.layers.padding import pad_reflect
from mtsnet_arch.networks.swinir_keys import _log_once

PAPER = [
    (456_491, 26.36),
    (799_715, 51.30),
    (1_142_939, 76.23),
    (1_486_163, 101.17),
    (1_829_387, 126.10),
    (2_172_611, 151.04),
]


@pytest.mark.parametrize("blocks", range(1, 7))
def test_parameters_and_macs_are_the_papers(blocks):
    network = MTSNet(depths=[4] * blocks)
    counts = sum(p.numel() for p in network.parameters()), round(network.count_macs(256, 256) / 1e9, 2)
    assert counts == PAPER[blocks - 1]


@pytest.mark.parametrize("build", [VanillaCNN, VanillaMTSNet, lambda backend: MHG(3, 3, backend=backend)])
def test_macs_agree_with_torchs_counter(build):
    module = build(backend="torch")
    with FlopCounterMode(display=False) as counter:
        module(torch.rand(1, 3, 40, 70))
    assert module.count_macs(40, 70) == counter.get_total_flops() // 2


def test_the_u_nets_macs_agree_with_torchs_counter():
    network = MTSUNet(backend="torch")
    with FlopCounterMode(display=False) as counter:
        network(torch.rand(1, 3, 40, 70))
    residual_scales = 3 * 2 * 96 * (64 // 4) * (96 // 4)  # the equations multiply by them, and we fold them in
    assert network.count_macs(40, 70) == counter.get_total_flops() // 2 + residual_scales


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (63, 65)])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_any_size_and_channel_count(size, channels):
    image = torch.rand(2, channels, *size)
    for module in (
        MTSNet(8, [2], in_chans=channels),
        MTSUNet([3, 5, 4], [1, 1, 1], channels),
        VanillaMTSNet(4, 1, channels, last_layer="mts"),
        VanillaCNN(4, 0, channels),
        MTSCSNet(0.2, in_chans=channels, refiner={"embed_dim": 4}),
        MTSBlock(channels, 2, num_heads=1),
        MTS(channels, channels),
    ):
        output = module(image)
        assert output.shape == image.shape and output.isfinite().all()


def test_padding_is_torchs_reflection_and_carries_on_past_it():
    x = torch.rand(1, 1, 50, 40)
    assert torch.equal(pad_reflect(x, (64, 64)), torch.nn.functional.pad(x, (0, 24, 0, 14), "reflect"))
    assert pad_reflect(torch.arange(3.0)[None], (1, 8)).tolist() == [[0, 1, 2, 1, 0, 1, 2, 1]]


@pytest.mark.parametrize("upsampler", ["pixelshuffle", "pixelshuffledirect", "nearest+conv"])
@pytest.mark.parametrize("upscale", [2, 3, 4, 8])
def test_upsamplers(upsampler, upscale):
    network = MTSNet(8, [1], upscale=upscale, upsampler=upsampler, window_sizes=[4], stem_window_sizes=[4])
    assert network(torch.rand(1, 3, 5, 7)).shape == (1, 3, 5 * upscale, 7 * upscale)


def test_super_resolution_follows_swinirs_forward_pass():
    network = MTSNet(8, [1], upscale=2, upsampler="pixelshuffledirect", img_range=255)
    image, mean = torch.rand(1, 3, 64, 64), torch.tensor([0.4488, 0.4371, 0.4040]).view(1, 3, 1, 1)
    shallow = network.stem((image - mean) * 255)
    expected = network.head(network.after_blocks(network.blocks(shallow)) + shallow) / 255 + mean
    torch.testing.assert_close(network(image), expected)


@pytest.mark.parametrize(
    ("build", "argument"),
    [
        (lambda: MTS(0, 3), "in_channels"),
        (lambda: MTS(3, 3, []), "window_sizes"),
        (lambda: MTS(3, 3, [(1, 2, 3)]), "window_sizes"),
        (lambda: MTS(3, 3, num_terms=1.5), "num_terms"),
        (lambda: MTS(3, 3, [8, 16], 3, [4, 4]), "out_window_sizes"),
        (lambda: MTS(3, 3, [2, 3], 3, [1, 2]), "out_window_sizes"),
        (lambda: MTS(3, 3, [8, 16], 3, [4]), "out_window_sizes"),
        (lambda: MTS(3, 3, backend="cuda"), "backend"),
        (lambda: GTS((2, 3), (2,)), "out_shape"),
        (lambda: MHG(10), "num_heads"),
        (lambda: MTSNet(depths=[]), "depths"),
        (lambda: MTSNet(depths=[4, 4], num_heads=[4]), "num_heads"),
        (lambda: MTSNet(mlp_ratio=0.001), "mlp_ratio"),
        (lambda: MTSNet(upscale=2), "upsampler"),
        (lambda: MTSNet(upscale=5, upsampler="pixelshuffle"), "upscale"),
        (lambda: MTSNet(upsampler="pixelshufle"), "upsampler.*'pixelshuffle'"),
        (lambda: MTSNet(resi_connection="2conv"), "resi_connection"),
        (lambda: MTSNet(img_range=0), "img_range"),
        (lambda: MTSNet(embed_dims=60), "'embed_dims'.*'embed_dim'"),
        (lambda: MTSNet(upscale=2, upsampler="none"), "needs an upsampler"),
        (
            lambda: MTSNet(window_sizes=[10, 20, 30]),
            r"\[10, 20, 30\] and stem_window_sizes \(8, 16, 32, 64\).* 960x960",
        ),
        (lambda: MTSNet(depths=[100000]), "depths .* at most 1024"),
        (lambda: MTSNet(depths=[4] * 10000), "depths .* at most 1024"),
        (lambda: MTSNet(10**6), "embed_dim may be at most 4096"),
        (lambda: MTSNet(window_sizes=[[8], [(8, 2**20)]]), "window_sizes may be at most 1024"),
        (lambda: MTSNet(stem_window_sizes=[2**20]), "stem_window_sizes may be at most"),
        (lambda: MTSNet(num_terms=10**9), "num_terms may be at most"),
        (lambda: MTSNet(stem_terms=10**9), "stem_terms may be at most"),
        (lambda: MTSNet(mlp_ratio=1e9), "mlp_ratio may be at most"),
        (lambda: MTSNet(num_heads=10**9, num_groups=1), "num_heads may be at most"),
        (lambda: MTSNet(upscale=2**20, upsampler="pixelshuffledirect"), "upscale may be at most"),
        (lambda: MTSBlock(depth=10**9), "depth may be at most"),
        (lambda: MTSUNet([8, 16]), "one entry for each of 2 to 6 levels"),
        (lambda: MTSUNet([8], [1]), "one entry for each of 2 to 6 levels"),
        (lambda: MTSUNet([2] * 40, [1] * 40), "one entry for each of 2 to 6 levels"),
        (lambda: MTSUNet([8, 10**6], [1, 1]), "widths may be at most"),
        (lambda: MTSUNet(depths=[1, 0, 1]), "each entry of depths"),
        (lambda: MTSUNet(depths=[1000, 1000, 1]), "depths may add up to at most"),
        (lambda: VanillaCNN(num_layers=10**9), "num_layers may be at most"),
        (lambda: VanillaMTSNet(window_sizes=[10**6]), "window_sizes may be at most"),
        (lambda: MTSCSNet(window_sizes=[10**6]), "window_sizes may be at most"),
        (lambda: MTSCSNet(num_blocks=10**12), "num_blocks may be at most"),
        (lambda: VanillaMTSNet(last_layer="dense"), "last_layer"),
        (lambda: MTSCSNet(data_consistency="false"), "data_consistency"),
        (lambda: MTSCSNet(10), "ratio"),
        (lambda: MTSCSNet(nonlinearity="gelu"), "nonlinearity"),
    ],
)
def test_impossible_settings_are_refused_by_name(build, argument):
    with pytest.raises(ValueError, match=argument):
        build()


def test_unknown_keys_are_named_at_once_with_only_true_near_misses():
    hat = {"compress_ratio": 3, "squeeze_factor": 30, "conv_scale": 0.01, "overlap_ratio": 0.5}
    with pytest.raises(ValueError, match=", ".join(map(repr, [*hat, "depth"]))) as refusal:
        MTSNet(**hat, window_size=16, depth=[4])
    assert re.findall("Did you mean (.*?)\\?", str(refusal.value)) == ["'depths' for 'depth'"]


@pytest.mark.parametrize("word", ["none", "None", None])
def test_swinir_files_may_spell_out_that_there_is_no_upsampler(word):
    assert MTSNet(4, [1], upsampler=word).state_dict().keys() == MTSNet(4, [1]).state_dict().keys()


def test_the_gate_can_be_taken_out():
    gated, plain, x = (
        NonlinearLayer(8, [4]),
        NonlinearLayer(8, [4], residual_scale=0.3, use_gate=False),
        torch.rand(1, 8, 8, 8),
    )
    normalised = torch.nn.functional.layer_norm(x.movedim(1, 3), [8], eps=NORM_EPSILON).movedim(3, 1)
    torch.testing.assert_close(plain(x), plain.feed_forward(x + 0.3 * plain.mts(normalised)), atol=1e-5, rtol=1e-4)
    assert gated.count_macs(8, 8) - plain.count_macs(8, 8) == gated.gate.count_macs(8, 8)
    assert not any(isinstance(part, MHG) for part in MTSNet(4, [2, 2], use_gate=False).modules())


@pytest.mark.parametrize(
    "image", [torch.rand(3, 8, 8), torch.rand(1, 1, 8, 8), torch.zeros(1, 3, 8, 8, dtype=torch.uint8)]
)
def test_wrong_input_is_refused(image):
    with pytest.raises(ValueError, match="expected a"):
        MTSNet(8, [1])(image)


def test_swinir_keys_and_wasted_padding_are_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mtsnet_arch"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("mtsnet_arch"), "handlers", [caplog.handler])
    _log_once.cache_clear()
    for _ in range(2):
        MTSNet(8, [1], img_size=48, window_size=8)
    assert caplog.text.count("no effect on MTSNet: img_size, window_size") == 1
    assert caplog.text.count("wastes 44% of the work. Set gt_size to 64 times") == 1


@pytest.mark.parametrize("settings", [{}, {"upscale": 2, "upsampler": "pixelshuffledirect"}])
def test_the_residual_stream_stays_in_float32_under_autocast(settings):
    network, dtypes = MTSNet(4, [1, 1], backend="torch", **settings), []
    for module in (*network.blocks, network.after_blocks or network.blocks):
        module.register_forward_hook(lambda _, inputs, output: dtypes.append(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.rand(1, 3, 8, 8))
        network.blocks[0](torch.rand(1, 4, 8, 8).bfloat16())
    assert dtypes == [torch.float32] * 4
