"""Kernels of the tensor sum's spatial products. A factor is applied as a block diagonal, one block to a window.

SCALES holds five numbers for each scale, flat because the interpreter takes no nested tuple as an argument: its
first term, counted over all scales, then its window's height in and out, and its width in and out.
"""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.tiles import product, rounded, store


@triton.jit
def _find_factor(
    factors: tl.tuple, term: tl.tensor, SCALES: tl.constexpr, AXIS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One term's factor along an axis, and its window in and out."""
    size, out_size = tl.full((), SCALES[1 + 2 * AXIS], tl.int32), tl.full((), SCALES[2 + 2 * AXIS], tl.int32)
    factor = factors[AXIS] + term * size * out_size
    for scale in tl.static_range(1, len(factors) // 2):
        if term >= SCALES[5 * scale]:
            size = tl.full((), SCALES[5 * scale + 1 + 2 * AXIS], tl.int32)
            out_size = tl.full((), SCALES[5 * scale + 2 + 2 * AXIS], tl.int32)
            factor = factors[2 * scale + AXIS] + (term - SCALES[5 * scale]) * size * out_size
    return factor, size, out_size


@triton.jit
def _within(
    inputs: tl.tensor, outputs: tl.tensor, size: tl.tensor, out_size: tl.tensor, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    return outputs * size + inputs if TRANSPOSED else inputs * out_size + outputs


@triton.jit
def _block_diagonal(
    factors: tl.tuple, term: tl.tensor,
    SCALES: tl.constexpr, AXIS: tl.constexpr, TRANSPOSED: tl.constexpr, BLOCK: tl.constexpr, ALIGNED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """[input, output], and the pixels of whole windows along a tile, in and out. ALIGNED divides both."""
    factor, size, out_size = _find_factor(factors, term, SCALES, AXIS)
    inputs, outputs = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    within = _within(inputs % size, outputs % out_size, size, out_size, TRANSPOSED)
    windows = BLOCK // tl.maximum(size, out_size)
    matrix = tl.load(factor + within, inputs // size == outputs // out_size, 0.0)
    return matrix, windows * size // ALIGNED * ALIGNED, windows * out_size // ALIGNED * ALIGNED


@triton.jit
def _tile(
    plane: tl.tensor, down: tl.tensor, across: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    height: tl.tensor, width: tl.tensor, present: tl.tensor, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The start, offsets and mask of one tile of rows x columns pixels."""
    top, left = down * rows, across * columns
    row, column = tl.arange(0, BLOCK_ROWS)[:, None], tl.arange(0, BLOCK_COLUMNS)[None, :]
    rows = tl.where(present, tl.minimum(rows, height - top), 0)
    mask = (row < rows) & (column < tl.minimum(columns, width - left))
    return (plane.to(tl.int64) * height + top) * width + left, row * width + column, mask


@triton.jit(do_not_specialize=["batch", "channels", "height", "out_height", "steps"])
def spatial_products(
    x: tl.tensor, factors: tl.tuple, out: tl.tensor, partner: tl.tensor, partial: tl.tensor,
    batch: tl.tensor, channels: tl.tensor, height: tl.tensor, width: tl.tensor,
    out_height: tl.tensor, out_width: tl.tensor, steps: tl.tensor,
    SCALES: tl.constexpr, TRANSPOSED: tl.constexpr, PER_TERM: tl.constexpr, ALIGNED: tl.constexpr,
    MODE: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Apply one term's two spatial factors to a share of the tiles of `x`.

    `out` is [B, terms, C, out height, out width]; `x` has an axis of terms only with PER_TERM. Given a `partner`,
    `partial` gets the gradients of sum(out * partner) for the block diagonals, as [share, term, axis, in, out].
    """
    DTYPE: tl.constexpr = x.dtype.element_ty
    term, share, terms = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    along_height, rows, out_rows = _block_diagonal(factors, term, SCALES, 0, TRANSPOSED, BLOCK_ROWS, 1)
    from_right, columns, out_columns = _block_diagonal(factors, term, SCALES, 1, TRANSPOSED, BLOCK_COLUMNS, ALIGNED)
    from_left, from_right = tl.trans(rounded(along_height, DTYPE)), rounded(from_right, DTYPE)
    grad_height = tl.full((BLOCK_ROWS, BLOCK_ROWS), 0.0, tl.float32)
    grad_width = tl.full((BLOCK_COLUMNS, BLOCK_COLUMNS), 0.0, tl.float32)
    tiles_down, tiles_across = (height + rows - 1) // rows, (width + columns - 1) // columns
    for step in range(steps):
        tile = share * steps + step
        across, down, plane = tile % tiles_across, tile // tiles_across % tiles_down, tile // tiles_across // tiles_down
        out_plane, present = plane + (plane // channels * (terms - 1) + term) * channels, plane < batch * channels
        start, offsets, mask = _tile(
            out_plane if PER_TERM else plane, down, across, rows, columns, height, width, present,
            BLOCK_ROWS, BLOCK_COLUMNS,
        )  # fmt: skip
        values = tl.load(x + start + offsets, mask, 0.0)
        start, offsets, mask = _tile(
            out_plane, down, across, out_rows, out_columns, out_height, out_width, present, BLOCK_ROWS, BLOCK_COLUMNS
        )
        mixed = rounded(product(from_left, values, None, DTYPE, MODE), DTYPE)
        if partner is not None:
            other = tl.load(partner + start + offsets, mask, 0.0)
            half = product(values, from_right, None, DTYPE, MODE)
            grad_height = product(half, tl.trans(other), grad_height, DTYPE, MODE)
            grad_width = product(tl.trans(mixed), other, grad_width, DTYPE, MODE)
        store(out + start + offsets, product(mixed, from_right, None, DTYPE, MODE), mask)
    if partner is not None:
        partial += (share * terms + term) * (BLOCK_ROWS * BLOCK_ROWS + BLOCK_COLUMNS * BLOCK_COLUMNS)
        row, column = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_COLUMNS)
        tl.store(partial + row[:, None] * BLOCK_ROWS + row[None, :], grad_height)
        tl.store(partial + BLOCK_ROWS * BLOCK_ROWS + column[:, None] * BLOCK_COLUMNS + column[None, :], grad_width)


@triton.jit
def _sum_blocks(
    diagonal: tl.tensor, grads: tl.tuple,
    SCALES: tl.constexpr, AXIS: tl.constexpr, TRANSPOSED: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    grad, size, out_size = _find_factor(grads, tl.program_id(0), SCALES, AXIS)
    inputs, outputs = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    mask = (inputs < size) & (outputs < out_size)
    total = tl.full((BLOCK, BLOCK), 0.0, tl.float32)
    window = 0
    while window < BLOCK // tl.maximum(size, out_size):
        total += tl.load(diagonal + (window * size + inputs) * BLOCK + window * out_size + outputs, mask, 0.0)
        window += 1
    tl.store(grad + _within(inputs, outputs, size, out_size, TRANSPOSED), total, mask)


@triton.jit
def sum_diagonal_blocks(
    diagonals: tl.tensor, grads: tl.tuple,
    SCALES: tl.constexpr, TRANSPOSED: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One term's factors' gradients, from those of its block diagonals."""
    diagonals += tl.program_id(0) * (BLOCK_ROWS * BLOCK_ROWS + BLOCK_COLUMNS * BLOCK_COLUMNS)
    _sum_blocks(diagonals, grads, SCALES, 0, TRANSPOSED, BLOCK_ROWS)
    _sum_blocks(diagonals + BLOCK_ROWS * BLOCK_ROWS, grads, SCALES, 1, TRANSPOSED, BLOCK_COLUMNS)
