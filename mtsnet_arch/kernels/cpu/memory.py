"""Arrays for the kernels: their layout, and reuse of their memory."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mtsnet_arch.kernels.cpu import LINE
from mtsnet_arch.rounding import round_up

Floats = NDArray[np.float32]
SMALLEST_REUSED = 2**17  # floats; malloc itself reuses smaller blocks
MOST_IDLE = 3 * 2**27  # floats: 1.5 GiB

_thread_state = threading.local()
_idle: dict[int, deque[Floats]] = {}


def spread_stride(size: int) -> int:
    """An odd number of cache lines, so that rows this far apart use different cache sets."""
    return round_up(size, 2 * LINE) + LINE


def floats(tensor: Tensor) -> Tensor:
    """As kernels read it. They have emptied the caches, so even a call into torch that does nothing is slow."""
    is_ready = tensor.dtype is torch.float32 and tensor.is_contiguous() and not tensor.is_neg()
    return tensor if is_ready else tensor.float().resolve_neg().contiguous()


def address(array: Tensor | NDArray[Any] | None) -> int:
    if array is None:
        return 0
    return (array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.data_ptr()) // 4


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


def release_memory() -> None:
    """Give back the memory that the CPU kernels keep for their next call, which is up to 1.5 GiB.

    It is safe at any time. Tensors that are still alive keep theirs, so delete them first.
    """
    global _thread_state
    _thread_state = threading.local()
    _idle.clear()


def zeros(*shape: int) -> Floats:
    array = allocate(*shape)
    array.fill(0)
    return array


def arena(size: int) -> Floats:
    """This thread's working memory, kept between calls."""
    memory = getattr(_thread_state, "arena", None)
    if memory is None or memory.size < size:
        memory = _thread_state.arena = allocate(size)
    return memory


def lay_out[Record: tuple[int, ...]](sizes: Record) -> tuple[Record, int]:
    """The offsets of buffers of these sizes, one after another, and their total size."""
    *offsets, total = accumulate(map(spread_stride, sizes), initial=0)
    record: Any = type(sizes)
    return record(*offsets), total


def part(memory: Floats, offset: int, shape: Sequence[int]) -> Floats:
    return memory[offset : offset + math.prod(shape)].reshape(shape)


def add_up(sums: Floats) -> Floats:
    """The total of the workers' gradients, in the first one's memory."""
    for other in sums[1:]:
        sums[0] += other
    return sums[0]
