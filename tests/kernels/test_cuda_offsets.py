"""Offsets past 2^31, shown on a CPU: tensors are sparse files, and only a launch's last programs run.

Of the tensor sum, only the norm sees a whole tensor; the rest runs on far smaller pieces.
"""

import itertools
import math

import pytest
import torch

from mtsnet_arch import ops
from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops import definitions
from tests.kernels import checking

interpreter = pytest.importorskip("triton.runtime.interpreter")
pytestmark = pytest.mark.skipif(not coverage.INTERPRETED, reason="benchmarks/gpu.py checks this on a GPU")

CHANNELS, LAST_PROGRAMS = 15, 4
TOLERANCE = 2 * torch.finfo(torch.float16).eps
WEIGHTS = {
    "multi_head_gate": [None, (2 * CHANNELS, CHANNELS), (2 * CHANNELS,), (2 * CHANNELS, 3, 3)],
    "gated_feed_forward": [(8, CHANNELS), (8,), (8, 3, 3), (CHANNELS, 4)],
}


@pytest.fixture
def sparse(tmp_path):
    numbers = itertools.count()

    def zeros(size, dtype=torch.float16, device=None):
        path = tmp_path / str(next(numbers))
        tensor = torch.from_file(str(path), shared=True, size=math.prod(size), dtype=dtype)
        path.unlink()
        return tensor.view(size)

    return zeros


@pytest.fixture
def last_programs_only(monkeypatch):
    builder, run = interpreter.interpreter_builder, interpreter.InterpretedFunction.run

    def run_last(kernel, *arguments, grid, **settings):
        if "steps" in kernel.arg_names:  # each of its programs would loop over a million pixels
            return
        first = max(0, grid[0] - LAST_PROGRAMS)
        with monkeypatch.context() as patch:
            patch.setattr(builder, "set_grid_idx", lambda x, y, z: setattr(builder, "grid_idx", (first + x, y, z)))
            run(kernel, *arguments, grid=(grid[0] - first, *grid[1:]), **settings)

    monkeypatch.setattr(interpreter.InterpretedFunction, "run", run_last)


def assert_close(result, wanted):
    checking.assert_close(result, wanted, TOLERANCE)


@pytest.mark.parametrize("operation", WEIGHTS)
@pytest.mark.parametrize(("batch", "height"), [(2**19, 32), (1, 2**24)], ids=["many images", "one tall image"])
def test_the_end_of_a_huge_tensor(monkeypatch, sparse, last_programs_only, operation, batch, height):
    from mtsnet_arch.kernels.cuda import launch

    def end(tensor, rows=32):
        return tensor.detach()[-1:, :, -rows:]

    x, grad = (sparse((batch, CHANNELS, height, 16)) for _ in range(2))
    assert end(x)[:, -1].storage_offset() > 2**31
    end(x).normal_(), end(grad).normal_()
    weights = [shape and torch.randn(shape) / 2 for shape in WEIGHTS[operation]]
    exact = end(x).double().requires_grad_()
    expected = getattr(definitions, operation)(exact, *(w if w is None else w.double() for w in weights))

    monkeypatch.setattr(launch, "WORKSPACE_BYTES", 2**60)
    monkeypatch.setattr(torch, "empty", sparse)
    output = getattr(ops, operation)(x.requires_grad_(), *weights, backend="triton")
    assert_close(end(output, 16), end(expected, 16))
    (grad_x,), (wanted,) = torch.autograd.grad(output, x, grad), torch.autograd.grad(expected, exact, end(grad))
    assert_close(end(grad_x, 16), end(wanted, 16))


@pytest.mark.parametrize(("batch", "height"), [(2**19, 32), (1, 2**24)], ids=["many images", "one tall image"])
def test_the_tensor_sums_norm_at_the_end_of_a_huge_tensor(monkeypatch, sparse, last_programs_only, batch, height):
    from mtsnet_arch.kernels.cuda.tensor_sum import _staged

    x, (weight, bias) = sparse((batch, CHANNELS, height, 16)), torch.randn(2, CHANNELS)
    end = x[-1:, :, -16:].normal_()
    monkeypatch.setattr(torch, "empty", sparse)
    wanted = definitions.normalise_channels(end.double()) * weight[:, None, None] + bias[:, None, None]
    assert_close(_staged(torch.float16, x, weight, bias)[-1:, :, -16:], wanted)


@pytest.mark.parametrize("axis", range(4))
def test_weight_gradients_across_huge_strides(sparse, axis):
    from mtsnet_arch.kernels.cuda.pixel_sums import Operand, OuterProducts

    strides = [27, 9, 3, 1]
    strides[axis] = 2**30 + 81  # it fits in 32 bits, and its double does not
    left, right = (sparse((2**31 + 256,)).as_strided((3, 3, 3, 3), strides) for _ in range(2))
    left.copy_(torch.randn(left.shape)), right.copy_(torch.randn(right.shape))
    wanted = torch.einsum("bgpm,bgpn->gmn", left.double(), right.double())
    operand = Operand(3, tuple(strides))
    assert_close(OuterProducts(left.dtype, "ieee", (3, 3, 1, 3), operand, operand)(left, right), wanted)
