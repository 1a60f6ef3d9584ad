"""The endless stream of training samples. Each depends only on the seed and its position, so a run resumes exactly."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from torch.utils.data import Dataset, Sampler

from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.seeding import EPOCH, SAMPLE, derive_seed, reseed


class StreamSampler(Sampler[tuple[int, int]]):
    """(position, index) for one rank, from position `start`. Every epoch is a fresh shuffle of all the images."""

    def __init__(self, images: int, seed: int, rank: int, world_size: int, start: int) -> None:
        self.images, self.seed, self.first, self.stride = images, seed, start + rank, world_size

    def set_epoch(self, epoch: int) -> None:
        """BasicSR's loop calls this, but the stream counts its own epochs."""

    def __iter__(self) -> Iterator[tuple[int, int]]:
        shuffled_epoch = None
        for position in count(self.first, self.stride):
            epoch, place = divmod(position, self.images)
            if epoch != shuffled_epoch:
                order = np.random.default_rng(derive_seed(self.seed, EPOCH, epoch)).permutation(self.images)
                shuffled_epoch = epoch
            yield position, int(order[place])


class SeededSamples(Dataset[Any]):
    """Any data set, with every random generator seeded by the sample's position."""

    def __init__(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, draw: tuple[int, int]) -> Any:
        position, index = draw
        reseed(self.seed, SAMPLE, position)
        try:
            return self.dataset[index]
        except InputError as error:
            raise UnreadableSample(str(error)) from None


class UnreadableSample(InputError):
    """A DataLoader rebuilds a worker's error from its traceback; this keeps the message alone."""

    def __init__(self, message: str) -> None:
        super().__init__(message.rstrip().rpartition(f"{type(self).__name__}: ")[2])
