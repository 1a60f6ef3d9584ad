"""The stages by which a layer runs on a large image one band of rows at a time, with the whole image's result.

A stage takes the rows that have arrived, and gives those that it can finish. An MTS layer waits for whole windows,
so it needs no overlap. Whatever reads neighbouring pixels runs on each band alone, and again on the few rows
around each seam, so it finishes a band's last rows only when the next has arrived.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mtsnet_arch.kernels.cpu.memory import allocate
from mtsnet_arch.layers.convolution import Conv3x3
from mtsnet_arch.rounding import round_up

type Pieces = list[Tensor]  # runs of rows, one below another


class Backlog(NamedTuple):
    """Between two bands, in rows. It does not depend on their height."""

    lag: int = 0  # how far the output is behind the image
    held: int = 0  # what all the stages so far keep in memory


class Waiting:
    """Rows that a stage has not yet used."""

    def __init__(self) -> None:
        self.pieces: Pieces = []

    def __len__(self) -> int:
        return sum(piece.shape[2] for piece in self.pieces)

    def add(self, pieces: Pieces) -> None:
        """It empties the list, so that the caller does not keep the rows alive."""
        self.pieces += pieces
        pieces.clear()

    def take(self, rows: int) -> Tensor:
        taken = []
        while rows:
            piece = self.pieces.pop(0)
            if piece.shape[2] > rows:
                self.pieces.insert(0, piece[:, :, rows:].clone())  # a view would keep the whole band
            taken.append(piece[:, :, :rows])
            rows -= taken[-1].shape[2]
        return _joined(taken)


def _joined(pieces: Pieces) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    batch, channels, _, width = pieces[0].shape
    shape = batch, channels, sum(piece.shape[2] for piece in pieces), width
    # The kernels' memory is reused, where torch's would be fresh pages for every band.
    return torch.cat(pieces, 2, out=torch.from_numpy(allocate(*shape)) if pieces[0].dtype == torch.float32 else None)


class Local:
    """A function whose output depends on the rows up to `reach` away, or on windows that are `grid` rows high."""

    def __init__(self, compute: Callable[..., Tensor], reach: int = 0, grid: int = 1) -> None:
        self.compute, self.reach, self.grid = compute, reach, grid
        self.inputs = [Waiting()]  # the first is the last to arrive
        self.last_rows: list[Tensor] = []

    def __call__(self, pieces: Pieces) -> Pieces:
        self.inputs[0].add(pieces)
        rows = len(self.inputs[0]) // self.grid * self.grid
        return self._band([waiting.take(rows) for waiting in self.inputs]) if rows >= max(1, 2 * self.reach) else []

    def _band(self, inputs: list[Tensor]) -> Pieces:
        output = self.compute(*inputs)
        if not self.reach:
            return [output]
        edge = self.reach * output.shape[2] // inputs[0].shape[2]
        if self.last_rows:
            seam = self._below_last_rows([x[:, :, : 2 * self.reach] for x in inputs])
            finished = [seam[:, :, :-edge], output[:, :, edge:-edge]]
        else:
            finished = [output[:, :, :-edge]]
        self.last_rows = [x[:, :, -2 * self.reach :].clone() for x in inputs]
        return finished

    def finish(self) -> Iterator[Pieces]:
        """What is left once the image's last row has arrived."""
        rest = [waiting.take(len(waiting)) for waiting in self.inputs if len(waiting)]
        if self.last_rows:
            yield [self._below_last_rows(rest or [x[:, :, :0] for x in self.last_rows])]
        elif rest:
            yield [self.compute(*rest)]

    def _below_last_rows(self, inputs: list[Tensor]) -> Tensor:
        """The output from the first unfinished row on."""
        joined = [torch.cat(both, 2) for both in zip(self.last_rows, inputs, strict=True)]
        output = self.compute(*joined)
        return output[:, :, self.reach * output.shape[2] // joined[0].shape[2] :]

    def backlog(self, before: Backlog) -> Backlog:
        start = round_up(before.lag, self.grid)
        return Backlog(start + self.reach, before.held + start - before.lag + 2 * self.reach * len(self.inputs))


class Resampling(Local):
    """A function that turns every `rows` rows into `out_rows`."""

    def __init__(self, compute: Callable[[Tensor], Tensor], rows: int, out_rows: int) -> None:
        super().__init__(compute, grid=rows)
        self.out_rows = out_rows

    def backlog(self, before: Backlog) -> Backlog:
        lag, held = super().backlog(before)
        return Backlog(lag // self.grid * self.out_rows, held)


class Residual:
    """merge(stages(x), x)."""

    def __init__(self, stages: Sequence["Stage"], merge: Local) -> None:
        self.stages, self.merge = stages, merge
        self.grid: int = stages[0].grid
        self.entry = Local(lambda x: x, grid=self.grid)  # so that both paths share one copy of each band
        self.skipped = Waiting()
        merge.inputs.append(self.skipped)

    def __call__(self, pieces: Pieces) -> Pieces:
        pieces = self.entry(pieces)
        self.skipped.add(pieces.copy())
        return run_stages([*self.stages, self.merge], pieces)

    def finish(self) -> Iterator[Pieces]:
        return finish_stages([*self.stages, self.merge])

    def backlog(self, before: Backlog) -> Backlog:
        start = self.entry.backlog(before)
        inner = total_backlog(self.stages, start)
        return self.merge.backlog(Backlog(inner.lag, inner.held + inner.lag - start.lag))


type Stage = Local | Residual


def run_stages(stages: Sequence[Stage], pieces: Pieces) -> Pieces:
    for stage in stages:
        pieces = stage(pieces)
    return pieces


def finish_stages(stages: Sequence[Stage]) -> Iterator[Pieces]:
    """One at a time, or the rows that they hold would pile up into one tall band."""
    for index, stage in enumerate(stages):
        for pieces in stage.finish():
            yield run_stages(stages[index + 1 :], pieces)


def total_backlog(stages: Sequence[Stage], backlog: Backlog) -> Backlog:
    for stage in stages:
        backlog = stage.backlog(backlog)
    return backlog


def convolutions(module: nn.Module) -> Local:
    """The stage of a module in which only 3x3 convolutions read neighbouring pixels."""
    return Local(module, sum(isinstance(part, Conv3x3) for part in module.modules()))
