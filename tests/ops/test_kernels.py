"""Every family of kernels against the float64 definition, in output and in every gradient."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from mtsnet_arch import ops
from mtsnet_arch.kernels.cpu import memory, tensor_sum, tiles
from mtsnet_arch.kernels.cpu.bfloat16 import PACKING_IS_FASTER
from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops import definitions
from mtsnet_arch.ops.backends import choose_backend
from mtsnet_arch.ops.operations import OPERATIONS, TENSOR_SUM
from tests.kernels.checking import DEVICE, NEEDS_TRITON, assert_close

both_families = pytest.mark.parametrize("backend", ["numba", pytest.param("triton", marks=NEEDS_TRITON)])
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
# The interpreter warns of the lanes that overhang an image too, which are never stored.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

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


class PoisonedTorch:
    """The same for the Triton kernels, whose interpreter reports no overrun."""

    def __init__(self):
        self.blocks = []

    def empty(self, size, dtype, device):
        self.blocks.append(torch.full((math.prod(size) + 2 * GUARD,), math.nan, dtype=dtype, device=device))
        return self.blocks[-1][GUARD:-GUARD].view(size)

    def __getattr__(self, name):
        return getattr(torch, name)


def poison(backend, patch):
    """Take over the allocations of a family of kernels."""
    if backend == "numba":
        poisoned = PoisonedNumpy()
        patch.setattr(memory, "np", poisoned)
        patch.setattr(memory, "SMALLEST_REUSED", math.inf)
        patch.setattr(memory, "arena", memory.allocate)
    else:
        poisoned = PoisonedTorch()
        patch.setattr("mtsnet_arch.kernels.cuda.launch.torch", poisoned)
        patch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return poisoned


def interpreted(backend):
    return backend == "triton" and coverage.INTERPRETED


def generated(*strategies, **named_strategies):
    """`given`, for both families. The interpreter is slow, so it gets fewer cases, which `assume` keeps small."""

    def decorate(test):
        @both_families
        def run(backend):
            count = 8 if interpreted(backend) else settings().max_examples
            limits = settings(max_examples=count, suppress_health_check=[HealthCheck.filter_too_much])
            limits(given(*strategies, **named_strategies)(test))(backend)

        return run

    return decorate


def check(backend, operation, shapes, seed, dtype=torch.float32, spread=1.0, strided=False):
    generator, inputs = torch.Generator().manual_seed(seed), PoisonedTorch()
    device = "cpu" if backend == "numba" or interpreted(backend) else "cuda"

    def draw(shape):
        tensor = inputs.empty(shape[::-1] if strided else shape, dtype, device)
        tensor = tensor.permute(*reversed(range(len(shape)))) if strided else tensor
        return tensor.copy_(spread * torch.randn(shape, generator=generator))

    tensors = [None if shape is None else draw(shape).requires_grad_() for shape in shapes]
    exact = [None if tensor is None else tensor.detach().double().requires_grad_() for tensor in tensors]
    record = OPERATIONS[operation]
    expected = record.definition(*exact)
    assert record.output_shape(tensors) == expected.shape
    grad = draw(expected.shape)

    def with_grads(output, inputs):
        return [output, *torch.autograd.grad(output, [t for t in inputs if t is not None], grad.to(output.dtype))]

    assert choose_backend(backend, record, tensors).backend == backend
    with pytest.MonkeyPatch.context() as patch:
        poisoned = poison(backend, patch)
        patch.setitem(vars(record), "definition", None)  # so that only the kernels can give the results
        results = with_grads(getattr(ops, operation)(*tensors, backend=backend), tensors)
    assert poisoned.blocks
    for block in map(torch.as_tensor, poisoned.blocks + inputs.blocks):
        assert block[:GUARD].isnan().all() and block[-GUARD:].isnan().all()
    tolerance = 2e-5 if dtype == torch.float32 else 2 * torch.finfo(dtype).eps
    for index, (result, wanted) in enumerate(zip(results, with_grads(expected, exact), strict=True)):
        assert result.shape == wanted.shape and result.dtype == dtype
        assert_close(result, wanted, tolerance, f"in result {index} of {operation}")


def check_each_precision(backend, operation, shapes, seed):
    """On the CPU, bfloat16 has a layout of its own."""
    for dtype in [torch.float32, torch.bfloat16] if backend == "numba" else [torch.float32]:
        check(backend, operation, shapes, seed, dtype)


def gate_shapes(image, groups, heads, residual=True):
    wide = 2 * heads * image[1]
    return [image, image if residual else None, (wide, image[1] // groups), (wide,), (wide, 3, 3)]


def feed_forward_shapes(image, hidden):
    return [image, (2 * hidden, image[1]), (2 * hidden,), (2 * hidden, 3, 3), (image[1], hidden)]


def tensor_sum_shapes(image, out_channels, windows, terms, norm=True):
    scale = [[(terms, side, side), (terms, side, side), (terms, image[1], out_channels)] for side in windows]
    return [image, *[image[1:2] if norm else None] * 2, *itertools.chain(*scale)]


def scaled_shapes(batch, channels, scales, unit, repeats, norm):
    """A tensor sum whose windows are multiples of `unit`: height and width in, then out."""
    size = [unit[axis] * math.lcm(*(scale[axis] for scale in scales)) * repeats[axis] for axis in (0, 1)]
    # With two channels the norm is a step function, which float32 cannot differentiate.
    shapes = [(batch, channels[0], *size), *[(channels[0],) if norm and channels[0] > 2 else None] * 2]
    for down, across, terms in scales:
        shapes += [(terms, down * unit[0], down * unit[2]), (terms, across * unit[1], across * unit[3])]
        shapes.append((terms, *channels))
    return shapes


EXAMPLES = {
    "tensor_sum": [
        scaled_shapes(1, (56, 56), [(1, 1, 3), (2, 2, 3), (4, 4, 3), (8, 8, 3)], (8, 8, 8, 8), (1, 2), True),
        scaled_shapes(2, (3, 56), [(1, 1, 9), (8, 8, 9)], (8, 8, 8, 8), (1, 1), False),
        scaled_shapes(1, (3, 3), [(1, 1, 2), (2, 2, 2)], (17, 18, 32, 32), (2, 3), False),
        scaled_shapes(2, (10, 7), [(1, 2, 2), (3, 1, 3)], (2, 6, 5, 3), (3, 5), True),
        scaled_shapes(1, (18, 9), [(1, 1, 1)], (6, 34, 3, 47), (2, 3), False),
        scaled_shapes(1, (140, 7), [(1, 1, 3)], (4, 4, 4, 4), (1, 1), False),  # products deeper than MOST_DEPTH
    ],
    "multi_head_gate": [
        gate_shapes((1, 56, 64, 64), 4, 4),
        gate_shapes((1, 180, 20, 20), 6, 6),
        gate_shapes((1, 3, 1, 1), 1, 4, residual=False),
    ],
    "gated_feed_forward": [feed_forward_shapes((1, 56, 64, 64), 123), feed_forward_shapes((1, 180, 20, 20), 360)],
}
CROPPED = {(1, 56, 64, 128): (1, 56, 64, 64), (1, 56, 64, 64): (1, 56, 2, 64), (1, 180, 20, 20): (1, 180, 2, 20)}
WIDE_WINDOWS = [
    scaled_shapes(1, (3, 3), [(1, 1, 12), (2, 2, 12), (8, 8, 12)], (20, 20, 7, 7), (1, 2), False),
    scaled_shapes(1, (8, 3), [(1, 1, 1)], (400, 2, 2, 2), (1, 1), False),
]


@both_families
@pytest.mark.parametrize(("operation", "shapes"), [(name, one) for name, cases in EXAMPLES.items() for one in cases])
def test_examples(backend, operation, shapes):
    if interpreted(backend):  # whole, the five largest would take it two minutes
        shapes = [CROPPED.get(shape, shape) for shape in shapes]
    check_each_precision(backend, operation, shapes, 0)


@both_families
@pytest.mark.parametrize("shapes", WIDE_WINDOWS)
def test_windows_wider_than_tritons_tiles(backend, shapes):
    if backend == "numba":
        return check_each_precision(backend, "tensor_sum", shapes, 0)
    tensors = [shape and torch.randn(shape, device=DEVICE) for shape in shapes]
    assert "windows of up to 64" in choose_backend(backend, TENSOR_SUM, tensors).reason
    exact = definitions.tensor_sum(*(tensor if tensor is None else tensor.double() for tensor in tensors))
    assert_close(ops.tensor_sum(*tensors, backend=backend), exact, 2e-5)


@generated(
    batch=batches,
    channels=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    scales=st.lists(st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 2, st.integers(1, 4)), min_size=1, max_size=3),
    unit=st.tuples(*[st.integers(1, 5)] * 4),
    repeats=st.tuples(st.integers(1, 3), st.integers(1, 5)),
    norm=st.booleans(),
    seed=seeds,
)
def test_tensor_sum(backend, batch, channels, scales, unit, repeats, norm, seed):
    shapes = scaled_shapes(batch, channels, scales, unit, repeats, norm)
    if interpreted(backend):
        tiles = [math.ceil(shapes[0][2 + axis] * max(1, unit[axis + 2] / unit[axis]) / 16) for axis in (0, 1)]
        assume(batch * math.prod(tiles) * sum(scale[2] for scale in scales) * channels[0] <= 30)
    check_each_precision(backend, "tensor_sum", shapes, seed)


@generated(batches, st.integers(1, 4), st.integers(1, 12), st.integers(1, 4), sides, sides, st.booleans(), seeds)
def test_multi_head_gate(backend, batch, groups, group_width, heads, height, width, residual, seed):
    assume(not interpreted(backend) or batch * heads * math.ceil(height * width / 128) <= 4)
    shapes = gate_shapes((batch, groups * group_width, height, width), groups, heads, residual)
    check_each_precision(backend, "multi_head_gate", shapes, seed)


@generated(batches, st.integers(3, 30), st.integers(1, 70), sides, sides, seeds)
def test_gated_feed_forward(backend, batch, channels, hidden, height, width, seed):
    assume(not interpreted(backend) or batch * math.ceil(hidden / 32) * math.ceil(height * width / 128) <= 2)
    check_each_precision(
        backend, "gated_feed_forward", feed_forward_shapes((batch, channels, height, width), hidden), seed
    )


@pytest.mark.parametrize("backend", OPERATIONS["convolve"].kernels)
@given(batches, st.integers(1, 30), st.integers(1, 30), sides, sides, st.booleans(), st.booleans(), seeds)
def test_convolve(backend, batch, channels, out_channels, height, width, residual, bias, seed):
    shapes = [(batch, channels, height, width), (batch, out_channels, height, width) if residual else None]
    shapes += [(out_channels, channels, 3, 3), (out_channels,) if bias else None]
    check_each_precision(backend, "convolve", shapes, seed)


def test_the_convolution_keeps_float32s_precision_even_under_autocast():
    x, weight = torch.rand(1, 56, 40, 40), torch.randn(56, 56, 3, 3)
    exact = definitions.convolve(x.double(), None, weight.double(), None)
    with torch.autocast("cpu", torch.bfloat16):
        error = (ops.convolve(x, None, weight, None) - exact).norm() / exact.norm()
    assert error < 8 * torch.finfo(torch.float32).eps


def layer_shapes(image, heads, mlp_ratio, windows=(8, 16), terms=3):
    """The three operations of one layer. The tensor sum gets one whole window."""
    batch, channels = image[:2]
    return {
        "multi_head_gate": gate_shapes(image, heads, heads),
        "gated_feed_forward": feed_forward_shapes(image, int(mlp_ratio * channels)),
        "tensor_sum": tensor_sum_shapes((batch, channels, windows[-1], windows[-1]), channels, windows, terms),
    }


@both_families
@every_dtype
def test_the_papers_layer_in_every_dtype(backend, dtype):
    for operation, shapes in layer_shapes((1, 56, 7, 9), 4, 2.2).items():
        check(backend, operation, shapes, 0, dtype, spread=0.5)


@both_families
@pytest.mark.parametrize(
    ("width", "heads", "mlp_ratio"), [(48, 4, 2.2), (60, 6, 2), (64, 4, 2), (90, 6, 2.2), (180, 6, 2)]
)
def test_other_widths(backend, width, heads, mlp_ratio):
    for operation, shapes in layer_shapes((1, width, 4, 7), heads, mlp_ratio, windows=(16,), terms=1).items():
        check(backend, operation, shapes, 0, torch.float16, spread=0.25)


@pytest.mark.parametrize("width", [512, 520])  # only aligned rows go past the caches
def test_images_too_large_for_the_caches(width):
    image = (1, 8, 520, width)
    assert math.prod(image) > tiles.LARGEST_CACHED
    check("numba", "gated_feed_forward", feed_forward_shapes(image, 2), 0)
    check("numba", "tensor_sum", tensor_sum_shapes(image, 8, (8,), 1), 0)


@pytest.mark.skipif(not PACKING_IS_FASTER, reason="needs an AMD processor with AVX512-BF16")
def test_autocast_rounds_the_factors_and_not_the_output():
    for operation, arguments in layer_shapes((1, 8, 5, 6), 2, 2).items():
        tensors = [None if shape is None else torch.randn(shape) for shape in arguments]
        exact = getattr(ops, operation)(*tensors)
        with torch.autocast("cpu", torch.bfloat16):
            mixed = getattr(ops, operation)(*tensors)
        assert mixed.dtype == torch.float32
        assert 1e-4 < (mixed - exact).norm() / exact.norm() < torch.finfo(torch.bfloat16).eps


@both_families
def test_the_stem(backend):
    check(backend, "tensor_sum", tensor_sum_shapes((1, 3, 16, 16), 56, (8, 16), 9, norm=False), 0)


@both_families
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_largest_windows(backend, dtype):
    windows = [(1, 64, 64), (1, 32, 32), (1, 3, 2), (1, 32, 32), (1, 64, 64), (1, 3, 2)]
    for axis, image in enumerate([(1, 3, 64, 32), (1, 3, 32, 64)]):
        check(backend, "tensor_sum", [image, None, None, *windows[3 * axis : 3 * axis + 3]], 0, dtype, spread=0.5)


@both_families
def test_windows_that_straddle_tiles(backend):
    check(backend, "tensor_sum", [(1, 3, 40, 21), (3,), (3,), (2, 20, 7), (2, 7, 13), (2, 3, 4)], 0)


@both_families
def test_any_strides(backend):
    for operation, shapes in layer_shapes((2, 6, 9, 15), 2, 2, windows=(4, 8), terms=2).items():
        check(backend, operation, shapes, 0, strided=True)


@given(st.integers(1, 70), st.integers(1, 70), st.tuples(*[st.integers(1, 5)] * 4), st.booleans(), seeds)
def test_partial_windows(height, width, unit, norm, seed):
    _, *weights = scaled_shapes(2, (9, 5), [(2, 4, 2), (3, 8, 1)], unit, (1, 1), norm)
    check_each_precision("numba", "tensor_sum", [(2, 9, height, width), *weights], seed)


def test_windows_that_grow_mostly_in_height_are_transposed():
    shapes = scaled_shapes(2, (3, 4), [(1, 1, 12), (2, 2, 5)], (4, 25, 32, 32), (2, 3), True)
    assert tensor_sum._prefers_width_first(tuple(shapes[3:]))
    check_each_precision("numba", "tensor_sum", shapes, 0)


def test_a_gradient_of_zeros_that_has_no_memory():
    tensors = [torch.rand(shape, requires_grad=True) for shape in feed_forward_shapes((1, 3, 4, 4), 2)]
    ops.gated_feed_forward(*tensors).sgn().sum().backward()
    assert not any(tensor.grad.any() for tensor in tensors)


@pytest.fixture
def set_limit(monkeypatch):
    from mtsnet_arch.kernels.cuda import launch

    launch.plan.cache_clear()
    yield partial(monkeypatch.setattr, launch)
    launch.plan.cache_clear()


@NEEDS_TRITON
def test_triton_sums_gradients_over_runs_of_images(set_limit):
    set_limit("WORKSPACE_BYTES", 1)
    for operation, shapes in layer_shapes((3, 4, 5, 6), 1, 2, windows=(4,), terms=2).items():
        check("triton", operation, shapes, 0)


@NEEDS_TRITON
@pytest.mark.parametrize("channels", [(1, 3), (3, 1), (2, 2)])  # the narrower side takes the spatial products
def test_triton_cuts_a_large_image_between_windows(set_limit, channels):
    set_limit("WORKSPACE_BYTES", 1)
    factors = [(1, 2, 3), (1, 4, 2), (1, *channels), (2, 4, 6), (2, 2, 1), (2, *channels)]
    check("triton", "tensor_sum", [(2, channels[0], 8, 4), None, None, *factors], 0)


@NEEDS_TRITON
def test_triton_joins_strips_of_rows_and_columns(set_limit):
    set_limit("FEWEST_STEPS", 2)
    check("triton", "multi_head_gate", gate_shapes((1, 3, 3, 35), 3, 3), 0)
    check("triton", "gated_feed_forward", feed_forward_shapes((1, 3, 5, 35), 4), 0, torch.float16, spread=0.5)


@NEEDS_TRITON
def test_triton_sums_gradients_over_programs(set_limit):
    set_limit("FEWEST_STEPS", 2)
    for operation, shapes in layer_shapes((3, 3, 5, 6), 1, 2, windows=(4,), terms=2).items():
        check("triton", operation, shapes, 0)
