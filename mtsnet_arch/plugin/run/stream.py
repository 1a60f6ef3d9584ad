"""The endless stream of training samples. Each depends only on the seed and its position, so a run resumes exactly."""

import multiprocessing
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import get_dist_info
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate

from mtsnet_arch.data.images import read_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options import schema
from mtsnet_arch.plugin.options.faults import in_one_line, refusing
from mtsnet_arch.plugin.options.imports import run_imports
from mtsnet_arch.plugin.run.seeding import EPOCH, SAMPLE, STAND_IN, derive_seed, reseed
from mtsnet_arch.plugin.run.workers import start_worker, worker_context

Damage = dict[int, str]  # why each of these samples cannot be read
STAND_INS = 50


def tolerated_damage(images: int) -> int:
    return max(1, images // 100)


def describe_damage(dataset: Any, index: int, error: Exception) -> str:
    """Our data sets name the file. BasicSR's fail on a None from OpenCV, so our reader finds which file it was."""
    if isinstance(error, InputError):
        return str(error)
    paths = getattr(dataset, "paths", None)
    listed = paths[index] if isinstance(paths, list) and index < len(paths) else f"sample {index}"
    names = list(dict.fromkeys(map(str, listed.values() if isinstance(listed, dict) else [listed])))
    try:
        for file in filter(Path.is_file, map(Path, names)):
            read_picture(file)
    except InputError as ours:
        return str(ours)
    return f"cannot read {' or '.join(names)}: {in_one_line(error)}"


def refuse_much_damage(name: str, damage: Damage, images: int) -> None:
    if len(damage) > tolerated_damage(images) or len(damage) == images:
        raise InputError(
            f"data set {name}: {len(damage)} of its {images} images cannot be read; mend or remove them. "
            + "; ".join(list(damage.values())[:3])
        )


class StreamSampler(Sampler[tuple[int, int]]):
    """(position, index) for this rank, from position `start`. Every epoch takes all the images."""

    def __init__(self, images: int, seed: int, start: int, shuffle: bool) -> None:
        rank, self.stride = get_dist_info()
        self.images, self.seed, self.first, self.shuffle = images, seed, start + rank, shuffle

    def __iter__(self) -> Iterator[tuple[int, int]]:
        order, shuffled_epoch = np.arange(self.images), None
        for position in count(self.first, self.stride):
            epoch, place = divmod(position, self.images)
            if self.shuffle and epoch != shuffled_epoch:
                order = np.random.default_rng(derive_seed(self.seed, EPOCH, epoch)).permutation(self.images)
                shuffled_epoch = epoch
            yield position, int(order[place])


class _ImportedWhenUnpickled:
    def __init__(self, imports: Sequence[str]) -> None:
        self.imports = imports

    def __reduce__(self) -> tuple[Any, ...]:
        return run_imports, (self.imports,)


class SeededSamples(Dataset[Any]):
    """Any data set, with every random generator seeded by the sample's position, and a stand-in for a damaged one."""

    def __init__(self, dataset: Any, seed: int, imports: Sequence[str]) -> None:
        self.imports = _ImportedWhenUnpickled(imports)  # first, so that a worker knows the data set's class
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, draw: tuple[int, int]) -> tuple[Any, Damage]:
        position, index = draw
        damage: Damage = {}
        for attempt in range(STAND_INS):
            reseed(self.seed, SAMPLE, position)
            try:
                return self.dataset[index], damage
            except MemoryError:
                raise
            except Exception as error:
                damage[index] = describe_damage(self.dataset, index, error)
                index = derive_seed(self.seed, STAND_IN, position, attempt) % len(self.dataset)
        return None, damage


def _collate(drawn: list[tuple[Any, Damage]]) -> tuple[Any, Damage]:
    samples = [sample for sample, _ in drawn]
    batch = None if any(sample is None for sample in samples) else default_collate(samples)
    return batch, {index: reason for _, damage in drawn for index, reason in damage.items()}


class Batches:
    """This rank's batches. To BasicSR's loop it is both the loader and the sampler, of one epoch that never ends."""

    def __init__(self, dataset: Any, options: schema.Options, first_step: int, first_sample: int | None) -> None:
        settings, seed = options.datasets["train"], options.manual_seed
        assert seed is not None and settings.batch_size_per_gpu
        self.name, self.images = settings.name, len(dataset)
        self.samples_per_step = settings.batch_size_per_gpu * get_dist_info()[1]
        self._first_step = first_step
        self._first_sample = first_step * self.samples_per_step if first_sample is None else first_sample
        self._damage: Damage = {}
        self._named: set[int] = set()
        self._waiting: list[Any] = []

        lifeline, self._our_end = multiprocessing.Pipe(duplex=False)
        in_workers: dict[str, Any] = {}
        if settings.num_worker_per_gpu:  # no thread reads ahead beside them, as it would share the step's generators
            in_workers = {
                "num_workers": settings.num_worker_per_gpu,
                "multiprocessing_context": worker_context(),
                "worker_init_fn": partial(start_worker, lifeline),
                "prefetch_factor": max(2, settings.num_prefetch_queue),
            }
        loader = DataLoader(
            SeededSamples(dataset, seed, options.imports or ()),
            settings.batch_size_per_gpu,
            sampler=StreamSampler(self.images, seed, self._first_sample, settings.use_shuffle),
            collate_fn=_collate,
            pin_memory=settings.pin_memory and options.num_gpu != 0,
            **in_workers,
        )
        with refusing(f"data set {self.name} cannot be sent to data workers (num_worker_per_gpu: 0 needs none)"):
            self._drawn = iter(loader)

    def samples_after(self, step: int) -> int:
        """The stream's position, over all ranks."""
        return self._first_sample + (step - self._first_step) * self.samples_per_step

    def peek(self) -> Any:
        if not self._waiting:
            batch, damage = next(self._drawn)
            self._damage |= damage
            if damage:
                refuse_much_damage(self.name, self._damage, self.images if batch is not None else len(self._damage))
            self._waiting.append(batch)
        return self._waiting[0]

    def __next__(self) -> Any:
        self.peek()
        if len(self._named) < len(self._damage):
            for index in self._damage.keys() - self._named:
                # As an error, which is all that BasicSR shows of the other ranks.
                get_root_logger().error(f"{self._damage[index]}. Another image of {self.name} stands in for it.")
            self._named |= self._damage.keys()
        return self._waiting.pop()

    def __iter__(self) -> Self:
        return self

    def set_epoch(self, epoch: int) -> None:
        """The stream counts its own epochs."""

    def close(self) -> None:
        del self._drawn  # which asks the workers to leave, before their lifeline does
        self._our_end.close()
