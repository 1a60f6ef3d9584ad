"""Kernels of the tensor sum. A spatial factor is applied as a block diagonal, one block to a window."""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.tiles import product, rounded, store

SIDE = tl.constexpr(16)  # of an output tile, and the number of channels that one step reads


@triton.jit
def _block_diagonal(
    factor: tl.tensor, term: tl.tensor, inputs: tl.tensor, outputs: tl.tensor,
    SIZE: tl.constexpr, OUT_SIZE: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """[input, output] of one term's factor, repeated along the diagonal."""
    inputs, outputs = inputs[:, None], outputs[None, :]
    within = outputs % OUT_SIZE * SIZE + inputs % SIZE if TRANSPOSED else inputs % SIZE * OUT_SIZE + outputs % OUT_SIZE
    return tl.load(factor + term * (SIZE * OUT_SIZE) + within, inputs // SIZE == outputs // OUT_SIZE, 0.0)


@triton.jit
def _add_scale(
    total: tl.tensor, x: tl.tensor, along_height: tl.tensor, along_width: tl.tensor, along_channels: tl.tensor,
    top: tl.tensor, left: tl.tensor, out_channel: tl.tensor, height: tl.tensor, width: tl.tensor,
    TERMS: tl.constexpr, HIGH: tl.constexpr, OUT_HIGH: tl.constexpr, ROWS: tl.constexpr,
    WIDE: tl.constexpr, OUT_WIDE: tl.constexpr, COLUMNS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr, TRANSPOSED: tl.constexpr, MODE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Add one scale to a tile, which depends on ROWS x COLUMNS pixels of `x`. Each product contracts the last axis."""
    DTYPE: tl.constexpr = x.dtype.element_ty
    side, pair = tl.arange(0, SIDE), tl.arange(0, SIDE * SIDE)
    first_row, first_column = top // OUT_HIGH * HIGH, left // OUT_WIDE * WIDE
    for step in range((CHANNELS + SIDE - 1) // SIDE * TERMS):
        first_channel, term = step // TERMS * SIDE, step % TERMS
        channel = pair // SIDE + first_channel
        spatial = tl.full((SIDE * SIDE, SIDE), 0.0, tl.float32)  # [column and channel, row]
        for down in range(0, ROWS, SIDE):
            row = first_row + down + pair % SIDE
            lines = x + ((channel.to(tl.int64) * height + row) * width)[:, None]
            present = ((channel < CHANNELS) & (row < height))[:, None]
            mixed = tl.full((SIDE * SIDE, SIDE), 0.0, tl.float32)  # [channel and input row, column]
            for across in range(0, COLUMNS, BLOCK_COLUMNS):
                column = first_column + across + tl.arange(0, BLOCK_COLUMNS)
                values = tl.load(lines + column[None, :], present & (column < width)[None, :], 0.0)
                factor = _block_diagonal(along_width, term, column, left + side, WIDE, OUT_WIDE, TRANSPOSED)
                mixed = product(values, factor, mixed, DTYPE, MODE)
            rows = first_row + down + side
            factor = _block_diagonal(along_height, term, rows, top + side, HIGH, OUT_HIGH, TRANSPOSED)
            spatial = product(_rotated(mixed, DTYPE), factor, spatial, DTYPE, MODE)
        weights = _block_diagonal(
            along_channels, term, side + first_channel, out_channel, CHANNELS, OUT_CHANNELS, TRANSPOSED
        )
        total = product(_rotated(spatial, DTYPE), weights, total, DTYPE, MODE)
    return total


@triton.jit
def _rotated(cube: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """[a and b, c] to [c and a, b], rounded first so that fewer bytes move."""
    return tl.reshape(tl.trans(rounded(cube, DTYPE)), (SIDE * SIDE, SIDE))


@triton.jit
def sum_scales(
    x: tl.tensor, factors: tl.tuple, out: tl.tensor,
    height: tl.tensor, width: tl.tensor, out_height: tl.tensor, out_width: tl.tensor,
    SCALES: tl.constexpr, CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr, TRANSPOSED: tl.constexpr,
    MODE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of the output, summed over all scales, terms and channels in registers.

    SCALES holds eight arguments of `_add_scale` for each scale, flat because the interpreter cannot nest tuples.
    """
    across, down = (out_width + SIDE - 1) // SIDE, (out_height + SIDE - 1) // SIDE
    tile = tl.program_id(0)
    image, top, left = (tile // (across * down)).to(tl.int64), tile // across % down * SIDE, tile % across * SIDE
    x += image * CHANNELS * height * width
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    total = tl.full((SIDE * SIDE, BLOCK_CHANNELS), 0.0, tl.float32)  # [row and column, channel]
    for scale in tl.static_range(len(factors) // 3):
        total = _add_scale(
            total, x, factors[3 * scale], factors[3 * scale + 1], factors[3 * scale + 2],
            top, left, channel, height, width,
            SCALES[8 * scale], SCALES[8 * scale + 1], SCALES[8 * scale + 2], SCALES[8 * scale + 3],
            SCALES[8 * scale + 4], SCALES[8 * scale + 5], SCALES[8 * scale + 6], SCALES[8 * scale + 7],
            CHANNELS, OUT_CHANNELS, TRANSPOSED, MODE,
        )  # fmt: skip
    pair = tl.arange(0, SIDE * SIDE)[:, None]
    row, column = top + pair // SIDE, left + pair % SIDE
    out += ((image * OUT_CHANNELS + channel[None, :]) * out_height + row) * out_width + column
    store(out, total, (row < out_height) & (column < out_width) & (channel < OUT_CHANNELS)[None, :])


@triton.jit
def _windows(
    plane: tl.tensor, down: tl.tensor, across: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Offsets and mask of one tile of ROWS x COLUMNS pixels."""
    row, column = down * ROWS + rows, across * COLUMNS + columns
    mask = ((rows < ROWS) & (row < height))[:, None] & ((columns < COLUMNS) & (column < width))[None, :]
    return (plane.to(tl.int64) * height + row[:, None]) * width + column[None, :], mask


@triton.jit(do_not_specialize=["planes", "channels", "steps"])
def spatial_backward(
    x: tl.tensor, along_height: tl.tensor, along_width: tl.tensor, grad_spatial: tl.tensor, spatial: tl.tensor,
    partial_height: tl.tensor, partial_width: tl.tensor, planes: tl.tensor, channels: tl.tensor,
    height: tl.tensor, width: tl.tensor, out_height: tl.tensor, out_width: tl.tensor, steps: tl.tensor,
    HIGH: tl.constexpr, OUT_HIGH: tl.constexpr, DOWN: tl.constexpr,
    WIDE: tl.constexpr, OUT_WIDE: tl.constexpr, ACROSS: tl.constexpr,
    MODE: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """For one term: recompute `spatial`, and sum the block diagonals' gradients over tiles of DOWN x ACROSS windows.

    `spatial` and its gradient are [B, terms, C, out height, out width]: the input after both spatial products.
    """
    DTYPE: tl.constexpr = x.dtype.element_ty
    term, share, terms = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    rows, columns = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_COLUMNS)
    from_left = rounded(_block_diagonal(along_height, term, rows, rows, OUT_HIGH, HIGH, True), DTYPE)
    from_right = rounded(_block_diagonal(along_width, term, columns, columns, WIDE, OUT_WIDE, False), DTYPE)
    grad_height = tl.full((BLOCK_ROWS, BLOCK_ROWS), 0.0, tl.float32)
    grad_width = tl.full((BLOCK_COLUMNS, BLOCK_COLUMNS), 0.0, tl.float32)
    tiles_down, tiles_across = (height // HIGH + DOWN - 1) // DOWN, (width // WIDE + ACROSS - 1) // ACROSS
    for step in range(steps):
        tile = share * steps + step
        plane = tile // (tiles_down * tiles_across)
        down, across = tile // tiles_across % tiles_down, tile % tiles_across
        offsets, mask = _windows(plane, down, across, rows, columns, height, width, DOWN * HIGH, ACROSS * WIDE)
        values = tl.load(x + offsets, mask & (plane < planes), 0.0)
        out_plane = (plane // channels * terms + term) * channels + plane % channels
        offsets, mask = _windows(
            out_plane, down, across, rows, columns, out_height, out_width, DOWN * OUT_HIGH, ACROSS * OUT_WIDE
        )
        mask &= plane < planes
        grad = tl.load(grad_spatial + offsets, mask, 0.0)
        grad_height = product(product(values, from_right, None, DTYPE, MODE), tl.trans(grad), grad_height, DTYPE, MODE)
        mixed = rounded(product(from_left, values, None, DTYPE, MODE), DTYPE)
        grad_width = product(tl.trans(mixed), grad, grad_width, DTYPE, MODE)
        store(spatial + offsets, product(mixed, from_right, None, DTYPE, MODE), mask)
    slot = share * terms + term
    tl.store(partial_height + (slot * BLOCK_ROWS + rows[:, None]) * BLOCK_ROWS + rows[None, :], grad_height)
    tl.store(partial_width + (slot * BLOCK_COLUMNS + columns[:, None]) * BLOCK_COLUMNS + columns[None, :], grad_width)
