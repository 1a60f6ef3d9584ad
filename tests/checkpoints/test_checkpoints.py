import json
import os

import pytest
import safetensors
import safetensors.torch
import torch

import mtsnet_arch as m
from mtsnet_arch import load_network, save_network
from mtsnet_arch.checkpoints import read_weights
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
    lambda: m.VanillaMTSNet(4, 2, last_layer="mts", global_residual=False),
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
    image, paths = torch.rand(2, 3, 70, 90), sorted((shared / "weights").glob("*.pth"))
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
