"""The depthwise gate: two planes, a pair, are each convolved with nine taps, and the results multiplied.

A haloed plane has `rows + 2` rows of `columns + 2` floats with no gap between them; its interior is a whole
number of vectors wide. Other planes are `rows` by `columns`.

In registers: both sides' taps, and each side's two unfinished rows, one vector wide. Loops walk down such a column
of vectors, so each input row is read once. The sides share a loop so that neither waits on its own sums.
Sixteen registers hold only one side, so there the forward pass convolves the left plane first, in place.
In cache: the planes, which a product has just written.
"""

from typing import Any, NamedTuple

from mtsnet_arch.kernels.cpu.compiling import inline, routine
from mtsnet_arch.kernels.cpu.products import Rows
from mtsnet_arch.kernels.cpu.vectors import LANES, REGISTERS, add_lane_sums, fma, load, load_splat, splat, store

TAPS = 9
BOTH_SIDES_FIT = REGISTERS == 32
Vectors = Any  # a tuple of them, which only compiled code can hold


class Planes(NamedTuple):
    """How many pairs there are, and their shape."""

    pairs: int
    rows: int
    columns: int
    haloed_stride: int


class Side(NamedTuple):
    """One side of a run of pairs."""

    planes: int  # haloed
    taps: int  # [pairs][TAPS]
    carried: int  # [pairs][2 * columns]: the unfinished sums of the two rows below the planes


class SideGrads(NamedTuple):
    planes: int  # haloed; each is replaced by its gradient
    taps: int  # [pairs][TAPS]
    grad_taps: int
    grad_side: int  # a haloed plane to work in: zero on its halo, a vector before it, and a row and a vector after


@inline
def _taps(first: int, step: int) -> Vectors:
    return (
        (load_splat(first), load_splat(first + step), load_splat(first + 2 * step)),
        (load_splat(first + 3 * step), load_splat(first + 4 * step), load_splat(first + 5 * step)),
        (load_splat(first + 6 * step), load_splat(first + 7 * step), load_splat(first + 8 * step)),
    )


@inline
def _next_row(at: int, taps: Vectors, pending: Vectors) -> Vectors:
    """Read one input row. It completes one output row, and adds to the two pending after it."""
    (upper, middle, lower), west, centre, east = taps, load(at), load(at + 1), load(at + 2)
    complete = fma(lower[2], east, fma(lower[1], centre, fma(lower[0], west, pending[0])))
    continued = fma(middle[2], east, fma(middle[1], centre, fma(middle[0], west, pending[1])))
    return complete, (continued, fma(upper[2], east, fma(upper[1], centre, upper[0] * west)))


@inline
def _first_rows(at: int, pitch: int, taps: Vectors) -> Vectors:
    """What is pending after two rows."""
    return _next_row(at + pitch, taps, _next_row(at, taps, (splat(0.0), splat(0.0)))[1])[1]


@inline
def _pending(shape: Planes, side: Side, pair: int, column: int, taps: Vectors, resumes: bool) -> Vectors:
    """Before a column's first row."""
    if resumes:
        carried = side.carried + 2 * (pair * shape.columns + column)
        return load(carried), load(carried + LANES)
    return _first_rows(side.planes + pair * shape.haloed_stride + column, shape.columns + 2, taps)


@inline
def _carry(shape: Planes, side: Side, pair: int, column: int, pending: Vectors) -> None:
    carried = side.carried + 2 * (pair * shape.columns + column)
    store(carried, pending[0])
    store(carried + LANES, pending[1])


@routine
def gate(shape: Planes, left: Side, right: Side, products: Rows, accumulate: bool, resumes: bool) -> None:
    """Store or add each pair's product. If it `resumes` from the tile above, the planes lack their first two rows.

    It may overwrite the left planes.
    """
    pitch = shape.columns + 2
    for pair in range(shape.pairs):
        first = pair * shape.haloed_stride + (0 if resumes else 2 * pitch)
        left_taps = _taps(left.taps + TAPS * pair, 1)
        if not BOTH_SIDES_FIT:
            for column in range(0, shape.columns, LANES):
                pending = _pending(shape, left, pair, column, left_taps, resumes)
                for row in range(shape.rows):
                    at = left.planes + first + row * pitch + column
                    value, pending = _next_row(at, left_taps, pending)
                    store(at, value)
                _carry(shape, left, pair, column, pending)
        right_taps = _taps(right.taps + TAPS * pair, 1)
        for column in range(0, shape.columns, LANES):
            if BOTH_SIDES_FIT:
                left_pending = _pending(shape, left, pair, column, left_taps, resumes)
            right_pending = _pending(shape, right, pair, column, right_taps, resumes)
            for row in range(shape.rows):
                at = first + row * pitch + column
                if BOTH_SIDES_FIT:
                    left_value, left_pending = _next_row(left.planes + at, left_taps, left_pending)
                else:
                    left_value = load(left.planes + at)
                right_value, right_pending = _next_row(right.planes + at, right_taps, right_pending)
                target = products.address + pair * products.stride + row * shape.columns + column
                store(target, fma(left_value, right_value, load(target)) if accumulate else left_value * right_value)
            if BOTH_SIDES_FIT:
                _carry(shape, left, pair, column, left_pending)
            _carry(shape, right, pair, column, right_pending)


@routine
def gate_backward(shape: Planes, left: SideGrads, right: SideGrads, grad_products: Rows, products: int) -> None:
    """The products are computed again, and stored as their gradients are laid out, unless `products` is absent."""
    pitch = shape.columns + 2
    for pair in range(shape.pairs):
        left_taps, right_taps = _taps(left.taps + TAPS * pair, 1), _taps(right.taps + TAPS * pair, 1)
        for column in range(0, shape.columns, LANES):
            at = pair * shape.haloed_stride + column
            left_pending = _first_rows(left.planes + at, pitch, left_taps)
            right_pending = _first_rows(right.planes + at, pitch, right_taps)
            for row in range(shape.rows):
                left_value, left_pending = _next_row(left.planes + at + (row + 2) * pitch, left_taps, left_pending)
                right_value, right_pending = _next_row(right.planes + at + (row + 2) * pitch, right_taps, right_pending)
                pixel = pair * grad_products.stride + row * shape.columns + column
                grad, interior = load(grad_products.address + pixel), (row + 1) * pitch + column + 1
                store(left.grad_side + interior, right_value * grad)
                store(right.grad_side + interior, left_value * grad)
                if products:
                    store(products + pixel, left_value * right_value)
        _convolve_backward(shape, left, pair)
        _convolve_backward(shape, right, pair)


@inline
def _add_products(totals: Vectors, values: Vectors, factor: Any) -> Vectors:
    return fma(values[0], factor, totals[0]), fma(values[1], factor, totals[1]), fma(values[2], factor, totals[2])


@routine
def _convolve_backward(shape: Planes, side: SideGrads, pair: int) -> None:
    """From the gradient in `grad_side`, add to that of the taps, and replace the plane by its own."""
    plane, pitch, zero = side.planes + pair * shape.haloed_stride, shape.columns + 2, splat(0.0)
    upper = middle = lower = zero, zero, zero
    for column in range(0, shape.columns, LANES):
        above = beside = zero
        for row in range(shape.rows + 2):
            at = row * pitch + column
            values = load(plane + at), load(plane + at + 1), load(plane + at + 2)
            below = load(side.grad_side + at + pitch + 1)
            upper, middle = _add_products(upper, values, below), _add_products(middle, values, beside)
            lower = _add_products(lower, values, above)
            above, beside = beside, below
    add_lane_sums(side.grad_taps + TAPS * pair, *(upper + middle + lower))

    flipped = _taps(side.taps + TAPS * pair + TAPS - 1, -1)
    for column in range(0, pitch, LANES):  # the last vector runs on into the next row, and is right there too
        first = side.grad_side + column - 1
        pending = _next_row(first, flipped, (zero, zero))[1]
        for row in range(shape.rows + 2):
            value, pending = _next_row(first + (row + 1) * pitch, flipped, pending)
            store(plane + row * pitch + column, value)
