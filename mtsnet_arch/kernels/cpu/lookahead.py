"""Fetching the next tile into the second-level cache while this one is multiplied.

A core can wait for only a few cache lines at once, so a tile that is fetched when it is needed leaves it idle.
Instead a worker lists the next tile's rows, and every block of `matmul` asks for one of them.
A list is only a hint: whatever it holds, results are the same.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from mtsnet_arch.kernels.cpu import LINE
from mtsnet_arch.kernels.cpu.compiling import routine
from mtsnet_arch.kernels.cpu.tiles import Image, Region
from mtsnet_arch.kernels.cpu.vectors import constant, emit_pointer, emit_prefetch, instruction, integer

NO_LIST = 0
# A list is integers: how many rows are left, the floats in each, and then their addresses, the next one last.
_ROWS_LEFT, _COLUMNS, _FIRST_ROW = range(3)


def list_size(rows: int) -> int:
    """In floats."""
    return 2 * (_FIRST_ROW + rows)


def _emit_entry(builder: Any, wanted: Any, index: Any) -> Any:
    return builder.gep(emit_pointer(builder, wanted, cgutils.intp_t), [index])


@instruction(types.none(integer, integer, integer))
def _set_entry(builder: Any, wanted: Any, index: Any, value: Any) -> None:
    builder.store(value, _emit_entry(builder, wanted, index))


@routine
def want(wanted: int, image: Image, other: int, region: Region) -> None:
    """List a region of an image, and of another of its shape unless that is absent."""
    count, left = 0, max(0, region.left)
    for plane in range(image.planes - 1, -1, -1):
        for row in range(min(image.height, region.top + region.rows) - 1, max(0, region.top) - 1, -1):
            offset = (plane * image.height + row) * image.width + left
            _set_entry(wanted, _FIRST_ROW + count, image.address + offset)
            count += 1
            if other:
                _set_entry(wanted, _FIRST_ROW + count, other + offset)
                count += 1
    _set_entry(wanted, _ROWS_LEFT, count)
    _set_entry(wanted, _COLUMNS, left % LINE + region.columns)


def emit_fetch_row(builder: Any, wanted: Any) -> None:
    with builder.if_then(builder.icmp_signed("!=", wanted, constant(NO_LIST))):
        counter = _emit_entry(builder, wanted, constant(_ROWS_LEFT))
        rows_left = builder.sub(builder.load(counter), constant(1))
        with builder.if_then(builder.icmp_signed(">=", rows_left, constant(0))):
            builder.store(rows_left, counter)
            row = builder.load(_emit_entry(builder, wanted, builder.add(rows_left, constant(_FIRST_ROW))))
            end = builder.add(row, builder.load(_emit_entry(builder, wanted, constant(_COLUMNS))))
            with cgutils.for_range_slice(builder, row, end, constant(LINE)) as (line, _):
                emit_prefetch(builder, line)
