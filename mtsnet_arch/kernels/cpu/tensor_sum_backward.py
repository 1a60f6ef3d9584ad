"""The tensor sum's backward kernel.

For each strip and scale it computes `after_height` and `after_width` again, and then replaces each by its gradient.
So the cache holds what `tensor_sum_tiles` says, the tile's gradient, and this worker's sums of the matrices' gradients.
"""

from typing import NamedTuple

from mtsnet_arch.kernels.cpu import tensor_sum_tiles
from mtsnet_arch.kernels.cpu.compiling import placed, read_record, routine
from mtsnet_arch.kernels.cpu.dots import add_dots
from mtsnet_arch.kernels.cpu.lookahead import NO_LIST, want
from mtsnet_arch.kernels.cpu.products import Matrix, Output, Rows, Size, matmul
from mtsnet_arch.kernels.cpu.team import join, share
from mtsnet_arch.kernels.cpu.tensor_sum_factors import Factor, Scale
from mtsnet_arch.kernels.cpu.tensor_sum_tiles import (
    STRIP_ROWS,
    Buffers,
    Layout,
    band,
    column_block,
    lines_of,
    load_source,
    locate,
    source_row,
    spatial_products,
)
from mtsnet_arch.kernels.cpu.tiles import Image, Region, Tile, clear, gather, in_batch, normalise_backward, scatter
from mtsnet_arch.kernels.cpu.vectors import LANES, fma, load, load_splat, splat, store


class Job(NamedTuple):
    forward: tensor_sum_tiles.Job
    transposed_widths: int  # a table of Factor
    grad_x: int  # [parts] batches, to be summed
    batch: int
    grad_norm: int  # the offset in a worker's sums of [weight, bias][channels][LANES]


@routine
def _channels_backward(layout: Layout, buffers: Buffers, factor: Factor, matrices: int, sums: int, rows: int) -> None:
    """Replaces `after_width` by its gradient."""
    mixed, grad = Rows(buffers.after_width, layout.plane_stride), Rows(buffers.strip, layout.plane_stride)
    pixels, matrix = rows * layout.out_pitch, Matrix(matrices + factor.offset, factor.row_stride, 1)
    add_dots(Size(factor.rows, factor.out_window, pixels), mixed, grad, Rows(sums + factor.offset, factor.row_stride))
    matmul(Size(factor.rows, pixels, factor.out_window), matrix, grad, mixed, Output.STORE, NO_LIST)


@routine
def _width_backward(layout: Layout, buffers: Buffers, factor: Factor, transposed: int, sums: int, rows: int) -> None:
    """Replaces `after_height` by its gradient."""
    lines = lines_of(layout, factor.terms, rows)
    block, out_block = column_block(factor.window), column_block(factor.out_window)
    for term in range(factor.terms):
        for loop in range(lines.loops):
            source = buffers.after_height + term * layout.row_stride + loop * lines.loop_stride
            grad = buffers.after_width + term * layout.channels * layout.plane_stride + loop * lines.out_loop_stride
            for left in range(0, layout.out_pitch, out_block):
                right = min(left + out_block, layout.out_tile_width)
                first, depth = band(left, right, factor.out_window, factor.window)
                corner = factor.offset + term * factor.term_stride + first * factor.row_stride + left
                matmul(
                    Size(depth, right - left, lines.lines),
                    Matrix(source + first, 1, lines.line_stride),
                    Rows(grad + left, lines.out_line_stride),
                    Rows(sums + corner, factor.row_stride),
                    Output.ADD,
                    NO_LIST,
                )
            for left in range(0, layout.pitch, block):
                right = min(left + block, layout.tile_width)
                first, depth = band(left, right, factor.window, factor.out_window)
                matmul(
                    Size(lines.lines, right - left, depth),
                    Matrix(grad + first, lines.out_line_stride, 1),
                    Rows(transposed + term * factor.term_stride + first * layout.pitch + left, layout.pitch),
                    Rows(source + left, lines.line_stride),
                    Output.STORE,
                    NO_LIST,
                )


@routine
def _height_backward(
    layout: Layout, buffers: Buffers, factor: Factor, matrices: int, sums: int, top: int, rows: int
) -> None:
    """Adds to `grad_source`."""
    first, depth = band(top, top + rows, factor.out_window, factor.window)
    corner, length = factor.offset + first * factor.row_stride + top * factor.terms, layout.channels * layout.pitch
    grad = Rows(buffers.after_height, layout.row_stride)
    source = Rows(buffers.source + first * layout.row_stride, layout.row_stride)
    grad_source = Rows(buffers.grad_source + first * layout.row_stride, layout.row_stride)
    add_dots(Size(depth, rows * factor.terms, length), source, grad, Rows(sums + corner, factor.row_stride))
    matrix = Matrix(matrices + corner, factor.row_stride, 1)
    matmul(Size(depth, length, rows * factor.terms), matrix, grad, grad_source, Output.ADD, NO_LIST)


@routine
def _norm_backward(layout: Layout, buffers: Buffers, norm_weight: int, grad_norm: int) -> None:
    """`source` is normalised without the norm's weights."""
    for row in range(layout.tile_height):
        unit, grad = source_row(layout, buffers, row), buffers.grad_source + row * layout.row_stride
        for channel in range(layout.channels):
            weight, grad_weight, grad_bias = load_splat(norm_weight + channel), splat(0.0), splat(0.0)
            for at in range(channel * layout.pitch, (channel + 1) * layout.pitch, LANES):
                value = load(grad + at)
                grad_weight, grad_bias = fma(value, load(unit.address + at), grad_weight), grad_bias + value
                store(grad + at, value * weight)
            weight_lanes, bias_lanes = grad_norm + channel * LANES, grad_norm + (layout.channels + channel) * LANES
            store(weight_lanes, load(weight_lanes) + grad_weight)
            store(bias_lanes, load(bias_lanes) + grad_bias)
        normalise_backward(unit, grad)


def backward_worker(team: int, index: int) -> None:
    worker = join(team, index)
    job, transposed_widths, grad_x, batch, grad_norm = read_record(Job, worker.job, 0)
    layout, buffers = job.layout, placed(job.buffers, worker.scratch)
    start, stop = share(layout.tiles * job.parts, worker.number, worker.workers)
    for number in range(start, stop):
        part, following = locate(layout, job.parts, number), locate(layout, job.parts, number + 1)
        load_source(job, buffers, part, job.norm_weight)
        want(buffers.wanted, in_batch(job.x, following.sample), 0, following.source)
        clear(buffers.grad_source, layout.tile_height * layout.row_stride)
        for top in range(part.start, part.stop, STRIP_ROWS):
            rows = min(STRIP_ROWS, part.stop - top)
            region = Region(part.out_top + top, part.out_left, rows, layout.out_tile_width)
            gather(in_batch(job.y, part.sample), region, Tile(buffers.strip, layout.plane_stride, layout.out_pitch))
            for which in range(job.num_scales):
                height, width, channels = read_record(Scale, job.scales, which)
                transposed = job.matrices + read_record(Factor, transposed_widths, which).offset
                spatial_products(layout, buffers, height, width, job.matrices, job.matmul, top, rows)
                _channels_backward(layout, buffers, channels, job.matrices, worker.sums, rows)
                _width_backward(layout, buffers, width, transposed, worker.sums, rows)
                _height_backward(layout, buffers, height, job.matrices, worker.sums, top, rows)
        if job.norm_weight:
            load_source(job, buffers, part, norm_weight=0)
            _norm_backward(layout, buffers, job.norm_weight, worker.sums + grad_norm)
        image = in_batch(
            Image(grad_x, job.x.planes, job.x.height, job.x.width), number % job.parts * batch + part.sample
        )
        scatter(image, part.source, Tile(buffers.grad_source, layout.pitch, layout.row_stride), accumulate=False)
