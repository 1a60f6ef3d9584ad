"""The Triton kernels inside a network: on a GPU if there is one, and otherwise under the interpreter."""

import copy
import itertools
import os
import subprocess
import sys
from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import distributed
from torch._subclasses import FakeTensorMode

from mtsnet_arch import MTS, MTSNet, ops, set_backend
from mtsnet_arch.errors import InputError
from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops.backends import choose_backend
from mtsnet_arch.ops.operations import CONVOLVE, MULTI_HEAD_GATE, TENSOR_SUM, Operation
from tests.kernels.checking import DEVICE, NEEDS_TRITON, assert_close

pytestmark = NEEDS_TRITON

ROOT = Path(__file__).parents[2]
# Forward and backward: the stem's tensor sum, and one layer.
ONE_STEP = {"tensor_sum": 4, "multi_head_gate": 2, "gated_feed_forward": 2}


@pytest.fixture(autouse=True)
def _no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, find = Counter(), Operation.load_kernels

    def counted(operation, backend):
        assert backend == "triton"
        calls[operation.name] += 1
        return find(operation, backend)

    monkeypatch.setattr(Operation, "load_kernels", counted)
    return calls


def small_network(**settings):
    torch.manual_seed(0)
    windows = {"window_sizes": (4, 8), "stem_window_sizes": (8,), "num_terms": 1, "stem_terms": 1}
    return MTSNet(8, (1,), num_heads=2, **windows, **settings, backend="triton").to(DEVICE)


def images(batch=1):
    return torch.rand(batch, 3, 7, 8, generator=torch.Generator().manual_seed(1)).to(DEVICE)


def step(network, image):
    """The output, then every parameter's gradient."""
    network.zero_grad()
    output = network(image)
    output.square().mean().backward()
    return [output.detach(), *(parameter.grad for parameter in network.parameters())]


def assert_follows_definition(results, network, image, tolerance=2e-5):
    exact = step(set_backend(copy.deepcopy(network), "torch").double(), image.double())
    for index, (result, wanted) in enumerate(zip(results, exact, strict=True)):
        assert_close(result, wanted, tolerance, f"in result {index}")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(kernel_calls, dtype):
    network, dtypes = small_network(), []
    layer = network.blocks[0].layers[0]
    hook = layer.gate.register_forward_hook(lambda _, inputs, output: dtypes.extend([inputs[0].dtype, output.dtype]))
    with torch.autocast(DEVICE, dtype):
        output = network(images())
    hook.remove()
    loss_scale = 1024
    (loss_scale * output.square().mean()).backward()
    assert kernel_calls == ONE_STEP
    assert dtypes == [dtype, torch.float32]  # the branch is rounded, and the residual stream is not
    results = [output, *(parameter.grad / loss_scale for parameter in network.parameters())]
    assert_follows_definition(results, network, images(), tolerance=4 * torch.finfo(dtype).eps)


def test_compiles_as_one_graph(kernel_calls):
    network = small_network()
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager" if DEVICE == "cpu" else "inductor")
    results = step(compiled, images())
    assert kernel_calls == ONE_STEP
    assert_follows_definition(results, network, images())


def test_use_checkpoint(kernel_calls):
    network = small_network(use_checkpoint=True)
    results = step(network, images())
    assert all(kernel_calls[operation] > count for operation, count in ONE_STEP.items())
    assert_follows_definition(results, network, images())


def train_one_rank(rank, folder):
    torch.backends.cudnn.allow_tf32 = False
    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", store, timedelta(seconds=200), rank=rank, world_size=2)
    try:
        network = torch.nn.parallel.DistributedDataParallel(small_network())
        torch.save(step(network, images(2)[rank : rank + 1]), f"{folder}/{rank}.pt")
    finally:
        distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    other = subprocess.Popen([sys.executable, __file__, "1", tmp_path], env=os.environ | {"PYTHONPATH": str(ROOT)})
    try:
        train_one_rank(0, tmp_path)
        assert other.wait(200) == 0
    finally:
        other.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert all(map(torch.equal, first[1:], second[1:]))
    assert_follows_definition([torch.cat([first[0], second[0]]), *first[1:]], small_network(), images(2))


def test_shapes_not_covered_run_the_definition(kernel_calls):
    layer, x = MTS(1, 1, (80,), backend="triton", device=DEVICE), torch.rand(1, 1, 80, 80, device=DEVICE)
    assert torch.equal(layer(x), set_backend(layer, "torch")(x))
    assert not kernel_calls
    assert "windows of up to 64" in choose_backend("triton", TENSOR_SUM, (x, None, None, *layer.scales()[0])).reason
    for shape, reason in [((1, 257, 1, 1), "256 channels"), ((1, 1, 2**16, 2**15), "pixels")]:
        choice = choose_backend("triton", MULTI_HEAD_GATE, [x[:, :, :1, :1].expand(shape), None, x[0, 0, :2, :1]])
        assert choice.backend == "torch" and reason in choice.reason
    assert "8 heads" in choose_backend("triton", MULTI_HEAD_GATE, [x, None, x.new_empty(18, 1)]).reason


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "one cuda device"),
        ({"mtsnet_arch.kernels.cuda.coverage.HAS_TRITON": False}, "not installed"),
        ({"torch.version.hip": "7.0"}, "AMD"),
    ],
)
def test_raises_when_named_and_unable_to_run(monkeypatch, changes, message):
    monkeypatch.setattr(coverage, "INTERPRETED", False)
    for name, value in changes.items():
        monkeypatch.setattr(name, value)
    with pytest.raises(InputError, match=message):
        MTS(3, 3, backend="triton")(torch.rand(1, 3, 8, 8))


def test_choice_on_cuda(monkeypatch):
    monkeypatch.setattr(coverage, "INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with FakeTensorMode():
        tensors = [torch.empty(1, 56, 8, 8, device="cuda"), None, torch.empty(448, 14, device="cuda")]
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "A card with no verdict")
    choice = choose_backend("auto", MULTI_HEAD_GATE, tensors)
    assert choice.backend == "torch" and choice.recomputes and "info --check" in choice.reason
    assert choose_backend("triton", MULTI_HEAD_GATE, tensors).backend == "triton"
    assert choose_backend("triton", CONVOLVE, tensors).backend == "torch"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with pytest.raises(InputError, match="compute capability"):
        choose_backend("triton", MULTI_HEAD_GATE, tensors)


@pytest.mark.parametrize(("convolutions", "products"), [(True, False), (False, True)])
def test_float32_products_obey_the_tf32_settings(request, monkeypatch, convolutions, products):
    modes = {}
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", convolutions)
    request.addfinalizer(partial(setattr, torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = products

    def note(launch, *tensors):
        arguments = dict(zip(launch.kernel.arg_names, (*tensors, *launch.rest), strict=True))
        modes[launch.kernel.__name__] = arguments.get("MODE") == "tf32"

    monkeypatch.setattr("mtsnet_arch.kernels.cuda.launch.Launch.__call__", note)
    x, factor = torch.rand(1, 2, 2, 2, device=DEVICE), torch.rand(1, 2, 2, device=DEVICE)
    ops.tensor_sum(x, None, None, factor, factor, factor, backend="triton")
    ops.multi_head_gate(x, None, x.view(4, 2), x.flatten()[:4], x.new_ones(4, 3, 3), backend="triton")
    assert (modes["gate_forward"], modes["spatial_products"]) == (convolutions, products)


@pytest.mark.skipif(not coverage.INTERPRETED, reason="it reads the interpreter's record of a kernel")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_sides_that_are_multiples_of_16_share_their_compiled_kernels(monkeypatch, dtype):
    """A verdict from one size serves the others on this ground."""

    def specialised(value):
        return tuple(map(specialised, value)) if isinstance(value, tuple) else (value == 1, value % 16 == 0)

    def note(launch, *tensors):
        names, open_names = launch.kernel.arg_names[len(tensors) :], launch.kernel.kwargs["do_not_specialize"] or ()
        values = ((name, value) for name, value in zip(names, launch.rest, strict=True) if name not in open_names)
        facts = [value if name.isupper() else specialised(value) for name, value in values]
        compiled[-1].add(str((launch.kernel.__name__, facts, launch.options)))

    monkeypatch.setattr("mtsnet_arch.kernels.cuda.launch.Launch.__call__", note)
    network, compiled = small_network(), []
    for batch, height, width in [(4, 64, 64), (1, 16, 16), (3, 48, 176), (1, 208, 32)]:
        compiled.append(set())
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            output = network(torch.zeros(batch, 3, height, width))
        output.sum().backward()
    assert len(compiled[0]) > 20 and all(one == compiled[0] for one in compiled)


def test_a_repeated_launch_is_the_one_that_triton_would_make(monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from mtsnet_arch.kernels.cuda.launch import Launch

    made = []

    def compile_nothing(source, **_):
        facts = (source.signature, source.attrs)
        return SimpleNamespace(
            run=lambda *arguments: made.append((facts, arguments[:6], arguments[9:])),
            launch_metadata=lambda *_: None,
            function="function",
            packed_metadata="metadata",
        )

    def kernel(first, pair, size, BLOCK: triton.language.constexpr):
        pass

    streams = itertools.repeat(1)
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: next(streams),
    )
    monkeypatch.setattr(type(triton.runtime.driver), "active", card)
    monkeypatch.setattr(triton.compiler, "compile", compile_nothing)
    kernel = triton.JITFunction(kernel)
    launch, x = Launch(kernel, (5,), 7, BLOCK=16, num_warps=2), torch.zeros(9)
    cases = [(x, (x, x)), (x[1:], (x, x)), (x.half(), (x, x)), (x, (x, x[1:])), (x, (x.half(), x)), (x, None)]
    for stream, tensors in enumerate(cases * 2):
        streams = itertools.repeat(stream)
        launch(*tensors)
        kernel[5,](*tensors, 7, BLOCK=16, num_warps=2, enable_fp_fusion=True)
        assert made[-2] == made[-1] and made[-1][1] == (5, 1, 1, stream, "function", "metadata")
    assert len(launch.compiled) == len(cases)


if __name__ == "__main__":
    train_one_rank(int(sys.argv[1]), sys.argv[2])
