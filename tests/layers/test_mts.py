import math
from functools import reduce

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtsnet_arch import GTS, MTS

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@st.composite
def layers(draw):
    unit, out_unit, multiples = draw(pairs), draw(pairs), draw(st.lists(pairs, min_size=1, max_size=3))
    windows, out_windows = ([(m[0] * u[0], m[1] * u[1]) for m in multiples] for u in (unit, out_unit))
    torch.manual_seed(draw(st.integers(0, 99)))
    return MTS(*draw(pairs), windows, draw(st.integers(1, 3)), out_windows, dtype=torch.float64)


@given(layers(), st.integers(1, 2))
def test_mts_equals_its_kronecker_matrix(layer, repeats):
    height, width = layer.size_multiple[0], layer.size_multiple[1] * repeats
    matrix = 0
    for scale, (rows, columns) in zip(layer.scales(), layer.window_sizes, strict=True):
        for along_height, along_width, along_channels in zip(*scale, strict=True):
            # Eq. 8, with the identity over windows split between the two axes to match the order of pixels.
            down, across = torch.eye(height // rows), torch.eye(width // columns)
            matrix = matrix + reduce(torch.kron, [along_channels, down, along_height, across, along_width])
    x = torch.randn(2, layer.in_channels, height, width, dtype=torch.float64)
    torch.testing.assert_close(layer(x).flatten(1), x.flatten(1) @ matrix, rtol=1e-12, atol=1e-12)


@given(layers(), st.integers(1, 30), st.integers(1, 30))
def test_adjoint_identity_holds_at_any_size(layer, height, width):
    x = torch.randn(2, layer.in_channels, height, width, dtype=torch.float64)
    y = torch.randn_like(layer(x))
    torch.testing.assert_close(
        (layer(x) * y).sum(), (x * layer.adjoint(y, (height, width))).sum(), rtol=1e-10, atol=1e-10
    )


@given(st.lists(pairs, min_size=1, max_size=5), st.sampled_from([(), (2,), (2, 3)]))
def test_gts_equals_its_kronecker_matrix(modes, batch):
    layer = GTS(*zip(*modes, strict=True), num_terms=2, dtype=torch.float64)
    matrix = sum(reduce(torch.kron, term) for term in zip(*layer.factors, strict=True))
    x = torch.randn(*batch, *layer.in_shape, dtype=torch.float64)
    expected = (x.reshape(-1, math.prod(layer.in_shape)) @ matrix).view(*batch, *layer.out_shape)
    torch.testing.assert_close(layer(x), expected)


def test_factors_start_with_the_papers_deviation():
    layer = MTS(56, 40)
    assert layer.along_channels[0].std().item() == pytest.approx(1 / (40**0.5 * 12 ** (1 / 6)), rel=0.03)


def test_macs_of_shrinking_layers():
    assert GTS((4, 6), (2, 3), num_terms=5).count_macs() == 5 * (4 * 6 * 3 + 4 * 3 * 2)
    by_mode = 3 * 4 * 8 * 8, 3 * 4 * 2 * 8, 3 * 4 * 2 * 5
    assert MTS(3, 5, [8], 2, [(4, 2)]).count_macs(8, 8) == 2 * sum(by_mode)


def test_an_adjoint_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="does not give"):
        MTS(1, 1, [4], 1, [2]).adjoint(torch.zeros(1, 1, 2, 2), (8, 8))
