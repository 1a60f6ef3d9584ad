import json
import os
from functools import partial

import pytest
import safetensors
import safetensors.torch
import torch

import mtsnet_arch as m
from mtsnet_arch import load_network, save_network
from mtsnet_arch.checkpoints import load_weights, read_weights
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.errors import InputError

SMALL = {"embed_dim": 12, "window_sizes": [4], "stem_window_sizes": [4]}
VARIANTS = [
    lambda: m.MTSNet(),
    lambda: m.MTSNet(12, [1, 3], [2, 3], 1.37, in_chans=1, img_range=255, window_sizes=[[4, (2, 8)], [8]]),
    lambda: m.MTSNet(**SMALL, depths=[1] * 11, num_heads=[1, 2] * 6, num_groups=2, resi_connection="3conv"),
    *(
        lambda kind=kind, factor=factor: m.MTSNet(**SMALL, depths=[1], upscale=factor, upsampler=kind)
        for kind in ("pixelshuffle", "pixelshuffledirect", "nearest+conv")
        for factor in (1, 2, 3, 8)
    ),
    lambda: m.MTSNet(6, [2, 1], window_sizes=[4], stem_window_sizes=[4], use_gate=False),
    lambda: m.MTSNet(4, [1], window_sizes=[3, 5], stem_window_sizes=[16], stem_terms=1, any_windows=True),
    lambda: m.VanillaMTSNet(4, 2, last_layer="mts", global_residual=False),
    lambda: m.MTSUNet(),
    lambda: m.MTSUNet([3, 5, 4, 6], [2, 1, 11, 2], 1, [[4, (2, 8)], [2]], 2, 3, 1.5, 2),
    lambda: m.MTSUNet([4, 4], [1, 1], use_gate=False),
    lambda: m.VanillaCNN(4, 0, in_chans=2),
    lambda: m.MTSCSNet(0.3, 3, refiner=SMALL, init="random"),
    lambda: m.MTSCSNet(0.5, 2, 0, 1, nonlinearity="relu", data_consistency=False),
    lambda: m.MTSCSNet(0.5, 2, 0, nonlinearity="identity", init="random"),
    lambda: m.MTSBlock(3, 2, num_heads=3),
    lambda: m.NonlinearLayer(3, num_heads=1),
    lambda: m.MTS(3, 2, [4, 8], 2, [(2, 3), (4, 6)]),
    lambda: m.MHG(3, 2, 1),
    lambda: m.GatedFeedForward(3),
    lambda: m.GTS((9, 10), (2, 2)),
]


@pytest.mark.parametrize("build", VARIANTS)
def test_a_network_is_rebuilt_from_either_kind_of_file(build, tmp_path):
    network = build()
    save_network(network, tmp_path / "ours.safetensors")
    torch.save({"params": network.state_dict()}, tmp_path / "basicsr.pth")
    image = torch.rand(1, getattr(network, "in_chans", 3), 9, 10)
    for path in tmp_path.iterdir():
        loaded = load_network(path)
        assert type(loaded) is type(network) and not loaded.training
        assert torch.equal(loaded(image), network(image))


def test_the_file_holds_its_settings_and_version(tmp_path):
    save_network(m.MTSNet(), tmp_path / "a")
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        metadata = file.metadata()
    assert (metadata["network"], metadata["format_version"]) == ("MTSNet", "1")
    m.MTSNet(**json.loads(metadata["settings"])).load_state_dict(load_network(tmp_path / "a").state_dict())
    assert json.loads(metadata["settings"])["mlp_ratio"] == 2.2


def test_a_newer_format_is_refused(tmp_path):
    safetensors.torch.save_file(m.MHG(4).state_dict(), tmp_path / "a", {"format_version": "2"})
    with pytest.raises(InputError, match="format version 2"):
        load_network(tmp_path / "a")


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("key", [None, "params", "params_ema"])
def test_wrapped_weights_load_and_the_set_is_named(prefix, key, tmp_path):
    network, other = m.MHG(4), m.MHG(4)
    state = {prefix + name: value for name, value in network.state_dict().items()}
    torch.save({"params": other.state_dict(), key: state} if key else state, tmp_path / "a.pth")
    assert torch.equal(load_network(tmp_path / "a.pth").expand, network.expand)
    assert read_weights(tmp_path / "a.pth").source.endswith(f"[{key}]" if key else "a.pth")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_executed(tmp_path):
    torch.save({"params": m.MHG(4).state_dict(), "extra": Trap(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"a\.pth.*more than tensors"):
        load_network(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_foreign_partial_and_damaged_files_are_refused_by_name(tmp_path):
    state = m.MTSNet(**SMALL).state_dict()
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "foreign.pth")
    torch.save({key: value for key, value in state.items() if key != "head.bias"}, tmp_path / "partial.pth")
    torch.save(state | {"extra": torch.ones(1)}, tmp_path / "extra.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    save_network(m.MTSNet(**SMALL), tmp_path / "cut.safetensors")
    torch.save(state, tmp_path / "cut.pth")
    for path in tmp_path.glob("cut.*"):
        os.truncate(path, path.stat().st_size // 2)
    (tmp_path / "empty.pth").touch()
    (tmp_path / "page.pth").write_text("<html>Not Found</html>")
    for path in [*tmp_path.iterdir(), tmp_path / "absent.pth"]:
        with pytest.raises(InputError, match=path.name):
            load_network(path)


def test_released_weights_match_the_reference(shared, reference):
    image, paths = torch.rand(1, 3, 50, 70), sorted((shared / "weights").glob("*.pth"))
    assert len(paths) == 5
    for path in paths:
        plain = {"tinycnnnet": reference.vanilla_cnn, "tinymtsnet": reference.vanilla_mts, "mts": reference.mtsnet}
        family = path.name.split("_")[0]
        expected = plain[family](image, reference.load(path, "params" if family == "mts" else "params_ema"))
        for backend in ("numba", "torch"):
            assert (m.set_backend(load_network(path), backend)(image) - expected).abs().max() < 1e-4


def test_released_key_names_round_trip(tmp_path):
    network = m.MTSNet(8, [2, 2])
    torch.save({"params": to_released_keys(network.state_dict())}, tmp_path / "a.pth")
    image = torch.rand(1, 3, 8, 8)
    assert torch.equal(load_network(tmp_path / "a.pth")(image), network(image))


def weights_of(network, folder, key="params"):
    torch.save({key: network.state_dict()}, folder / "a.pth")
    return read_weights(folder / "a.pth", "params")


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_a_zeroed_block_is_refused_as_damage(tmp_path, name):
    network, path = m.MTSNet(**SMALL), tmp_path / name
    torch.save(network.state_dict(), path) if path.suffix == ".pth" else save_network(network, path)
    block = network.head.weight.detach().numpy().tobytes()[:512]
    path.write_bytes(path.read_bytes().replace(block, bytes(512)))
    with pytest.raises(InputError, match=f"{name} is damaged.*checksum"):
        load_network(path)


def test_files_without_checksums_still_load(tmp_path):
    network = m.MHG(4)
    safetensors.torch.save_file(network.state_dict(), tmp_path / "bare.safetensors")
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(network.state_dict(), tmp_path / "quick.pth")
    for path in tmp_path.iterdir():
        assert torch.equal(load_network(path).expand, network.expand)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused(tmp_path, value):
    network = m.MHG(4)
    network.register_buffer("attn_mask", torch.tensor(-torch.inf))
    weights_of(network, tmp_path)
    network.bias.data[0, 0, 0] = value
    with pytest.raises(InputError, match=r"a\.pth.*bias is not finite"):
        weights_of(network, tmp_path)


def test_an_only_set_loads_and_says_so(tmp_path):
    network = m.MHG(4)
    weights = weights_of(network, tmp_path, "params_ema")
    assert "[params_ema, its only set" in weights.source and torch.equal(weights.state["bias"], network.bias)
    torch.save({"params": weights.state, "params_ema": weights.state}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="has no 'parms'; it holds params_ema, params"):
        read_weights(tmp_path / "a.pth", "parms")


@pytest.mark.parametrize("build", [lambda: torch.nn.Linear(2, 2), lambda: m.MTSNet(16, [1])])
def test_a_load_that_fills_little_is_refused_even_if_not_strict(tmp_path, build):
    network = m.MTSNet(12, [1])
    before = network.stem.mts.along_height[0].clone()
    with pytest.raises(InputError, match=r"a\.pth.*only \d+ of its \d+ tensors"):
        load_weights(network, weights_of(build(), tmp_path), strict=False)
    assert torch.equal(network.stem.mts.along_height[0], before)


@pytest.mark.parametrize(("first", "second"), [([2], [2] * 6), ([2] * 6, [2])])
def test_a_network_can_start_one_of_another_depth(tmp_path, first, second):
    source, network = m.MTSNet(**SMALL, depths=first), m.MTSNet(**SMALL, depths=second)
    assert load_weights(network, weights_of(source, tmp_path), strict=False)
    assert torch.equal(network.blocks[0].conv.weight, source.blocks[0].conv.weight)


def test_an_upsampler_keeps_its_own_factor(tmp_path):
    double, triple = (m.MTSNet(**SMALL, depths=[1], upscale=factor, upsampler="nearest+conv") for factor in (2, 3))
    triple.load_state_dict(double.state_dict())
    save_network(triple, tmp_path / "a")
    assert load_network(tmp_path / "a").upscale == 3 and torch.equal(triple.head[0].weight, double.head[0].weight)


@pytest.mark.parametrize(
    ("build", "first", "second", "buffer"),
    [
        (partial(m.MTSNet, **SMALL), {"img_range": 255}, {"img_range": 1}, "img_range"),
        (partial(m.VanillaCNN, 4), {"global_residual": False}, {"global_residual": True}, "global_residual"),
        (partial(m.MTSCSNet, 0.5, 2, 0), {"nonlinearity": "relu"}, {"nonlinearity": "identity"}, "rectify"),
        (m.MTSCSNet, {"refiner": SMALL | {"img_range": 4}}, {"refiner": SMALL | {"img_range": 2}}, "refiner.img_range"),
    ],
)
def test_a_stated_setting_is_never_replaced_by_the_weights(tmp_path, build, first, second, buffer):
    weights, network = weights_of(build(**first), tmp_path), build(**second)
    stated = network.get_buffer(buffer).item()
    with pytest.raises(InputError, match=rf"a\.pth.*{buffer} is"):
        load_weights(network, weights, settings=second)
    assert buffer in load_weights(network, weights, strict=False, settings=second)[0]
    assert network.get_buffer(buffer) == stated
    assert not load_weights(network, weights) and network.get_buffer(buffer) == weights.state[buffer] != stated


@pytest.mark.parametrize("names", [("conv1", "conv_last"), ("module", "head")])
def test_a_users_network_may_have_any_names(tmp_path, names):
    source, network = (torch.nn.ModuleDict({name: torch.nn.Conv2d(3, 3, 3) for name in names}) for _ in range(2))
    load_weights(network, weights_of(source, tmp_path))
    torch.testing.assert_close(network.state_dict(), source.state_dict())
