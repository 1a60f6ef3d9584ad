"""What PyTorch users do with any module."""

import copy
import pickle

import pytest
import torch

from mtsnet_arch import MTS, MTSCSNet, MTSNet, MTSUNet, VanillaMTSNet, set_backend

REFINER = {"embed_dim": 8, "depths": [1], "window_sizes": [16], "stem_window_sizes": [4]}
BUILDERS = {
    "mtsnet": lambda: MTSNet(8, [2], window_sizes=[4, 8], stem_window_sizes=[8]),
    "unet": lambda: MTSUNet([4, 8], [1, 1], window_sizes=[4]),
    "vanilla": lambda: VanillaMTSNet(4, 1, window_sizes=[4, 8]),
    "csnet": lambda: MTSCSNet(0.25, 2, window_sizes=[8], init="random", refiner=REFINER),
}


@pytest.fixture(params=BUILDERS)
def network(request):
    return BUILDERS[request.param]()


def gradients(network, image, run=None):
    image = image.detach().requires_grad_()
    output = (network if run is None else run)(image)
    return [output, *torch.autograd.grad(output.square().sum(), [image, *network.parameters()])]


def assert_alike(results, expected, tolerance=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        assert (result - wanted).norm() <= tolerance * wanted.norm()


def test_float64_definition_agrees_with_the_kernels(network):
    image = torch.rand(2, 3, 13, 21)
    assert_alike(gradients(network, image), gradients(copy.deepcopy(network).double(), image.double()))


def test_copies_give_the_same_output(network):
    image = torch.rand(1, 3, 16, 16)
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(twin(image), network(image))


def test_any_memory_layout(network):
    image = torch.rand(2, 3, 16, 32)[..., ::2]
    expected = gradients(network, image.contiguous())
    assert_alike(gradients(network, image), expected)
    assert_alike(gradients(network, image.contiguous(memory_format=torch.channels_last)), expected)


def test_channels_last_weights(network):
    image = torch.rand(1, 3, 16, 16)
    expected = gradients(network, image)
    assert_alike(gradients(network.to(memory_format=torch.channels_last), image), expected)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_sixteen_bit_weights(network, dtype, backend):
    image = torch.rand(1, 3, 16, 16)
    expected = network(image)
    set_backend(network, backend)
    with torch.autocast("cpu", dtype):
        output = network(image)
    output.sum().backward()
    assert output.dtype == torch.float32 and all(p.grad.dtype == torch.float32 for p in network.parameters())
    halved = network.to(dtype)(image.to(dtype))
    assert halved.dtype == dtype
    assert_alike([output, halved], [expected] * 2, 4 * torch.finfo(dtype).eps)


def test_the_u_net_changes_resolution_in_float32_under_autocast_on_a_cpu():
    level, x = MTSUNet([4, 8], [1, 1]).levels[0], torch.rand(1, 4, 8, 8)
    expected = level.enlarge(level.reduce(x))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(level.enlarge(level.reduce(x)), expected)


def test_compiles_as_one_graph(network):
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    for size in ((16, 16), (13, 21)):
        image = torch.rand(2, 3, *size)
        assert_alike(gradients(network, image, compiled), gradients(network, image))


def test_compiles_with_inductor():
    torch.compiler.reset()
    network, image = MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4]), torch.rand(1, 3, 8, 8)
    assert_alike(gradients(network, image, torch.compile(network, fullgraph=True)), gradients(network, image))


def test_second_derivatives(network):
    def penalty_gradients(network, image):
        image = image.requires_grad_()
        (slope,) = torch.autograd.grad(network(image).square().sum(), image, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [image, *network.parameters()])

    image = torch.rand(1, 3, 8, 8)
    assert_alike(
        penalty_gradients(network, image.clone()), penalty_gradients(copy.deepcopy(network).double(), image.double())
    )


def test_function_transforms_inference_mode_and_empty_batches(network):
    image = torch.rand(2, 3, 8, 8)
    expected = network(image)
    with torch.inference_mode():
        assert torch.equal(network(image), expected)
    assert_alike([torch.func.jvp(network, (image,), (image,))[0]], [expected])
    assert network(image[:0]).shape == (0, 3, 8, 8)


def test_checkpointing_changes_nothing():
    network, image = BUILDERS["mtsnet"](), torch.rand(1, 3, 16, 16)
    expected = gradients(network, image)
    network.blocks[0].use_checkpoint = True
    assert_alike(gradients(network, image), expected, 0)


def test_other_devices_run_the_definition():
    assert MTSNet(device="meta")(torch.empty(1, 3, 70, 70, device="meta")).shape == (1, 3, 70, 70)


def test_a_named_backend_that_cannot_run_raises():
    with pytest.raises(ValueError, match=r"'numba' cannot run.*float64"):
        MTS(1, 1, backend="numba").double()(torch.rand(1, 1, 8, 8).double())
