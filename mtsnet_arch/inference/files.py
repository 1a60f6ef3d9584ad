"""Restoring files and folders."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from torch import nn

from mtsnet_arch.data.images import Picture, read_picture
from mtsnet_arch.data.stores import find_images
from mtsnet_arch.data.writing import check_fits, file_format, write_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.pictures import restore_picture, side_by_side
from mtsnet_arch.parallel import map_ahead


class Job(NamedTuple):
    source: Path
    target: Path
    comparison: Path | None


def plan_jobs(inputs: Sequence[Path], output: Path, suffix: str = "png", compare: bool = False) -> list[Job]:
    """A target of its own for every image, keeping the layout inside folders."""
    suffix = f".{file_format(suffix)}"
    sources: dict[Path, Path] = {}
    for given in inputs:
        if given.is_dir():
            # Earlier results inside the input folder are not inputs.
            results = output.resolve() if given.resolve() in output.resolve().parents else None
            found = {
                path: path.relative_to(given) for path in find_images(given) if results not in path.resolve().parents
            }
        else:
            found = {given: Path(given.name)} if given.exists() else {}
        if not found:
            raise InputError(f"{given} holds no images" if given.exists() else f"{given} does not exist")
        sources |= found

    def identity(path: Path) -> str:
        return str(path.resolve()).casefold()  # some file systems ignore case

    owners = {identity(source): source for source in sources}

    def claim(source: Path, *stems: Path) -> Path:
        numbered = (Path(f"{stems[-1]}-{number}") for number in count(2))
        targets = (output / f"{stem}{suffix}" for stem in chain(stems, numbered))
        return next(target for target in targets if owners.setdefault(identity(target), source) == source)

    # Files that already have the output's suffix choose first, so a.png stays a.png and a.jpg becomes a.jpg.png.
    choosing = sorted(sources, key=lambda source: source.suffix.lower() != suffix)
    targets = {}
    for source in choosing:
        name = sources[source]
        targets[source] = claim(source, name.with_suffix(""), *[name] * (name.suffix.lower() != suffix))
    return [
        Job(
            source,
            target,
            claim(source, Path(f"{target.relative_to(output).with_suffix('')}.comparison")) if compare else None,
        )
        for source, target in sorted(targets.items())
    ]


@dataclass(frozen=True)
class Restorer:
    network: nn.Module
    tile: int | None = None
    self_ensemble: bool = False
    overwrite: bool = False

    def run(self, jobs: Sequence[Job]) -> Iterator[Exception | None]:
        """Each job's failure, or None. Files are read and written on threads while the network works."""
        restored = zip(jobs, map(self._restore, jobs, map_ahead(self._read, jobs, 1)), strict=True)
        for written in map_ahead(self._write, restored, 1):
            try:
                yield written.result()
            except (InputError, OSError) as error:
                yield error

    def _read(self, job: Job) -> Picture:
        for path in (job.target, job.comparison):
            if path is not None and path.exists() and not self.overwrite:
                raise InputError(f"{path} exists; pass --overwrite to replace it")
        picture = read_picture(job.source)
        check_fits(picture, job.target)
        return picture

    def _restore(self, job: Job, reading: Future[Picture]) -> tuple[Picture, Picture] | InputError:
        try:
            picture = reading.result()
        except InputError as error:
            return error
        try:
            return picture, restore_picture(self.network, picture, self.tile, self.self_ensemble)
        except InputError as error:
            return InputError(f"{job.source}: {error}")

    def _write(self, task: tuple[Job, tuple[Picture, Picture] | InputError]) -> None:
        job, outcome = task
        if isinstance(outcome, InputError):
            raise outcome
        before, after = outcome
        write_picture(job.target, after)
        if job.comparison is not None:
            write_picture(job.comparison, Picture(side_by_side(before.pixels, after.pixels), None, after.icc_profile))
