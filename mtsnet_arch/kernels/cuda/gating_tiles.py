"""The kernels that compute both sides of the product. `gating` describes the tensors.

A program walks down a strip of columns. Triton cannot shift a tile that is held in registers, so each row is
expanded three times, once for each shift along it. The taps then add it to three output rows, two of which wait
in registers. Tiles are [unit, column], or [head, unit, column]: a thread then needs the taps of very few units.
"""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.tiles import below, product, rounded, store


@triton.jit
def _find_strip(
    BLOCKS: tl.constexpr, height: tl.tensor, width: tl.tensor, rows: tl.tensor, BLOCK_COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's image as int64, top row, columns, and block of units."""
    across, down = (width + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS, (height + rows - 1) // rows
    strip, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
    column = strip % across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    return (strip // (across * down)).to(tl.int64), strip // across % down * rows, column, block


@triton.jit
def _start_side(
    matrix: tl.tensor, taps: tl.tensor, wide: tl.tensor, column: tl.tensor,
    WIDE: tl.constexpr, STAGED: tl.constexpr, BLOCK_INNER: tl.constexpr,
) -> tuple[tl.tuple, tl.tuple]:  # fmt: skip
    """A side's weights, and its two waiting rows. A matrix of more than one step stays in memory."""
    matrix += wide * STAGED + tl.arange(0, BLOCK_INNER)[None, :]
    nine: tl.tuple = ()
    for tap in tl.static_range(9):
        nine += (tl.load(taps + tap * WIDE + wide),)
    zeros = tl.full((wide + column).shape, 0.0, tl.float32)
    return (tl.load(matrix) if STAGED == BLOCK_INNER else matrix, nine), (zeros, zeros)


@triton.jit
def _expand(
    matrix: tl.tensor, first: tl.tensor, shifted: tl.tuple, totals: tl.tuple, MODE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    weights = tl.load(matrix + first) if matrix.dtype.is_ptr() else matrix
    return (
        product(weights, shifted[0], totals[0], weights.dtype, MODE),
        product(weights, shifted[1], totals[1], weights.dtype, MODE),
        product(weights, shifted[2], totals[2], weights.dtype, MODE),
    )


@triton.jit
def _apply_taps(expanded: tl.tuple, taps: tl.tuple, waiting: tl.tuple) -> tuple[tl.tensor, tl.tuple]:
    before, centre, after = expanded
    finished = waiting[0] + before * taps[6] + centre * taps[7] + after * taps[8]
    middle = waiting[1] + before * taps[3] + centre * taps[4] + after * taps[5]
    return finished, (middle, before * taps[0] + centre * taps[1] + after * taps[2])


@triton.jit
def _read_row(
    staged: tl.tensor, weights: tl.tuple, waiting: tl.tuple, row: tl.tensor, column: tl.tensor,
    height: tl.tensor, width: tl.tensor, STAGED: tl.constexpr, MODE: tl.constexpr, BLOCK_INNER: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tuple]:  # fmt: skip
    """Both sides of the row above `row`, and the rows that now wait. `staged` points at a group for each head."""
    staged += (row.to(tl.int64) * width + column) * STAGED + tl.arange(0, BLOCK_INNER)[:, None]
    end = tl.where((row >= 0) & (row < height), width, -1)
    zeros = tl.full(waiting[0][0].shape, 0.0, tl.float32)
    lefts, rights = (zeros, zeros, zeros), (zeros, zeros, zeros)
    for first in range(0, STAGED, BLOCK_INNER):
        shifted = (
            tl.load(staged + (first - STAGED), (column > 0) & (column <= end), 0.0),
            tl.load(staged + first, column < end, 0.0),
            tl.load(staged + (first + STAGED), column + 1 < end, 0.0),
        )
        lefts = _expand(weights[0][0], first, shifted, lefts, MODE)
        rights = _expand(weights[1][0], first, shifted, rights, MODE)
    left, waiting_left = _apply_taps(lefts, weights[0][1], waiting[0])
    right, waiting_right = _apply_taps(rights, weights[1][1], waiting[1])
    return left, right, (waiting_left, waiting_right)


@triton.jit
def _planar_row(
    image: tl.tensor, channel: tl.tensor, row: tl.tensor, column: tl.tensor, top: tl.tensor,
    height: tl.tensor, width: tl.tensor, CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Offsets and mask of a row of [B, CHANNELS, H, W]. Rows above `top` are unfinished."""
    offsets = ((image * CHANNELS + channel) * height * width + column) + row * width
    return offsets, (channel < CHANNELS) & below(column, width, (row >= top) & (row < height))


@triton.jit
def _projection(
    project: tl.tensor, channel: tl.tensor, unit: tl.tensor, CHANNELS: tl.constexpr, UNITS: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return rounded(tl.load(project + channel * UNITS + unit, (channel < CHANNELS) & (unit < UNITS), 0.0), DTYPE)


@triton.jit(do_not_specialize=["height", "rows"])
def gate_forward(
    staged: tl.tensor, matrix: tl.tensor, taps: tl.tensor, project: tl.tensor, residual: tl.tensor, out: tl.tensor,
    height: tl.tensor, width: tl.tensor, rows: tl.tensor,
    CHANNELS: tl.constexpr, HEADS: tl.constexpr, GROUPS: tl.constexpr, UNITS: tl.constexpr,
    PADDED_UNITS: tl.constexpr, STAGED: tl.constexpr, MODE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_INNER: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """The product, summed over heads. Given `project`, one program holds every unit and projects them too."""
    WIDE: tl.constexpr = 2 * HEADS * PADDED_UNITS
    BLOCKS: tl.constexpr = (UNITS + BLOCK_UNITS - 1) // BLOCK_UNITS
    image, top, column, block = _find_strip(BLOCKS, height, width, rows, BLOCK_COLUMNS)
    unit = block * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    head = tl.arange(0, BLOCK_HEADS)[:, None, None] if HEADS > 1 else 0
    wide = head % HEADS * (2 * PADDED_UNITS) + unit[:, None]
    staged += (image * GROUPS + head % HEADS // (HEADS // GROUPS)) * height * width * STAGED
    left_weights, left_waiting = _start_side(matrix, taps, wide, column, WIDE, STAGED, BLOCK_INNER)
    right_weights, right_waiting = _start_side(matrix, taps, wide + PADDED_UNITS, column, WIDE, STAGED, BLOCK_INNER)
    weights, waiting = (left_weights, right_weights), (left_waiting, right_waiting)
    channel = (unit if project is None else tl.arange(0, BLOCK_CHANNELS))[:, None]
    if project is not None:
        projection = _projection(project, channel, unit[None, :], CHANNELS, UNITS, matrix.dtype.element_ty)
    for step in tl.range(rows + 2, num_stages=STAGES):
        row = top + step - 1
        left, right, waiting = _read_row(
            staged, weights, waiting, row, column, height, width, STAGED, MODE, BLOCK_INNER
        )
        total = left * right
        if HEADS > 1:
            total = tl.sum(total if HEADS == BLOCK_HEADS else tl.where(head < HEADS, total, 0.0), 0)
        if project is not None:
            total = product(projection, total, None, projection.dtype, MODE)
        offsets, mask = _planar_row(image, channel, row - 1, column, top, height, width, CHANNELS)
        if residual is not None:
            total += tl.load(residual + offsets, mask, 0.0).to(tl.float32)
        store(out + offsets, total, mask)


@triton.jit(do_not_specialize=["height", "rows"])
def sides_backward(
    staged: tl.tensor, matrix: tl.tensor, taps: tl.tensor, project: tl.tensor, grad: tl.tensor,
    grad_sides: tl.tensor, gated: tl.tensor, height: tl.tensor, width: tl.tensor, rows: tl.tensor,
    HEADS: tl.constexpr, GROUPS: tl.constexpr, UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, STAGED: tl.constexpr,
    CHANNELS: tl.constexpr, MODE: tl.constexpr,
    BLOCK_UNITS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_INNER: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """Recompute the sides and store their gradients; and, given `gated`, their product.

    Given `project`, `grad` is that of the projection's output, and otherwise that of the product.
    """
    WIDE: tl.constexpr = 2 * HEADS * PADDED_UNITS
    BLOCKS: tl.constexpr = PADDED_UNITS // BLOCK_UNITS
    image, top, column, block = _find_strip(HEADS * BLOCKS, height, width, rows, BLOCK_COLUMNS)
    head, unit = block // BLOCKS, (block % BLOCKS * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS))[:, None]
    wide, start = head * (2 * PADDED_UNITS) + unit, (image * GROUPS + head // (HEADS // GROUPS)) * height * width
    staged += start * STAGED
    grad_sides += (start + column) * (WIDE // GROUPS) + (head % (HEADS // GROUPS) * (2 * PADDED_UNITS) + unit)
    left_weights, left_waiting = _start_side(matrix, taps, wide, column, WIDE, STAGED, BLOCK_INNER)
    right_weights, right_waiting = _start_side(matrix, taps, wide + PADDED_UNITS, column, WIDE, STAGED, BLOCK_INNER)
    weights, waiting = (left_weights, right_weights), (left_waiting, right_waiting)
    channel = unit if project is None else tl.arange(0, BLOCK_CHANNELS)[:, None]
    if project is not None:
        projection = _projection(project, tl.trans(channel), unit, CHANNELS, UNITS, matrix.dtype.element_ty)
    for step in tl.range(rows + 2, num_stages=STAGES):
        row = top + step - 1
        left, right, waiting = _read_row(
            staged, weights, waiting, row, column, height, width, STAGED, MODE, BLOCK_INNER
        )
        offsets, mask = _planar_row(image, channel, row - 1, column, top, height, width, CHANNELS)
        grad_gated = tl.load(grad + offsets, mask, 0.0)
        if project is not None:
            grad_gated = product(projection, grad_gated, None, projection.dtype, MODE)
        if gated is not None:
            offsets, mask = _planar_row(image, unit, row - 1, column, top, height, width, UNITS)
            store(gated + offsets, left * right, mask)
        pointers = grad_sides + (row - 1).to(tl.int64) * width * (WIDE // GROUPS)
        present = below(column, width, (row > top) & (row <= height))
        store(pointers, grad_gated.to(tl.float32) * right, present)
        store(pointers + PADDED_UNITS, grad_gated.to(tl.float32) * left, present)
