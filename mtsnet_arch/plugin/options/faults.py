"""Gathering faults, so that one launch reports them all."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import basicsr
import torch

from mtsnet_arch.errors import InputError


class Faults:
    def __init__(self, source: str | Path) -> None:
        self.source = source
        self.found: list[str] = []

    def add(self, fault: str) -> None:
        if fault not in self.found:
            self.found.append(fault)

    def concern(self, key: str) -> bool:
        return any(fault.startswith((f"{key}:", f"{key} ")) for fault in self.found)

    @contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        """A refusal inside ends the block, and is kept for later."""
        try:
            with blaming(where):
                yield
        except InputError as error:
            self.add(str(error))

    def refuse_any(self) -> None:
        if len(self.found) == 1:
            raise InputError(f"{self.source}: {self.found[0]}")
        if self.found:
            raise InputError("\n- ".join([f"{self.source} has {len(self.found)} faults:", *self.found]))


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not where:
            raise
        raise InputError(f"{where}: {error}") from error


def in_one_line(error: BaseException) -> str:
    """An error from other people's code, with the line that raised it: the user's own, if it passed through one."""
    text = " ".join(str(error).split())
    if isinstance(error, InputError | SyntaxError):  # the latter's text has its own file and line
        return text
    if isinstance(error, KeyError) and " " not in text:
        text = f"the key {text} is missing"
    frames = traceback.extract_tb(error.__traceback__)
    for package in (torch.__file__, Path(__file__).parents[1], basicsr.__file__, traceback.__file__):
        outside = [frame for frame in frames if not frame.filename.startswith((str(Path(package).parent), "<"))]
        frames = outside or frames  # type: ignore[assignment]
    place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"{text} ({type(error).__name__}{place})"


@contextmanager
def refusing(where: str) -> Iterator[None]:
    """Other people's classes refuse their settings with errors of every kind."""
    with blaming(where):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(in_one_line(error)) from error
