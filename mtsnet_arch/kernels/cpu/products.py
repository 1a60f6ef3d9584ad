"""The matrix product behind every mode product and 1x1 convolution.

In registers: a block of the result, BLOCK_ROWS rows of BLOCK_VECTORS vectors, and one row of the right operand.
Each step along the depth multiplies that row by one float from each row of the left operand.
In the first-level cache: the right operand's strip, one block wide, which serves a whole column of blocks.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mtsnet_arch.kernels.cpu.bfloat16 import emit_packed_across, emit_packed_along, emit_packed_fma
from mtsnet_arch.kernels.cpu.compiling import by_address, compiled, pasted, routine
from mtsnet_arch.kernels.cpu.lookahead import emit_fetch_row
from mtsnet_arch.kernels.cpu.vectors import (
    LANES,
    REGISTERS,
    VECTOR,
    constant,
    emit_cases,
    emit_fma,
    emit_opaque,
    emit_pointer,
    emit_splat,
    emit_step,
    emit_vector_pointer,
    instruction,
    integer,
)
from mtsnet_arch.rounding import ceil_div

BLOCK_ROWS, BLOCK_VECTORS = (8, 3) if REGISTERS == 32 else (6, 2)
FEWEST_ROWS = 4  # a lower block would wait on its own sums
MOST_DEPTH = 192  # so that the right operand's strip stays in the first-level cache


class Size(NamedTuple):
    rows: int
    columns: int
    depth: int


class Rows(NamedTuple):
    """A matrix whose rows are contiguous."""

    address: int
    stride: int


class Matrix(NamedTuple):
    """A matrix that may be transposed."""

    address: int
    row_stride: int
    column_stride: int


class Output(IntEnum):
    """What a product does with its result. The packed ones are for `matmul_packed`, to feed another like it."""

    STORE = 0
    ADD = 1
    PACK_ROWS = 2  # two rows become one
    PACK_COLUMNS = 3  # two columns become one


class _Column(NamedTuple):
    """A column of equal blocks, as LLVM's values."""

    blocks: Any
    rows: Any  # of each; a lone block may be higher than this
    vectors: Any
    depth: Any
    left: Any
    left_row_stride: Any
    left_column_stride: Any
    right: Any
    right_stride: Any
    result: Any
    result_stride: Any
    output: Any
    wanted: Any


def _emit_column(builder: Any, *arguments: Any, is_packed: bool) -> None:
    """Each shape of block has its own code. There are few shapes, because they take long to compile."""
    column = _Column(*arguments)
    builder.function.attributes.add("noinline")  # or Numba's wrapper would hold a second copy of it all
    even_rows = builder.and_(builder.add(column.rows, constant(1)), constant(-2))
    height = builder.select(
        builder.icmp_signed("<", even_rows, constant(FEWEST_ROWS)), constant(FEWEST_ROWS), even_rows
    )
    for vectors in emit_cases(builder, column.vectors, range(1, BLOCK_VECTORS + 1)):
        for rows in emit_cases(builder, height, range(FEWEST_ROWS, BLOCK_ROWS + 1, 2)):
            with cgutils.for_range(builder, column.blocks) as loop:
                emit_fetch_row(builder, column.wanted)
                first_row = builder.mul(loop.index, constant(rows))
                sums = _emit_sums(builder, column, first_row, rows, vectors, is_packed)
                for output in emit_cases(builder, column.output, Output if is_packed else (Output.STORE, Output.ADD)):
                    _emit_output(builder, column, first_row, output, sums)


def _emit_is_present(builder: Any, column: _Column, row: int, height: int) -> Any:
    is_certain = row < (height - 1 if height > FEWEST_ROWS else 1)
    return cgutils.true_bit if is_certain else builder.icmp_signed("<", constant(row), column.rows)


def _emit_sums(builder: Any, column: _Column, first_row: Any, rows: int, vectors: int, is_packed: bool) -> list[Any]:
    multiply_add = emit_packed_fma if is_packed else emit_fma
    corner = emit_step(builder, emit_pointer(builder, column.left), first_row, column.left_row_stride)
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in range(rows)]
    # Rows past the edge repeat the first, and their sums are dropped.
    in_bytes = (
        builder.select(_emit_is_present(builder, column, row, rows), constant(4 * row), constant(0))
        for row in range(rows)
    )
    row_offsets = [emit_opaque(builder, builder.mul(row, column.left_row_stride)) for row in in_bytes]
    with cgutils.for_range(builder, column.depth) as loop:
        left = emit_step(builder, corner, loop.index, column.left_column_stride)
        left = builder.bitcast(emit_opaque(builder, left), cgutils.voidptr_t)
        right = emit_step(builder, emit_pointer(builder, column.right), loop.index, column.right_stride)
        right_row = [builder.load(emit_vector_pointer(builder, right, index), align=4) for index in range(vectors)]
        for offset, totals in zip(row_offsets, sums, strict=True):
            factor = emit_splat(builder, builder.load(builder.bitcast(builder.gep(left, [offset]), corner.type)))
            for values, total in zip(right_row, totals, strict=True):
                builder.store(multiply_add(builder, factor, values, builder.load(total)), total)
    return [[builder.load(total) for total in totals] for totals in sums]


def _emit_output(builder: Any, column: _Column, first_row: Any, output: int, sums: list[Any]) -> None:
    step = 2 if output == Output.PACK_ROWS else 1
    corner = emit_step(
        builder, emit_pointer(builder, column.result), builder.udiv(first_row, constant(step)), column.result_stride
    )
    for row in range(0, len(sums), step):
        with builder.if_then(_emit_is_present(builder, column, row, len(sums)), likely=True):
            values = sums[row]
            if output == Output.PACK_ROWS:
                values = [emit_packed_across(builder, *both) for both in zip(values, sums[row + 1], strict=True)]
            elif output == Output.PACK_COLUMNS:
                values = _emit_packed_row(builder, values)
            start = emit_step(builder, corner, constant(row // step), column.result_stride)
            for index, value in enumerate(values):
                target = emit_vector_pointer(builder, start, index, value.type)
                total = builder.fadd(value, builder.load(target, align=4)) if output == Output.ADD else value
                builder.store(total, target, align=4)


def _emit_packed_row(builder: Any, values: list[Any]) -> list[Any]:
    words = [emit_packed_along(builder, *both) for both in zip(values[::2], [*values[1::2], values[0]], strict=False)]
    if len(values) % 2:
        half = ir.VectorType(cgutils.int32_t, LANES // 2)(list(range(LANES // 2)))
        words[-1] = builder.shuffle_vector(words[-1], words[-1], half)
    return words


_column_signature = types.none(*[integer] * len(_Column._fields))
_multiply_column = instruction(_column_signature)(lambda *values: _emit_column(*values, is_packed=False))
_multiply_packed_column = instruction(_column_signature)(lambda *values: _emit_column(*values, is_packed=True))


@pasted
def _multiply(
    multiply_column: Any, size: Size, left: Matrix, right: Rows, result: Rows, output: Output, wanted: int
) -> None:
    row_shift, column_shift = int(output == Output.PACK_ROWS), int(output == Output.PACK_COLUMNS)
    most_depth = size.depth if row_shift or column_shift else MOST_DEPTH  # what is rounded cannot be added to
    for done in range(0, size.depth, most_depth):
        depth, kind, column = min(most_depth, size.depth - done), Output.ADD if done else output, 0
        while column < size.columns:
            vectors_left = ceil_div(size.columns - column, LANES)
            vectors = 2 if vectors_left == 4 else min(vectors_left, BLOCK_VECTORS)  # a lone vector makes a slow block
            row = 0
            while row < size.rows:
                rows_left = size.rows - row
                # One or two last rows would waste most of a block, so they share with the block before.
                blocks, rows = rows_left // BLOCK_ROWS - (0 < rows_left % BLOCK_ROWS <= 2), BLOCK_ROWS
                if blocks <= 0:
                    blocks, rows = 1, rows_left if rows_left < BLOCK_ROWS else BLOCK_ROWS - 2
                multiply_column(
                    blocks,
                    rows,
                    vectors,
                    depth,
                    left.address + row * left.row_stride + done * left.column_stride,
                    left.row_stride,
                    left.column_stride,
                    right.address + done * right.stride + column,
                    right.stride,
                    result.address + (row >> row_shift) * result.stride + (column >> column_shift),
                    result.stride,
                    kind.value,
                    wanted,
                )
                row += blocks * rows
            column += vectors * LANES


@routine
def matmul(size: Size, left: Matrix, right: Rows, result: Rows, output: Output, wanted: int) -> None:
    """result = left @ right, with the columns rounded up to whole vectors. `wanted` is a list of `lookahead`."""
    _multiply(_multiply_column, size, left, right, result, output, wanted)


def matmul_packed(size: Size, left: Matrix, right: Rows, result: Rows, output: Output, wanted: int) -> None:
    """`matmul` of operands that are packed along the depth, which counts words."""
    _multiply(_multiply_packed_column, size, left, right, result, output, wanted)


def choose_matmul(values_per_word: int) -> int:
    """The address for `matmul_at`. So the packed product is compiled only for those who use it."""
    return compiled(matmul_packed if values_per_word == 2 else matmul).address


matmul_at = by_address(matmul)
