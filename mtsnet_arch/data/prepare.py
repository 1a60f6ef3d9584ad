"""Turning folders of images into LMDB of crops."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mtsnet_arch.data.crops import grid_crops
from mtsnet_arch.data.degradations import Degradation, Step
from mtsnet_arch.data.lmdb_writer import LmdbWriter, Record, encode, lmdb_key
from mtsnet_arch.data.pairing import ImageSet, Pair
from mtsnet_arch.data.picture import Pixels
from mtsnet_arch.errors import InputError
from mtsnet_arch.parallel import map_ahead

type Task = tuple[str, ImageSet, Pair]
type Piece = tuple[str, list[Pixels]]  # a key, and its image in each LMDB
type Progress = Callable[[Sequence[Any]], Iterable[Any]]
MOST_WORKERS = 16
BATCH_PIXELS = 2**20  # how much a thread encodes at a time
OUTPUTS = ("gt.lmdb", "lq.lmdb")


@dataclass(frozen=True)
class Recipe:
    """`crop` and `step` count pixels of the clean image."""

    crop: int | None = None
    step: int | None = None
    scale: int = 1
    compress: bool = True
    degradations: Sequence[Step] = ()

    def __post_init__(self) -> None:
        if self.step is not None and self.crop is None:
            raise InputError("--step needs --crop")
        for name, value in (("--crop", self.crop), ("--step", self.step)):
            if value is not None and (value < 1 or value % self.scale):
                raise InputError(f"{name} must be a positive multiple of the scale, {self.scale}; got {value}")

    def batches(self, task: Task) -> Iterable[Sequence[Piece]]:
        """Reads the pair. Its crops are views, cut only as they are asked for."""
        name, images, pair = task
        gt, lq = images.read(pair, self.scale)
        # Listed steps are left to `records`, so that each crop has a draw of its own.
        scale = 1 if self.degradations else self.scale
        key, sides = lmdb_key(name), Degradation(scale=scale).stored(gt, lq)
        if self.crop is None:
            return [[(key, sides)]]
        crops = grid_crops(sides, self.crop // scale, (self.step or self.crop) // scale)
        pieces = ((f"{key}_s{number:03}", crop) for number, crop in enumerate(crops, 1))
        return batched(pieces, 1 + BATCH_PIXELS // max(self.crop, 32) ** 2)

    def records(self, batch: Sequence[Piece]) -> list[list[Record]]:
        if self.degradations:
            batch = [(key, Degradation(self.degradations, self.scale).stored(*sides)) for key, sides in batch]
        return [[encode(key, side, self.compress) for side in sides] for key, sides in batch]


def prepare(
    gt: Sequence[Path], lq: Sequence[Path], output: Path, recipe: Recipe, progress: Progress = iter
) -> tuple[list[Path], int]:
    """Write gt.lmdb, and lq.lmdb if there are degraded images. Returns them and the number of images in each."""
    tasks = _list_tasks(gt, lq, recipe)
    names, count = OUTPUTS[: 2 if lq or recipe.scale > 1 or recipe.degradations else 1], 0
    with _staging(output, names) as staging, ExitStack() as stack:
        writers = [stack.enter_context(closing(LmdbWriter(staging / name))) for name in names]
        workers = min(os.cpu_count() or 1, MOST_WORKERS)
        pairs = zip(progress(tasks), map_ahead(recipe.batches, tasks, workers), strict=True)
        batches = (batch for _, future in pairs for batch in future.result())
        for future in map_ahead(recipe.records, batches, workers):
            for records in future.result():
                count += 1
                for writer, record in zip(writers, records, strict=True):
                    writer.add(record)
        for writer in writers:
            writer.finish()
    return [output / name for name in names], count


def _list_tasks(gt: Sequence[Path], lq: Sequence[Path], recipe: Recipe) -> list[Task]:
    if lq and len(lq) != len(gt):
        raise InputError("give --lq once for each --gt, or not at all")
    if lq and recipe.degradations:
        raise InputError("give --degradations or --lq, not both")
    tasks: list[Task] = []
    for index, folder in enumerate(gt):
        images = ImageSet(folder, lq[index] if lq else None)
        images.check_sizes(recipe.scale)
        prefix = f"{index + 1}-{folder.resolve().name}/" if len(gt) > 1 else ""
        tasks += [(prefix + pair.name, images, pair) for pair in images.pairs]
    return tasks


@contextmanager
def _staging(output: Path, names: Sequence[str]) -> Iterator[Path]:
    """A hidden folder whose LMDBs move into `output` once all are whole."""
    output.mkdir(parents=True, exist_ok=True)
    staging = output / ".preparing"
    publishing = staging / "publishing"
    try:
        lock = FileLock(output / ".preparing.lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another process is preparing {output}") from error
    with lock:
        for name in OUTPUTS:
            if publishing.exists():  # an earlier run was killed between its two moves
                shutil.rmtree(output / name, ignore_errors=True)
            if (output / name).exists():
                raise InputError(f"{output / name} exists; delete it, or choose another output folder")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        except BaseException:
            shutil.rmtree(staging)
            raise
        publishing.touch()
        for name in reversed(names):
            (staging / name).rename(output / name)
        shutil.rmtree(staging)
