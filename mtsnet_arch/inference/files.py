"""Restoring files and folders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from torch import nn

from mtsnet_arch.data.images import SUFFIXES, Picture, read_picture
from mtsnet_arch.data.metadata import select_metadata
from mtsnet_arch.data.stores import PICTURE_SUFFIXES, find_images
from mtsnet_arch.data.writing import check_fits, file_format, write_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.pictures import blend, restore_picture, side_by_side
from mtsnet_arch.parallel import map_ahead


class Job(NamedTuple):
    source: Path
    target: Path
    comparison: Path | None


def plan_jobs(inputs: Sequence[Path], output: Path, suffix: str | None = None, compare: bool = False) -> list[Job]:
    """A target of its own for every picture. `output` is a folder, unless it is named as a picture is."""
    if output.suffix.lower() in PICTURE_SUFFIXES and not output.is_dir():
        return [_plan_file(inputs, output, suffix, compare)]
    if output.is_file():
        raise InputError(f"{output} is a file; give -o a folder, or a name with a picture's suffix")
    suffix = f".{file_format(suffix or 'png')}"
    sources = _find_sources(inputs, output)

    def identity(path: Path) -> str:
        return str(path.resolve()).casefold()  # some file systems ignore case

    owners = {identity(source): source for source in sources}
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))  # each name counts on where it left off

    def claim(source: Path, *stems: Path) -> Path:
        numbered = (f"{stems[-1]}-{number}" for number in numbers[str(stems[-1]).casefold()])
        targets = (output / f"{stem}{suffix}" for stem in chain(stems, numbered))
        return next(target for target in targets if owners.setdefault(identity(target), source) == source)

    # Files that already have the output's suffix choose first, so a.png stays a.png and a.jpg becomes a.jpg.png.
    # Those that will not be read choose last.
    choosing = sorted(sources, key=lambda path: (path.suffix.lower() != suffix, path.suffix.lower() not in SUFFIXES))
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


def _plan_file(inputs: Sequence[Path], output: Path, suffix: str | None, compare: bool) -> Job:
    if len(inputs) > 1 or inputs[0].is_dir():
        raise InputError(f"-o {output} names one picture, so it takes one file; for more, give -o a folder")
    if file_format(output.suffix) != file_format(suffix or output.suffix):
        raise InputError(f"-o {output} and --format {suffix} disagree; the suffix is enough")
    (source,) = _find_sources(inputs, output)
    comparison = output.with_suffix(f".comparison{output.suffix}") if compare else None
    if comparison is not None and comparison.exists() and comparison.samefile(source):
        raise InputError(f"the comparison would replace {source}; give -o another name")
    return Job(source, output, comparison)


def _find_sources(inputs: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each picture, with its place inside the folder that was given."""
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
    return sources


@dataclass(frozen=True)
class Restorer:
    network: nn.Module
    tile: int | None = None
    self_ensemble: bool = False
    overwrite: bool = False
    strength: float = 1.0
    metadata: str = "safe"
    quality: int | None = None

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
        return picture._replace(metadata=select_metadata(picture.metadata, self.metadata))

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
        after = after._replace(pixels=blend(before.pixels, after.pixels, self.strength), metadata=before.metadata)
        write_picture(job.target, after, self.quality)
        if job.comparison is not None:
            comparison = Picture(side_by_side(before.pixels, after.pixels), None, after.icc_profile)
            write_picture(job.comparison, comparison, self.quality)
