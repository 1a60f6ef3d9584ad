"""Arrays for the kernels: their layout, and reuse of their memory."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
LINE = 16  # floats in a cache line
SMALLEST_REUSED = 2**17
MOST_IDLE = 3 * 2**27  # floats: 1.5 GiB

_thread_state = threading.local()
_idle: dict[int, deque[Floats]] = {}


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def even_part(size: int, most: int) -> int:
    """The size of the fewest equal parts, none over `most`, that cover `size`."""
    return -(-size // -(-size // most))


def spread_stride(size: int) -> int:
    """An odd number of cache lines, so that rows this far apart use different cache sets."""
    return round_up(size, 2 * LINE) + LINE


def floats(tensor: Tensor) -> Floats:
    # After a kernel has emptied the caches, each call into torch costs many times one into NumPy.
    return np.ascontiguousarray((tensor if tensor.dtype == torch.float32 else tensor.float()).numpy(force=True))


def address(array: Floats | None) -> int:
    return 0 if array is None else array.__array_interface__["data"][0] // 4


def allocate(*shape: int) -> Floats:
    """Uninitialised and line-aligned."""
    size = math.prod(shape)
    memory = np.empty(size + LINE, np.float32) if size < SMALLEST_REUSED else _reused(size + LINE)
    skip = -address(memory) % LINE
    return memory[skip : skip + size].reshape(shape)


def _reused(size: int) -> Floats:
    """Fresh pages cost up to a third of a layer's time, and malloc hands large blocks straight back to the system."""
    memory = _take_idle(size)
    if memory is None:
        # Idle blocks of a like size are left from an earlier image size, so they go before memory grows.
        for other in list(_idle):
            if size / 4 < other < size * 4 or len(_idle) > 8:
                _idle.pop(other, None)
        memory = np.empty(size, np.float32)
    lease = np.frombuffer(memory.data, np.float32)  # views of it keep it alive, which views of `memory` would not
    weakref.finalize(lease, _release, memory).atexit = False
    return lease


def _take_idle(size: int) -> Floats | None:
    for other, blocks in list(_idle.items()):
        if size <= other <= 1.5 * size:  # the tiles of one image differ a little
            with suppress(IndexError):
                return blocks.pop()
    return None


def _release(memory: Floats) -> None:
    if memory.size + sum(size * len(blocks) for size, blocks in list(_idle.items())) <= MOST_IDLE:
        _idle.setdefault(memory.size, deque()).append(memory)


def free_idle() -> None:
    _idle.clear()


def zeros(*shape: int) -> Floats:
    array = allocate(*shape)
    array.fill(0)
    return array


def arena(size: int) -> Floats:
    """This thread's working memory, kept between calls."""
    if getattr(_thread_state, "arena", np.empty(0)).size < size:
        _thread_state.arena = allocate(size)
    return _thread_state.arena


def scratch(workers: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Job fields for named buffers: worker 0's address of each, and `scratch_stride` to the next worker's."""
    *offsets, stride = accumulate(map(spread_stride, sizes.values()), initial=0)
    base = address(arena(workers * stride))
    return {name: base + offset for name, offset in zip(sizes, offsets, strict=True)} | {"scratch_stride": stride}


class PartialSums:
    """Zeroed gradients of the given shapes, one set per worker, `stride` floats apart."""

    def __init__(self, workers: int, shapes: Sequence[tuple[int, ...]]) -> None:
        sizes = [math.prod(shape) for shape in shapes]
        starts = list(accumulate((round_up(size, LINE) for size in sizes), initial=0))
        self.stride = starts[-1]
        self._sets = zeros(workers, self.stride)
        self.arrays = [
            self._sets[0, start : start + size].reshape(shape)
            for start, size, shape in zip(starts, sizes, shapes, strict=False)
        ]

    def total(self) -> list[Floats]:
        for other in self._sets[1:]:
            self._sets[0] += other
        return self.arrays
