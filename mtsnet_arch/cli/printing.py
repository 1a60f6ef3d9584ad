"""Progress bars and tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def progress_bar(description: str) -> Callable[[Sequence[Any]], Iterable[Any]]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return lambda items: track(items, description, console=console, disable=not console.is_terminal)
