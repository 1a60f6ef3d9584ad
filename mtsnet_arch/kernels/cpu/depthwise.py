"""The depthwise 3x3 convolution, one plane at a time, so that its taps stay in registers.

A haloed plane has `rows + 2` rows of `columns + 2` floats with no gap between them; its
interior is a whole number of vectors wide. Other planes are `rows` by `columns`. Loops walk
down a column of vectors, so each row is read once.
"""

from typing import Any

from mtsnet_arch.kernels.cpu.compiling import inline
from mtsnet_arch.kernels.cpu.vectors import LANES, add_lane_sums, fma, load, load_splat, splat, store

Vectors = Any  # a tuple of them, which only compiled code can hold


@inline
def _three_taps(weights: int, step: int) -> Vectors:
    return load_splat(weights), load_splat(weights + step), load_splat(weights + 2 * step)


@inline
def _taps(weights: int, step: int) -> Vectors:
    return _three_taps(weights, step), _three_taps(weights + 3 * step, step), _three_taps(weights + 6 * step, step)


@inline
def _shifts(at: int) -> Vectors:
    return load(at), load(at + 1), load(at + 2)


@inline
def _weigh(taps: Vectors, values: Vectors, total: Any) -> Any:
    return fma(taps[2], values[2], fma(taps[1], values[1], fma(taps[0], values[0], total)))


@inline
def _next_row(at: int, taps: Vectors, pending: Vectors) -> Vectors:
    """Read one input row. It completes one output row, and adds to the two pending after it."""
    values = _shifts(at)
    started = fma(taps[0][2], values[2], fma(taps[0][1], values[1], taps[0][0] * values[0]))
    return _weigh(taps[2], values, pending[0]), (_weigh(taps[1], values, pending[1]), started)


@inline
def convolve_side(
    size: tuple[int, int],
    plane: int,
    weights: int,
    output: tuple[int, int, bool],
    carry: tuple[int, bool],
    grads: tuple[int, int],
) -> None:
    """Convolve a haloed plane. An address of 0 leaves its step out.

    Args:
        output: a plane for the result, a plane to multiply it by first, and whether to add and not store.
        carry: `2 * columns` floats for the unfinished sums of the next two rows, and whether to resume
            from them. The plane then lacks its first two rows.
        grads: the product's gradient, and a haloed plane whose interior gets the other side's.
    """
    (rows, columns), (target, factor, accumulate), (carried, resumes), (grad, grad_other) = size, output, carry, grads
    pitch, taps = columns + 2, _taps(weights, 1)
    for column in range(0, columns, LANES):
        sums, at = carried + 2 * column, plane + column
        if resumes:
            pending = load(sums), load(sums + LANES)
        else:
            pending = _next_row(at + pitch, taps, _next_row(at, taps, (splat(0.0), splat(0.0)))[1])[1]
            at += 2 * pitch
        for row in range(rows):
            side, pending = _next_row(at + row * pitch, taps, pending)
            pixel = row * columns + column
            if grad:
                store(grad_other + (row + 1) * pitch + column + 1, side * load(grad + pixel))
            if accumulate:
                store(target + pixel, fma(side, load(factor + pixel), load(target + pixel)))
            elif target:
                store(target + pixel, side * load(factor + pixel) if factor else side)
        if carried:
            store(sums, pending[0])
            store(sums + LANES, pending[1])


@inline
def _add_products(totals: Vectors, values: Vectors, factor: Any) -> Vectors:
    return fma(values[0], factor, totals[0]), fma(values[1], factor, totals[1]), fma(values[2], factor, totals[2])


@inline
def convolve_backward(size: tuple[int, int], plane: int, grad_side: int, weights: int, grad_weights: int) -> None:
    """Add to the weights' gradient, and replace a haloed plane by its own.

    `grad_side` is haloed too. It is zero on its halo, and for a row and a vector beyond its end.
    """
    rows, columns = size
    pitch, zero = columns + 2, splat(0.0)
    upper = middle = lower = zero, zero, zero
    for column in range(0, columns, LANES):
        above = beside = zero
        for row in range(rows + 2):
            at = row * pitch + column
            values, below = _shifts(plane + at), load(grad_side + at + pitch + 1)
            upper, middle = _add_products(upper, values, below), _add_products(middle, values, beside)
            lower = _add_products(lower, values, above)
            above, beside = beside, below
    add_lane_sums(grad_weights, *(upper + middle + lower))

    taps = _taps(weights + 8, -1)
    for column in range(0, pitch, LANES):  # the last vector runs on into the next row, and is right there too
        first = grad_side + column - 1
        pending = _next_row(first, taps, (zero, zero))[1]
        for row in range(rows + 2):
            value, pending = _next_row(first + (row + 1) * pitch, taps, pending)
            store(plane + row * pitch + column, value)
