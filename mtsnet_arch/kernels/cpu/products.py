"""The two register-blocked matrix products behind every mode product, 1x1 convolution and weight gradient."""

from collections.abc import Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mtsnet_arch.kernels.cpu.compiling import inline, routine
from mtsnet_arch.kernels.cpu.pairs import emit_pair_fma, emit_paired, emit_rounded
from mtsnet_arch.kernels.cpu.vectors import (
    HAS_BFLOAT16,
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
MOST_DEPTH = 192  # so that a column of blocks keeps its right operand in the first-level cache
DOT_ROWS, DOT_COLUMNS = (4, 4) if REGISTERS == 32 else (3, 4)
DOT_DEPTH = 1024  # a block's rows of this length stay in the first-level cache
# What `matmul` does with its result; the first two equal False and True. The others feed a product of pairs.
STORE, ADD, PAIR_ROWS, PAIR_COLUMNS = range(4)
number = cgutils.intp_t
Pair = tuple[int, int]
Triple = tuple[int, int, int]


def _step(builder: Any, pointer: Any, count: Any, stride: Any) -> Any:
    return builder.gep(pointer, [builder.mul(count, stride)])


def _opaque(builder: Any, value: Any) -> Any:
    """Hides how a value came about. LLVM would reach each row from the one before, in a chain that stalls the loop."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)


def _vector_at(builder: Any, pointer: Any, index: int = 0, kind: Any = VECTOR) -> Any:
    return builder.bitcast(builder.gep(pointer, [number(index * LANES)]), kind.as_pointer())


def _emit_block(builder: Any, rows: int, vectors: int, per_word: int, block: Any, arguments: Any) -> None:
    depth, a, a_row, a_step, b, b_step, c, c_row, output = arguments
    a, b, c = (emit_pointer(builder, address) for address in (a, b, c))
    first_row = builder.mul(block, number(rows))
    a, multiply_add = _step(builder, a, first_row, a_row), emit_fma if per_word == 1 else emit_pair_fma
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in range(rows)]
    row_offsets = [_opaque(builder, builder.mul(number(4 * row), a_row)) for row in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        left, right = _step(builder, a, loop.index, a_step), _step(builder, b, loop.index, b_step)
        left = builder.bitcast(_opaque(builder, left), cgutils.voidptr_t)
        columns = [builder.load(_vector_at(builder, right, column), align=4) for column in range(vectors)]
        for row, totals in enumerate(sums):
            factor = emit_splat(builder, builder.load(builder.bitcast(builder.gep(left, [row_offsets[row]]), a.type)))
            for values, total in zip(columns, totals, strict=True):
                builder.store(multiply_add(builder, factor, values, builder.load(total)), total)
    results = [[builder.load(total) for total in totals] for totals in sums]
    for kind in _cases(builder, output, (STORE, ADD) if per_word == 1 else (STORE, ADD, PAIR_ROWS, PAIR_COLUMNS)):
        start = builder.lshr(first_row, number(1)) if kind == PAIR_ROWS else first_row
        _emit_output(builder, kind, results, _step(builder, c, start, c_row), c_row)


def _emit_output(builder: Any, kind: int, results: list[list[Any]], c: Any, c_row: Any) -> None:
    if kind == PAIR_ROWS:
        pairs = zip(results[::2], results[1::2], strict=False)
        results = [[emit_paired(builder, *pair) for pair in zip(*rows, strict=True)] for rows in pairs]
    for row, values in enumerate(results):
        if kind == PAIR_COLUMNS:
            words = [
                emit_rounded(builder, *pair) for pair in zip(values[::2], [*values[1::2], values[0]], strict=False)
            ]
            if len(values) % 2:
                half = ir.VectorType(cgutils.int32_t, LANES // 2)(list(range(LANES // 2)))
                words[-1] = builder.shuffle_vector(words[-1], words[-1], half)
            values = words
        for column, value in enumerate(values):
            target = _vector_at(builder, _step(builder, c, number(row), c_row), column, value.type)
            builder.store(builder.fadd(value, builder.load(target, align=4)) if kind == ADD else value, target, 4)


def _cases(builder: Any, value: Any, choices: Iterable[int]) -> Iterator[int]:
    """A switch. What is emitted while a choice is current runs when `value` equals it."""
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for choice in choices:
        case = builder.append_basic_block()
        switch.add_case(number(choice), case)
        builder.position_at_end(case)
        yield choice
        builder.branch(done)
    builder.position_at_end(done)


@instruction(types.none(*[integer] * 13))
def _blocks(builder: Any, count: Any, rows: Any, vectors: Any, per_word: Any, *arguments: Any) -> None:
    """A column of equal blocks of `matmul`, with its own code for every shape that the edges can leave."""
    for word in _cases(builder, per_word, (1, 2) if HAS_BFLOAT16 else (1,)):
        for vector_count in _cases(builder, vectors, range(1, BLOCK_VECTORS + 1)):
            for row_count in _cases(builder, rows, range(1, BLOCK_ROWS + 1)):
                with cgutils.for_range(builder, count) as loop:
                    _emit_block(builder, row_count, vector_count, word, loop.index, arguments)


@inline
def _next_blocks(rows: int) -> tuple[int, int]:
    """How many blocks to take, and their height. Under four rows, a block would wait on its own sums."""
    count = rows // BLOCK_ROWS - (0 < rows % BLOCK_ROWS < 4)
    return (count, BLOCK_ROWS) if count > 0 else (1, rows if rows < BLOCK_ROWS else 4)


@inline
def _all_blocks(shape: Triple, a: Triple, b: Pair, c: Pair, output: int, per_word: int) -> None:
    rows, columns, depth = shape
    column = 0
    while column < columns:
        left = (columns - column + LANES - 1) // LANES
        vectors = 2 if left == 4 else min(left, BLOCK_VECTORS)  # a lone vector makes a slow block
        row = 0
        while row < rows:
            count, block_rows = _next_blocks(rows - row)
            target = c[0] + (row >> (output == PAIR_ROWS)) * c[1] + (column >> (output == PAIR_COLUMNS))
            matrices = a[0] + row * a[1], a[1], a[2], b[0] + column, b[1], target, c[1], output
            _blocks(count, block_rows, vectors, per_word, depth, *matrices)
            row += count * block_rows
        column += vectors * LANES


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
    output: int,
    per_word: int,
) -> None:
    while depth:
        part = depth if output > ADD else min(depth, MOST_DEPTH)  # pairs are rounded, so they cannot be added to
        _all_blocks((rows, columns, part), (a, a_row, a_step), (b, b_step), (c, c_row), output, per_word)
        depth, a, b, output = depth - part, a + part * a_step, b + part * b_step, ADD


@inline
def matmul(shape: Triple, a: Triple, b: Pair, c: Pair, output: int, per_word: int = 1) -> None:
    """c = a @ b, for a shape of (rows, columns, depth in words). Columns are rounded up to whole vectors.

    Each matrix is its address and its row stride; `a` also has a column stride, so it may be transposed.
    """
    _matmul(shape[0], shape[1], shape[2], a[0], a[1], a[2], b[0], b[1], c[0], c[1], output, per_word)


@instruction(types.none(*[integer] * 9))
def _dot_block(builder: Any, rows: Any, columns: Any, vectors: Any, *matrices: Any) -> None:
    a, a_row, b, b_row, c, c_row = matrices

    def row_pointers(address: Any, stride: Any, count: Any, most: int) -> list[Any]:
        # Rows past the edge repeat the first, and their sums are dropped.
        indices = [
            builder.select(builder.icmp_signed("<", number(i), count), number(i), number(0)) for i in range(most)
        ]
        return [_opaque(builder, _step(builder, emit_pointer(builder, address), index, stride)) for index in indices]

    operands = row_pointers(a, a_row, rows, DOT_ROWS), row_pointers(b, b_row, columns, DOT_COLUMNS)
    cells = [(row, column) for row in range(DOT_ROWS) for column in range(DOT_COLUMNS)]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, vectors) as loop:

        def read(pointer: Any) -> Any:
            return builder.load(_vector_at(builder, _step(builder, pointer, loop.index, number(LANES))), align=4)

        left = [read(pointer) for pointer in operands[0]]  # the shorter side stays in registers, or sums would spill
        for column, right in enumerate(map(read, operands[1])):
            for row, values in enumerate(left):
                builder.store(emit_fma(builder, values, right, builder.load(sums[row, column])), sums[row, column])
    for row in range(DOT_ROWS):
        values = emit_lane_sums(builder, [builder.load(sums[row, column]) for column in range(DOT_COLUMNS)])
        with builder.if_then(builder.icmp_signed("<", number(row), rows), likely=True):
            target = _step(builder, emit_pointer(builder, c), number(row), c_row)
            with builder.if_else(builder.icmp_signed(">=", columns, number(DOT_COLUMNS)), likely=True) as (whole, edge):
                with whole:
                    pointer = _vector_at(builder, target, 0, values.type)
                    builder.store(builder.fadd(builder.load(pointer, align=4), values), pointer, 4)
                with edge, cgutils.for_range(builder, columns) as loop:
                    pointer = builder.gep(target, [loop.index])
                    builder.store(
                        builder.fadd(builder.load(pointer), builder.extract_element(values, loop.index)), pointer
                    )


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
def add_dots(shape: Triple, a: Pair, b: Pair, c: Pair) -> None:
    """c += a @ b.T, for a shape of (rows, columns, depth). The depth is a whole number of vectors."""
    _add_dots(shape[0], shape[1], shape[2], a[0], a[1], b[0], b[1], c[0], c[1])
