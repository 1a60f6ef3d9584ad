"""The two register-blocked matrix products behind every mode product, 1x1 convolution and weight gradient."""

from typing import Any

from numba import types
from numba.core import cgutils

from mtsnet_arch.kernels.cpu.compiling import inline, routine
from mtsnet_arch.kernels.cpu.vectors import (
    LANES,
    REGISTERS,
    VECTOR,
    emit_fma,
    emit_lane_sums,
    emit_pointer,
    emit_splat,
    instruction,
    integer,
)

# The sums of one block, and one row of its right operand, fill the registers.
BLOCK_ROWS, BLOCK_VECTORS = (8, 3) if REGISTERS == 32 else (6, 2)
DOT_ROWS, DOT_COLUMNS = (4, 4) if REGISTERS == 32 else (3, 4)
DOT_DEPTH = 1536  # a block's rows of this length stay in the first-level cache
number = cgutils.intp_t


def _step(builder: Any, pointer: Any, count: Any, stride: Any) -> Any:
    return builder.gep(pointer, [builder.mul(count, stride)])


def _vector_at(builder: Any, pointer: Any, index: int = 0) -> Any:
    return builder.bitcast(builder.gep(pointer, [number(index * LANES)]), VECTOR.as_pointer())


def _emit_block(builder: Any, rows: int, vectors: int, arguments: Any) -> None:
    depth, a, a_row, a_step, b, b_step, c, c_row, accumulate = arguments
    a, b, c = (emit_pointer(builder, address) for address in (a, b, c))
    cells = [(row, column) for row in range(rows) for column in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        left, right = _step(builder, a, loop.index, a_step), _step(builder, b, loop.index, b_step)
        columns = [builder.load(_vector_at(builder, right, column), align=4) for column in range(vectors)]
        for row in range(rows):
            factor = emit_splat(builder, builder.load(_step(builder, left, number(row), a_row)))
            for column, values in enumerate(columns):
                builder.store(emit_fma(builder, factor, values, builder.load(sums[row, column])), sums[row, column])
    with builder.if_else(builder.icmp_signed("!=", accumulate, number(0))) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for row, column in cells:
                    target = _vector_at(builder, _step(builder, c, number(row), c_row), column)
                    value = builder.load(sums[row, column])
                    builder.store(builder.fadd(value, builder.load(target, align=4)) if adding else value, target, 4)


@instruction(types.none(*[integer] * 11))
def _block(builder: Any, rows: Any, vectors: Any, *arguments: Any) -> None:
    """One block of `matmul`, with its own code for every shape that the edges can leave."""
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(vectors, number(BLOCK_ROWS)), rows), done)
    for vector_count in range(1, BLOCK_VECTORS + 1):
        for row_count in range(1, BLOCK_ROWS + 1):
            case = builder.append_basic_block()
            switch.add_case(number(vector_count * BLOCK_ROWS + row_count), case)
            builder.position_at_end(case)
            _emit_block(builder, row_count, vector_count, arguments)
            builder.branch(done)
    builder.position_at_end(done)


@routine
def _matmul(
    rows: int,
    columns: int,
    depth: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_step: int,
    c: int,
    c_row: int,
    accumulate: int,
) -> None:
    column = 0
    while column < columns:
        left = (columns - column + LANES - 1) // LANES
        vectors = 2 if left == 4 else min(left, BLOCK_VECTORS)  # a lone vector makes a slow block
        for row in range(0, rows, BLOCK_ROWS):
            block_rows, target = min(BLOCK_ROWS, rows - row), c + row * c_row + column
            _block(
                block_rows,
                vectors,
                depth,
                a + row * a_row,
                a_row,
                a_step,
                b + column,
                b_step,
                target,
                c_row,
                accumulate,
            )
        column += vectors * LANES


@inline
def matmul(
    shape: tuple[int, int, int], a: tuple[int, int, int], b: tuple[int, int], c: tuple[int, int], accumulate: bool
) -> None:
    """c (+)= a @ b, for a shape of (rows, columns, depth). Columns are rounded up to whole vectors.

    Each matrix is its address and its row stride; `a` also has a column stride, so it may be transposed.
    """
    _matmul(shape[0], shape[1], shape[2], a[0], a[1], a[2], b[0], b[1], c[0], c[1], accumulate)


@instruction(types.none(*[integer] * 9))
def _dot_block(builder: Any, rows: Any, columns: Any, vectors: Any, *matrices: Any) -> None:
    a, a_row, b, b_row, c, c_row = matrices

    def row_pointers(address: Any, stride: Any, count: Any, most: int) -> list[Any]:
        # Rows past the edge repeat the first, and their sums are dropped.
        indices = [
            builder.select(builder.icmp_signed("<", number(i), count), number(i), number(0)) for i in range(most)
        ]
        return [_step(builder, emit_pointer(builder, address), index, stride) for index in indices]

    operands = row_pointers(a, a_row, rows, DOT_ROWS), row_pointers(b, b_row, columns, DOT_COLUMNS)
    cells = [(row, column) for column in range(DOT_COLUMNS) for row in range(DOT_ROWS)]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, vectors) as loop:
        left, right = (
            [builder.load(_vector_at(builder, _step(builder, p, loop.index, number(LANES))), align=4) for p in pointers]
            for pointers in operands
        )
        for (row, column), total in sums.items():
            builder.store(emit_fma(builder, left[row], right[column], builder.load(total)), total)
    totals = emit_lane_sums(builder, [builder.load(total) for total in sums.values()])
    for (row, column), total in zip(cells, totals, strict=True):
        inside = builder.icmp_signed("<", number(row), rows), builder.icmp_signed("<", number(column), columns)
        with builder.if_then(builder.and_(*inside), likely=True):
            target = builder.gep(_step(builder, emit_pointer(builder, c), number(row), c_row), [number(column)])
            builder.store(builder.fadd(builder.load(target), total), target)


@routine
def _add_dots(rows: int, columns: int, depth: int, a: int, a_row: int, b: int, b_row: int, c: int, c_row: int) -> None:
    vectors = depth // LANES
    passes = (depth + DOT_DEPTH - 1) // DOT_DEPTH
    for part in range(passes):
        start, stop = vectors * part // passes, vectors * (part + 1) // passes
        for row in range(0, rows, DOT_ROWS):
            for column in range(0, columns, DOT_COLUMNS):
                left, right = a + row * a_row + start * LANES, b + column * b_row + start * LANES
                target = c + row * c_row + column
                _dot_block(rows - row, columns - column, stop - start, left, a_row, right, b_row, target, c_row)


@inline
def add_dots(shape: tuple[int, int, int], a: tuple[int, int], b: tuple[int, int], c: tuple[int, int]) -> None:
    """c += a @ b.T, for a shape of (rows, columns, depth). The depth is a whole number of vectors."""
    _add_dots(shape[0], shape[1], shape[2], a[0], a[1], b[0], b[1], c[0], c[1])
