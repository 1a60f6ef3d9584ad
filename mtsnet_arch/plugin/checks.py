"""Checking options before the first step, with errors that name the key."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from mtsnet_arch.errors import InputError, suggest
from mtsnet_arch.plugin.schema import MODEL_ONLY_KEYS, Built, Dataset, Metric, Options, Section

AnySection = TypeVar("AnySection", bound=Section)
OWN_MODEL = "MTSNetModel"
OWN_DATASETS = ("MTSPairedDataset", "MTSGaussianNoiseDataset", "MTSCleanDataset")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def parse_section(schema: type[AnySection], values: Mapping[str, Any]) -> AnySection:
    """Typed values, so that `lr: 1e-3`, which YAML 1.1 reads as text, is a number."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ":".join(str(part) for part in problem["loc"])
        if problem["type"] == "missing":
            near = difflib.get_close_matches(str(problem["loc"][-1]), map(str, problem["input"]), n=1, cutoff=0.7)
            raise InputError(
                f"{where} is missing" + (f"; is {near[0]!r} a misspelling of it?" if near else "")
            ) from None
        got = "" if isinstance(problem["input"], Mapping) else f", got {problem['input']!r}"
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {message}{got}" if where else f"{message}{got}") from None


def parse_options(values: Mapping[str, Any]) -> Options:
    datasets = values.get("datasets")
    if isinstance(datasets, Mapping) and "scale" in values:
        scaled = {k: {**v, "scale": values["scale"]} if isinstance(v, Mapping) else v for k, v in datasets.items()}
        values = {**values, "datasets": scaled}
    options = parse_section(Options, values)
    check_keys(options, "", own_model=options.model_type == OWN_MODEL)
    return options


def check_keys(section: Section, where: str, own_model: bool) -> None:
    """Our classes refuse every unknown key. Others may read keys of their own, so only near misses are refused."""
    known = type(section).model_fields.keys()
    if isinstance(section, Built):  # its other keys are checked against the class that it names
        strict = isinstance(section, Metric) and section.type in ("calculate_psnr", "calculate_ssim")
    else:
        strict = section.type in OWN_DATASETS if isinstance(section, Dataset) else own_model
    absent = {key for key in known - section.model_fields_set if not key.endswith("_g")}
    for key in section.model_extra or ():
        near_miss = not isinstance(section, Built) and difflib.get_close_matches(key, absent, cutoff=0.85)
        if strict or near_miss:
            raise InputError(f"{where}{key} is not an option. {suggest(key, known)}")
    if not own_model:
        for key in section.model_fields_set & MODEL_ONLY_KEYS.get(type(section), set()):
            raise InputError(f"{where}{key} needs model_type: {OWN_MODEL}")
    for key in known:
        value = getattr(section, key)
        children = (
            {f"{key}:{name}": child for name, child in value.items()} if isinstance(value, dict) else {key: value}
        )
        for name, child in children.items():
            if isinstance(child, Section):
                check_keys(child, f"{where}{name}:", own_model)


def check_call(where: str, choices: Mapping[str, Callable[..., Any]], settings: Mapping[str, Any], *given: Any) -> None:
    """`settings` must name one of `choices`, and suit its signature after the `given` arguments."""
    name = settings["type"]
    if name not in choices:
        raise InputError(f"{where}:type cannot be {name!r}. {suggest(name, choices)}")
    signature, arguments = inspect.signature(choices[name]), {k: v for k, v in settings.items() if k != "type"}
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for key in arguments.keys() - signature.parameters.keys():
            raise InputError(f"{where}:{key} is not a setting of {name}. {suggest(key, signature.parameters)}")
    try:
        signature.bind(*given, **arguments)
    except TypeError as error:
        raise InputError(f"{where}: {name} is {error}") from error
