"""What every step shares, and reading a list of steps from the values of an option file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from mtsnet_arch.data.planes import Planes
from mtsnet_arch.errors import InputError, require_choice, suggest

Probability = Annotated[float, Field(ge=0, le=1)]
MOST_STEPS, MOST_ZOOM = 200, 8
STEPS: dict[str, type["Step"]] = {}


class Range(NamedTuple):
    low: float
    high: float

    def uniform(self, rng: Generator) -> float:
        return rng.uniform(self.low, self.high)

    def log_uniform(self, rng: Generator) -> float:
        """For sizes and strengths, where a doubling matters as much anywhere in the range."""
        return self.low if self.low == self.high else math.exp(rng.uniform(math.log(self.low), math.log(self.high)))


def between(least: float, most: float) -> PlainValidator:
    """Annotates a `Range`, which a file gives as one number or as [low, high]."""

    def read(value: Any) -> Range:
        ends = value if isinstance(value, list | tuple) else [value, value]
        if len(ends) != 2 or any(isinstance(end, bool) or not isinstance(end, int | float) for end in ends):
            raise ValueError("Input should be a number, or [low, high]")
        if not least <= ends[0] <= ends[1] <= most:
            raise ValueError(f"Input should be from {least:g} to {most:g}, with the lower end first")
        return Range(*map(float, ends))

    return PlainValidator(read)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Step(Settings):
    """A subclass that sets `name` can be used as a `type` in option files."""

    name: ClassVar[str]
    probability: Probability = 1
    target: bool = False  # whether the result also becomes the clean image

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    def apply(self, image: Planes, rng: Generator) -> Planes:
        """A new image of the same shape. `rng` is the only source of chance."""
        raise NotImplementedError

    def chosen(self, rng: Generator) -> Iterable["Step"]:
        """The steps that stand for this one in one sample."""
        return [self]

    @property
    def zoom(self) -> Range:
        """By how much it may enlarge the target."""
        return Range(1, 1)


def choose(steps: Iterable[Step], rng: Generator) -> Iterator[Step]:
    for step in steps:
        if step.probability == 1 or rng.random() < step.probability:
            yield from step.chosen(rng)


def _zoom_of(steps: Sequence[Step]) -> Range:
    zooms = [step.zoom for step in steps]
    return Range(math.prod(min(1, zoom.low) for zoom in zooms), math.prod(max(1, zoom.high) for zoom in zooms))


class Choice(Settings):
    weight: Annotated[float, Field(gt=0, le=1e6)] = 1
    steps: list[Step]


class OneOf(Step):
    """One of several lists of steps. An empty list leaves the image clean."""

    name = "one_of"
    choices: Annotated[list[Choice], Field(min_length=1)]

    def chosen(self, rng: Generator) -> Iterable[Step]:
        ends = np.cumsum([choice.weight for choice in self.choices])
        return choose(self.choices[np.searchsorted(ends, rng.uniform(0, ends[-1]))].steps, rng)

    @property
    def zoom(self) -> Range:
        lows, highs = zip(*(_zoom_of(choice.steps) for choice in self.choices), strict=True)
        return Range(min(lows), max(highs))


def parse_steps(values: Any, where: str = "degradations") -> list[Step]:
    """A fault names its place, with the entries of each list counted from 1."""
    steps = _parse_list(values, where, count(1))
    _check_order(steps, where, False)
    if (zoom := _zoom_of(steps)).low < 1 / MOST_ZOOM or zoom.high > MOST_ZOOM:
        raise InputError(f"{where} may resize the target by more than the limit of {MOST_ZOOM} times; narrow `factor`")
    return steps


def _entries(values: Any, where: str, total: Iterator[int]) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(values, list):
        raise InputError(f"{where} should be a list, got {type(values).__name__}")
    for number, entry in enumerate(values, 1):
        if next(total) > MOST_STEPS:  # YAML's aliases can make a short file endless
            raise InputError(f"{where.partition(':')[0]} has more than the limit of {MOST_STEPS} steps and choices")
        if not isinstance(entry, dict):
            raise InputError(f"{where}:{number} should be a section of keys, got {type(entry).__name__}")
        yield f"{where}:{number}", dict(entry)


def _parse_list(values: Any, where: str, total: Iterator[int]) -> list[Step]:
    steps = []
    for place, settings in _entries(values, where, total):
        if "type" not in settings:
            raise InputError(f"{place}:type is missing. {suggest('', STEPS)}")
        name = str(settings.pop("type"))
        require_choice(f"{place}:type", name, STEPS)
        if name == OneOf.name and "choices" in settings:
            settings["choices"] = [
                _parse_choice(choice, within, total)
                for within, choice in _entries(settings["choices"], f"{place}:choices", total)
            ]
        steps.append(_build(STEPS[name], settings, place))
    return steps


def _parse_choice(settings: dict[str, Any], where: str, total: Iterator[int]) -> Choice:
    if "steps" in settings:
        settings["steps"] = _parse_list(settings["steps"], f"{where}:steps", total)
    return _build(Choice, settings, where)


def _build[Built: Settings](kind: type[Built], settings: dict[str, Any], where: str) -> Built:
    for key in settings:
        if key not in kind.model_fields:
            raise InputError(f"{where}:{key} is not a setting here. {suggest(str(key), kind.model_fields)}")
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ":".join([where, *map(str, problem["loc"][:1])])
        if problem["type"] == "missing":
            raise InputError(f"{place} is missing") from error
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{place}: {message}, got {problem['input']!r:.80}") from error


def _check_order(steps: Sequence[Step], where: str, is_degraded: bool) -> bool:
    """Returns whether the image may be degraded after these steps."""
    for number, step in enumerate(steps, 1):
        place = f"{where}:{number}"
        if isinstance(step, OneOf):
            if step.target:
                raise InputError(f"{place}:target belongs on the steps inside one_of")
            after = [
                _check_order(choice.steps, f"{place}:choices:{index}:steps", is_degraded)
                for index, choice in enumerate(step.choices, 1)
            ]
            is_degraded = any(after)
        elif step.target and is_degraded:
            raise InputError(f"{place} would make a degraded image the target; put steps with `target: true` first")
        else:
            is_degraded = not step.target
    return is_degraded
