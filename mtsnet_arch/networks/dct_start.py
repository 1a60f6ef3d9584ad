"""A first sensing operator that keeps the strongest DCT coefficients of each window.

A DCT is separable, so one term can move one rectangle of one colour's coefficients into the
measurements. The coefficients are cut into bands of rows, each band keeps its strongest columns,
and the bands are laid end to end in strips of the output window.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from mtsnet_arch.layers import MTS
from mtsnet_arch.layers.padding import Size

# Photographs' energy at frequency f is about gain * exp(-decay * f) / f^2: for luma, then two colour differences.
SPECTRA = ((1.0, 3.0), (0.1, 7.5), (0.03, 7.5))


class Piece(NamedTuple):
    energy: float
    component: int
    channel: int
    spans: tuple[tuple[int, int, int], ...]  # (first coefficient, first output, length) along height and width


def dct_matrix(size: int) -> Tensor:
    """Orthonormal, as [sample, frequency]."""
    steps = torch.arange(size, dtype=torch.float64, device="cpu")
    matrix = torch.cos(math.pi * (steps[:, None] + 0.5) * steps / size)
    return matrix / matrix.norm(dim=0)


def _expected_energy(channels: int, window: Size) -> Tensor:
    down, across = ((torch.arange(side, dtype=torch.float64, device="cpu") + 0.5) / side for side in window)
    radius = torch.hypot(down[:, None], across)
    spectra = (SPECTRA[min(index, 2)] for index in range(channels))
    return torch.stack([gain * torch.exp(-decay * radius) / radius**2 for gain, decay in spectra])


def _pack(energy: Tensor, out_window: Size, band_rows: int) -> Iterator[Piece]:
    channels, rows, _ = energy.shape
    columns = torch.stack([band.sum(1) for band in energy.split(band_rows, 1)], 1)  # [component, band, column]
    strips = out_window[0] // band_rows
    kept = torch.zeros(columns.numel(), dtype=torch.bool, device="cpu")
    kept[columns.flatten().argsort(descending=True, stable=True)[: channels * strips * out_window[1]]] = True
    filled = 0
    for component, lengths in enumerate(kept.view(columns.shape).sum(2).tolist()):
        for band, length in enumerate(lengths):
            first, top = 0, band * band_rows
            while first < length:
                strip, left = divmod(filled, out_window[1])
                count = min(length - first, out_window[1] - left)
                spans = (top, strip % strips * band_rows, min(band_rows, rows - top)), (first, left, count)
                yield Piece(
                    float(columns[component, band, first : first + count].sum()), component, strip // strips, spans
                )
                first, filled = first + count, filled + count


def _best_pieces(channels: int, window: Size, out_window: Size, most: int) -> list[Piece]:
    energy = _expected_energy(channels, window)
    packings = [list(_pack(energy, out_window, rows)) for rows in range(1, out_window[0] + 1)]
    packings += [
        [piece._replace(spans=piece.spans[::-1]) for piece in _pack(energy.mT, out_window[::-1], columns)]
        for columns in range(1, out_window[1] + 1)
    ]
    affordable = (sorted(pieces, reverse=True)[:most] for pieces in packings)
    return max(affordable, key=lambda pieces: sum(piece.energy for piece in pieces))


def kept_energy(channels: int, window: Size, out_window: Size, terms: int) -> float:
    """How much of a typical photograph this start keeps, for comparing output windows."""
    return sum(piece.energy for piece in _best_pieces(channels, window, out_window, terms))


@torch.no_grad()
def start_from_dct(layer: MTS) -> None:
    """Make `layer` a selection of orthonormal DCT coefficients of its smallest window."""
    window, out_window = min(zip(layer.window_sizes, layer.out_window_sizes, strict=True))
    # A larger window's term can act on each of the smallest windows inside it.
    terms = [
        [factor[term] for factor in scale]
        for size, scale in sorted(zip(layer.window_sizes, layer.scales(), strict=True), key=lambda pair: pair[0])
        if size[0] % window[0] == 0 and size[1] % window[1] == 0
        for term in range(layer.num_terms)
    ]
    for along_channels in layer.along_channels:
        along_channels.zero_()  # spare terms keep their random spatial factors, so that they can learn
    pieces = _best_pieces(layer.in_channels, window, out_window, len(terms))
    for piece, (*spatial, along_channels) in zip(pieces, terms, strict=False):
        along_channels[:, piece.channel] = dct_matrix(layer.in_channels)[:, piece.component]
        for factor, side, out_side, (first, out_first, length) in zip(
            spatial, window, out_window, piece.spans, strict=True
        ):
            block = torch.zeros(side, out_side, dtype=torch.float64, device="cpu")
            block[:, out_first : out_first + length] = dct_matrix(side)[:, first : first + length]
            factor.copy_(torch.block_diag(*[block] * (len(factor) // side)))
