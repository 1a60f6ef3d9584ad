"""The matrix product behind the weights' gradients, whose depth runs along the pixels of both operands.

In registers: a block of BLOCK_ROWS by BLOCK_COLUMNS sums, each a vector whose lanes are added up at the end.
In the first-level cache: the left operand's rows of that block, which meet every row of the right operand.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from mtsnet_arch.kernels.cpu.compiling import routine
from mtsnet_arch.kernels.cpu.products import Rows, Size
from mtsnet_arch.kernels.cpu.team import share
from mtsnet_arch.kernels.cpu.vectors import (
    LANES,
    REGISTERS,
    VECTOR,
    constant,
    emit_fma,
    emit_lane_sums,
    emit_opaque,
    emit_pointer,
    emit_step,
    emit_vector_pointer,
    instruction,
    integer,
)
from mtsnet_arch.rounding import ceil_div

BLOCK_ROWS, BLOCK_COLUMNS = (4, 4) if REGISTERS == 32 else (3, 4)
MOST_DEPTH = 1024  # a block's rows of this length stay in the first-level cache


@instruction(types.none(*[integer] * 9))
def _add_block(
    builder: Any,
    rows: Any,
    columns: Any,
    vectors: Any,
    left: Any,
    left_stride: Any,
    right: Any,
    right_stride: Any,
    result: Any,
    result_stride: Any,
) -> None:
    def row_pointers(address: Any, stride: Any, count: Any, most: int) -> list[Any]:
        # Rows past the edge repeat the first, and their sums are dropped.
        indices = (
            builder.select(builder.icmp_signed("<", i, count), i, constant(0)) for i in map(constant, range(most))
        )
        return [emit_opaque(builder, emit_step(builder, emit_pointer(builder, address), i, stride)) for i in indices]

    left_rows = row_pointers(left, left_stride, rows, BLOCK_ROWS)
    right_rows = row_pointers(right, right_stride, columns, BLOCK_COLUMNS)
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in right_rows] for _ in left_rows]
    with cgutils.for_range(builder, vectors) as loop:

        def read(pointer: Any) -> Any:
            return builder.load(
                emit_vector_pointer(builder, emit_step(builder, pointer, loop.index, constant(LANES))), align=4
            )

        held = [read(pointer) for pointer in left_rows]  # the shorter side stays in registers, or sums would spill
        for column, passing in enumerate(map(read, right_rows)):
            for values, totals in zip(held, sums, strict=True):
                builder.store(emit_fma(builder, values, passing, builder.load(totals[column])), totals[column])
    is_whole = builder.icmp_signed(">=", columns, constant(BLOCK_COLUMNS))
    for row, totals in enumerate(sums):
        values = emit_lane_sums(builder, [builder.load(total) for total in totals])
        with builder.if_then(builder.icmp_signed("<", constant(row), rows), likely=True):
            target = emit_step(builder, emit_pointer(builder, result), constant(row), result_stride)
            with builder.if_else(is_whole, likely=True) as (whole, edge):
                with whole:
                    pointer = emit_vector_pointer(builder, target, 0, values.type)
                    builder.store(builder.fadd(builder.load(pointer, align=4), values), pointer, 4)
                with edge, cgutils.for_range(builder, columns) as loop:
                    pointer, value = builder.gep(target, [loop.index]), builder.extract_element(values, loop.index)
                    builder.store(builder.fadd(builder.load(pointer), value), pointer)


@routine
def add_dots(size: Size, left: Rows, right: Rows, result: Rows) -> None:
    """result += left @ right.T. The depth is a whole number of vectors."""
    passes = ceil_div(size.depth, MOST_DEPTH)
    for part in range(passes):
        start, stop = share(size.depth // LANES, part, passes)
        for row in range(0, size.rows, BLOCK_ROWS):
            for column in range(0, size.columns, BLOCK_COLUMNS):
                _add_block(
                    size.rows - row,
                    size.columns - column,
                    stop - start,
                    left.address + row * left.stride + start * LANES,
                    left.stride,
                    right.address + column * right.stride + start * LANES,
                    right.stride,
                    result.address + row * result.stride + column,
                    result.stride,
                )
