"""Running a function over many files on threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Future[Result]]:
    """Futures in order, at most `workers` ahead of the reader. Executor.map would start, and hold, them all."""
    with ThreadPoolExecutor(workers) as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > workers:
                yield started.popleft()
        while started:
            yield started.popleft()
