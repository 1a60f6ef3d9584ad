"""The tensor sum's factors, as its kernels read them.

A spatial factor is repeated down the diagonal of a matrix that spans the tile, and products visit only the band
around that diagonal. So any window size suits any vector width. A channel factor is one such block. The matrices are:

    along the height      [tile_height][out_tile_height][terms]
    along the width       [terms][pitch][out_pitch]
    along the channels    [terms][channels][out_channels]
    the width, transposed [terms][out_pitch][pitch], for the backward pass

They lie in one array, and a worker's sums of their gradients have the same layout.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mtsnet_arch.kernels.cpu.bfloat16 import pack_rows
from mtsnet_arch.kernels.cpu.compiling import read_record
from mtsnet_arch.kernels.cpu.team import join
from mtsnet_arch.kernels.cpu.tiles import clear
from mtsnet_arch.kernels.cpu.vectors import LANES, copy_float, load_lanes, store_lanes


class Factor(NamedTuple):
    tensor: int  # which of the operation's factors it is
    terms: int  # this and the next two are that tensor's shape
    window: int
    out_window: int
    repeats: int
    offset: int
    rows: int  # of the matrix, over all terms
    row_stride: int  # whole vectors
    term_stride: int  # this and the next two place the tensor's axes in the matrix
    in_stride: int
    out_stride: int


class Scale(NamedTuple):
    height: Factor
    width: Factor
    channels: Factor


class Address(NamedTuple):
    address: int


class Job(NamedTuple):
    factors: int  # a table of Factor
    num_factors: int
    tensors: int  # a table of Address
    matrices: int
    per_word: int  # 2 packs each matrix down its columns


def fill_matrices(team: int, index: int) -> None:
    job = read_record(Job, join(team, index).job, 0)
    for number in range(job.num_factors):
        factor = read_record(Factor, job.factors, number)
        tensor, matrix = read_record(Address, job.tensors, factor.tensor).address, job.matrices + factor.offset
        next_block = factor.window * factor.in_stride + factor.out_window * factor.out_stride
        clear(matrix, factor.rows * factor.row_stride)
        for line in range(factor.terms * factor.window):
            term, row = divmod(line, factor.window)
            source = tensor + line * factor.out_window
            first = matrix + term * factor.term_stride + row * factor.in_stride
            for target in range(first, first + factor.repeats * next_block, next_block):
                if factor.out_stride == 1:
                    for at in range(0, factor.out_window, LANES):
                        lanes = factor.out_window - at
                        store_lanes(target + at, load_lanes(source + at, 0, lanes), 0, lanes)
                else:
                    for at in range(factor.out_window):
                        copy_float(target + at * factor.out_stride, source + at)
        if job.per_word == 2:
            pack_rows(matrix, factor.row_stride, factor.rows, factor.row_stride)


def sum_of_blocks(grad_matrices: NDArray[np.float32], factor: Factor) -> NDArray[np.float32]:
    """The gradient of the factor's tensor."""
    next_block = factor.window * factor.in_stride + factor.out_window * factor.out_stride
    shape = factor.repeats, factor.terms, factor.window, factor.out_window
    strides = [4 * stride for stride in (next_block, factor.term_stride, factor.in_stride, factor.out_stride)]
    return np.ndarray(shape, np.float32, grad_matrices, 4 * factor.offset, strides).sum(0)
