"""The depthwise 3x3 convolutions and their product, on planes with a one-pixel halo.

A haloed plane has `rows + 2` rows of `columns + 2` floats with no gap between them; its
interior is a whole number of vectors wide. Other planes are `rows` by `columns`.
"""

from typing import Any

from mtsnet_arch.kernels.cpu.compiling import inline
from mtsnet_arch.kernels.cpu.vectors import LANES, add_lane_sum, fma, load, load_splat, splat, store

Vectors = Any  # a tuple of them, which only compiled code can hold


@inline
def _three_taps(weights: int) -> Vectors:
    return load_splat(weights), load_splat(weights + 1), load_splat(weights + 2)


@inline
def _taps(weights: int) -> Vectors:
    return _three_taps(weights), _three_taps(weights + 3), _three_taps(weights + 6)


@inline
def _weigh(taps: Vectors, values: Vectors, total: Any) -> Any:
    return fma(taps[2], values[2], fma(taps[1], values[1], fma(taps[0], values[0], total)))


@inline
def _next_row(at: int, taps: Vectors, pending: Vectors) -> Vectors:
    """Read one input row. It completes one output row, and adds to the two pending after it."""
    values = load(at), load(at + 1), load(at + 2)
    started = fma(taps[0][2], values[2], fma(taps[0][1], values[1], taps[0][0] * values[0]))
    return _weigh(taps[2], values, pending[0]), (_weigh(taps[1], values, pending[1]), started)


@inline
def multiply_sides(
    size: tuple[int, int],
    planes: tuple[int, int],
    weights: tuple[int, int],
    product: int,
    accumulate: bool,
    grad: int,
    grad_sides: tuple[int, int],
) -> None:
    """Convolve two haloed planes, and store or add their product at `product` unless that is 0.

    Unless `grad` is 0, also write each side's gradient to the interior of the haloed `grad_sides`.
    """
    rows, columns = size
    pitch = columns + 2
    left_taps, right_taps = _taps(weights[0]), _taps(weights[1])
    for column in range(0, columns, LANES):
        left_pending = right_pending = splat(0.0), splat(0.0)
        for row in range(-2, rows):
            at = (row + 2) * pitch + column
            left, left_pending = _next_row(planes[0] + at, left_taps, left_pending)
            right, right_pending = _next_row(planes[1] + at, right_taps, right_pending)
            if row < 0:
                continue
            pixel = row * columns + column
            if product:
                store(product + pixel, fma(left, right, load(product + pixel)) if accumulate else left * right)
            if grad:
                incoming = load(grad + pixel)
                store(grad_sides[0] + at - pitch + 1, incoming * right)
                store(grad_sides[1] + at - pitch + 1, incoming * left)


@inline
def _mirrored_row(at: int) -> Vectors:
    return load(at + 1), load(at), load(at - 1)


@inline
def _add_products(totals: Vectors, values: Vectors, factor: Any) -> Vectors:
    return fma(values[0], factor, totals[0]), fma(values[1], factor, totals[1]), fma(values[2], factor, totals[2])


@inline
def _add_sums(at: int, totals: Vectors) -> None:
    add_lane_sum(at, totals[0])
    add_lane_sum(at + 1, totals[1])
    add_lane_sum(at + 2, totals[2])


@inline
def convolve_backward(pixels: int, pitch: int, plane: int, grad_side: int, weights: int, grad_weights: int) -> None:
    """Replace a haloed plane by its gradient, and add to its weights' gradient.

    `grad_side` is zero on its halo and for `pitch + 1` floats beyond either end, so the plane is one long row.
    """
    taps = _taps(weights)
    upper = middle = lower = splat(0.0), splat(0.0), splat(0.0)
    for at in range(0, pixels, LANES):
        value, centre = load(plane + at), grad_side + at
        below, beside, above = _mirrored_row(centre + pitch), _mirrored_row(centre), _mirrored_row(centre - pitch)
        store(plane + at, _weigh(taps[2], above, _weigh(taps[1], beside, _weigh(taps[0], below, splat(0.0)))))
        upper, middle = _add_products(upper, below, value), _add_products(middle, beside, value)
        lower = _add_products(lower, above, value)
    _add_sums(grad_weights, upper)
    _add_sums(grad_weights + 3, middle)
    _add_sums(grad_weights + 6, lower)
