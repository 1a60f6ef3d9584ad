import pytest
import spandrel
import torch

from mtsnet_arch import MTSCSNet, MTSNet, MTSUNet, VanillaMTSNet, save_network
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.integrations.spandrel import install


@pytest.mark.parametrize(
    "build",
    [
        lambda: MTSNet(8, [1]),
        lambda: MTSNet(8, [1], upscale=2, upsampler="pixelshuffle"),
        lambda: MTSUNet([4, 8], [1, 1]),
        lambda: VanillaMTSNet(4, 1),
    ],
)
def test_spandrel_recognises_and_runs_every_kind_of_file(tmp_path, build):
    install()
    network, image = build(), torch.rand(1, 3, 21, 30)
    save_network(network, tmp_path / "a.safetensors")
    torch.save({"params": network.state_dict()}, tmp_path / "b.pth")
    if isinstance(network, MTSNet) and network.upscale == 1:
        torch.save({"params": to_released_keys(network.state_dict())}, tmp_path / "released.pth")
    for path in tmp_path.iterdir():
        model = spandrel.ModelLoader().load_from_file(path)
        assert (model.architecture.id, model.scale) == ("MTSNet", network.upscale)
        assert torch.equal(model(image), network(image).clamp(0, 1))


def test_spandrel_still_refuses_other_weights():
    install()
    with pytest.raises(spandrel.UnsupportedModelError):
        spandrel.ModelLoader().load_from_state_dict(torch.nn.Linear(2, 2).state_dict())


def test_deepinvs_solvers_invert_the_operator():
    deepinv = pytest.importorskip("deepinv")
    from mtsnet_arch.integrations.deepinv import MTSSensing

    network = MTSCSNet(0.3, 12, 0, window_sizes=[16], init="random").requires_grad_(False)
    physics, image = MTSSensing(network, (32, 48)), torch.rand(1, 3, 32, 48)
    measurements = physics(image)
    assert isinstance(physics, deepinv.physics.LinearPhysics) and physics.adjointness_test(image).abs() < 1e-3

    def misfit(estimate):
        return (physics.A(estimate) - measurements).norm() / measurements.norm()

    assert misfit(physics.A_dagger(measurements)) < 0.01 < misfit(physics.A_adjoint(measurements))
