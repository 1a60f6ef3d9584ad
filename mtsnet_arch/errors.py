"""The error for input that the user can mend, and helpers that word it."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A setting or a file is wrong. Commands print the message with no traceback."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The valid word that this one misspells, if any. A word that only shares a part with it is no near miss."""
    spelt = {choice.lower(): choice for choice in sorted(choices)}
    return next((spelt[match] for match in difflib.get_close_matches(word.lower(), spelt, n=1, cutoff=0.8)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or all of them when none is near."""
    choices = sorted(choices)
    if near := nearest(word, choices):
        return f"Did you mean {near!r}?"
    return f"Choose from {', '.join(map(repr, choices))}."


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        cure = f'scripts/setup.sh {extra}; or, in an environment of your own, pip install ".[{extra}]"'
        raise InputError(f"{error.name} is not installed. In the checkout, run {cure}") from error


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it only on CUDA: on the CPU and on a Mac it raises a plain RuntimeError."""
    signs = ("out of memory", "allocate memory", "not enough memory", "alloc_failed", "allocation_failed")
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in signs)
