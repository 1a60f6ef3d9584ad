"""Progress bars and tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def progress_bar(description: str) -> Callable[[Sequence[Any]], Iterable[Any]]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return lambda items: track(items, description, console=console, disable=not console.is_terminal)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain text, so that a file's name is never taken for markup or cut short."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for first, *others in (headings, *rows):
        print(
            first.ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True)),
            sep="  ",
        )
