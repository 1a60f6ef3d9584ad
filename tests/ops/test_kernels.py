"""Every family of kernels against the float64 definition, in output and in every gradient."""

import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from mtsnet_arch import ops
from mtsnet_arch.kernels.cpu import memory
from mtsnet_arch.ops import definitions

pytestmark = pytest.mark.parametrize("backend", ["numba"])

GUARD = 256
batches, seeds = st.integers(1, 3), st.integers(0, 2**31)
sides = st.integers(1, 40) | st.integers(60, 150)


class PoisonedNumpy:
    """Fresh memory is NaN, between guard regions that must stay NaN."""

    def __init__(self):
        self.blocks = []

    def empty(self, size, dtype=np.float32):
        self.blocks.append(np.full(size + 2 * GUARD, np.nan, dtype))
        return self.blocks[-1][GUARD : GUARD + size]

    def __getattr__(self, name):
        return getattr(np, name)


def check(backend, operation, shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    tensors = [None if shape is None else torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    exact = [None if tensor is None else tensor.detach().double().requires_grad_() for tensor in tensors]
    expected = getattr(definitions, operation)(*exact)
    grad = torch.randn(expected.shape, generator=generator)

    def with_grads(output, inputs):
        return [output, *torch.autograd.grad(output, [t for t in inputs if t is not None], grad.to(output.dtype))]

    poisoned = PoisonedNumpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "np", poisoned)
        patch.setattr(memory, "SMALLEST_REUSED", math.inf)
        patch.setattr(memory, "arena", memory.allocate)
        results = with_grads(getattr(ops, operation)(*tensors, backend=backend), tensors)
    for block in poisoned.blocks:
        assert np.isnan(block[:GUARD]).all() and np.isnan(block[-GUARD:]).all()
    for index, (result, wanted) in enumerate(zip(results, with_grads(expected, exact), strict=True)):
        assert result.shape == wanted.shape
        assert (result - wanted).norm() <= 2e-5 * wanted.norm(), f"result {index} of {operation}"


@given(
    batch=batches,
    channels=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    scales=st.lists(st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 2, st.integers(1, 4)), min_size=1, max_size=3),
    unit=st.tuples(*[st.integers(1, 5)] * 4),
    repeats=st.tuples(st.integers(1, 3), st.integers(1, 5)),
    norm=st.booleans(),
    seed=seeds,
)
@example(1, (56, 56), [(1, 1, 3), (2, 2, 3), (4, 4, 3), (8, 8, 3)], (8, 8, 8, 8), (1, 2), True, 0)
@example(2, (3, 56), [(1, 1, 9), (8, 8, 9)], (8, 8, 8, 8), (1, 1), False, 0)
@example(1, (3, 3), [(1, 1, 12), (2, 2, 12), (8, 8, 12)], (20, 20, 7, 7), (1, 2), False, 0)
@example(1, (3, 3), [(1, 1, 2), (2, 2, 2)], (17, 18, 32, 32), (2, 3), False, 0)
def test_tensor_sum(backend, batch, channels, scales, unit, repeats, norm, seed):
    size = [unit[axis] * math.lcm(*(scale[axis] for scale in scales)) * repeats[axis] for axis in (0, 1)]
    # With two channels the norm is a step function, which float32 cannot differentiate.
    shapes = [(batch, channels[0], *size), *[(channels[0],) if norm and channels[0] > 2 else None] * 2]
    for down, across, terms in scales:
        shapes += [(terms, down * unit[0], down * unit[2]), (terms, across * unit[1], across * unit[3])]
        shapes.append((terms, *channels))
    check(backend, "tensor_sum", shapes, seed)


@given(batches, st.integers(1, 4), st.integers(1, 12), st.integers(1, 4), sides, sides, st.booleans(), seeds)
@example(1, 4, 14, 4, 64, 64, True, 0)
@example(1, 6, 30, 6, 20, 20, True, 0)
@example(1, 1, 3, 4, 1, 1, False, 0)
def test_multi_head_gate(backend, batch, groups, group_width, heads, height, width, residual, seed):
    image = batch, groups * group_width, height, width
    wide = 2 * heads * image[1]
    shapes = [image, image if residual else None, (wide, group_width), (wide,), (wide, 3, 3)]
    check(backend, "multi_head_gate", shapes, seed)


@given(batches, st.integers(3, 30), st.integers(1, 70), sides, sides, seeds)
@example(1, 56, 123, 64, 64, 0)
@example(1, 180, 360, 20, 20, 0)
def test_gated_feed_forward(backend, batch, channels, hidden, height, width, seed):
    shapes = [(batch, channels, height, width), (2 * hidden, channels), (2 * hidden,), (2 * hidden, 3, 3)]
    check(backend, "gated_feed_forward", [*shapes, (channels, hidden)], seed)


@given(batches, st.integers(1, 30), st.integers(1, 30), sides, sides, st.booleans(), st.booleans(), seeds)
def test_convolve(backend, batch, channels, out_channels, height, width, residual, bias, seed):
    shapes = [(batch, channels, height, width), (batch, out_channels, height, width) if residual else None]
    check(backend, "convolve", [*shapes, (out_channels, channels, 3, 3), (out_channels,) if bias else None], seed)
