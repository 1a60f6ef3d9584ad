"""Every key has a reader, and a value of the right type."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any

from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, LOSS_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY
from pydantic import ValidationError

from mtsnet_arch.errors import require_choice, suggest
from mtsnet_arch.plugin.options import schema
from mtsnet_arch.plugin.options.faults import Faults
from mtsnet_arch.plugin.options.optimisers import OPTIMISERS, SCHEDULERS
from mtsnet_arch.plugin.options.registries import (
    entries,
    is_ours,
    is_the_users,
    keys_read_by,
    named,
    require_registered,
)

# The keys of a data set that some of BasicSR's classes read, and others do not.
READ_BY_SOME = {"dataroot_gt", "dataroot_lq", "meta_info_file", "filename_tmpl", "gt_size", "use_hflip", "use_rot"}
OTHER_PROJECTS_KEYS = {"noise": "sigma_range", "sigma": "sigma_range", "use_grad_clip": "grad_clip"}


def typed[Parsed: schema.Section](kind: type[Parsed], values: Mapping[str, Any], faults: Faults) -> Parsed | None:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        described: set[str] = set()
        for problem in error.errors():
            where = _place(values, problem["loc"], problem["type"] == "missing")
            if where not in described:  # a value that suits no side of a union fails once for each
                described.add(where)
                faults.add(_describe(where, problem))
        return None


def typed_in_part(values: dict[str, Any]) -> tuple[schema.Options | None, list[str]]:
    """The options without their wrong values, and where those stood. A section goes with a key that it needs."""
    values, left_out = deepcopy(values), list[str]()
    while True:
        try:
            return schema.Options.model_validate(values), left_out
        except ValidationError as error:
            place = _place(values, error.errors()[0]["loc"], is_missing=False)
        *parents, key = place.split(":")
        if key not in section(values, *parents) or not (parents or key in schema.SECTIONS):
            return None, left_out
        del section(values, *parents)[key]
        left_out.append(place)


def _place(values: Any, path: tuple[Any, ...], is_missing: bool) -> str:
    keys = []
    for key in path:
        if not isinstance(values, Mapping) or (key not in values and not is_missing):
            break
        keys.append(str(key))
        values = values.get(key)
    return ":".join(keys)


def _describe(where: str, problem: Mapping[str, Any]) -> str:
    if problem["type"] == "missing":
        near = difflib.get_close_matches(str(problem["loc"][-1]), map(str, problem["input"]), n=1, cutoff=0.7)
        return f"{where} is missing" + (f"; is {near[0]!r} a misspelling of it?" if near else "")
    message = "Input should be a section of keys" if problem["type"] == "model_type" else problem["msg"]
    return f"{where}: {message.removeprefix('Value error, ')}" + (
        "" if isinstance(problem["input"], Mapping) else f", got {problem['input']!r:.80}"
    )


def section(values: Any, *keys: str) -> dict[str, Any]:
    """That section of options that may be malformed, or an empty one."""
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def check_keys(values: dict[str, Any], faults: Faults) -> None:
    """It takes the raw values, so that a wrong type does not hide a wrong key."""
    model = _class_named("model_type", values.get("model_type"), MODEL_REGISTRY, faults)
    if model is not None:
        _check_section("", values, schema.Options, [model], faults)
        for key, kind in schema.SECTIONS.items():
            _check_section(f"{key}:", section(values, key), kind, [model], faults)
    for phase in section(values, "datasets"):
        check_dataset_keys(f"datasets:{phase}:", section(values, "datasets", phase), model, faults)

    for key in values:
        if str(key).startswith("network_"):
            _check_call(key, entries(ARCH_REGISTRY), section(values, key), faults)
    for key, settings in section(values, "train").items():
        if key in ("optim_g", "optim_d"):
            _check_call(f"train:{key}", OPTIMISERS, section(settings), faults, "params")
        elif key == "scheduler":
            _check_call(f"train:{key}", SCHEDULERS, section(settings), faults, "optimizer")
        elif key in ("pixel_opt", "perceptual_opt", "gan_opt"):
            _check_call(f"train:{key}", entries(LOSS_REGISTRY), section(settings), faults)
    for name, metric in section(values, "val", "metrics").items():
        settings = {key: value for key, value in section(metric).items() if key != "better"}
        if settings.get("type") in ("calculate_psnr", "calculate_ssim"):
            settings.setdefault("crop_border", 0)
        _check_call(f"val:metrics:{name}", entries(METRIC_REGISTRY), settings, faults, "img", "img2")


def check_dataset_keys(where: str, values: dict[str, Any], model: Any, faults: Faults) -> None:
    """A `model` that is unknown is taken to read its keys, such as the stages."""
    if dataset := _class_named(f"{where}type", values.get("type"), DATASET_REGISTRY, faults):
        _check_section(where, values, schema.Dataset, [dataset, model or named(MODEL_REGISTRY, "MTSNetModel")], faults)


def _class_named(where: str, name: Any, registry: Any, faults: Faults) -> Any:
    if isinstance(name, str):
        with faults.noting():
            require_registered(where, name, entries(registry))
    return named(registry, name)


def _check_section(
    where: str, values: dict[str, Any], kind: type[schema.Section], readers: list[Any], faults: Faults
) -> None:
    """A class of the user's may read keys in ways that we cannot see, so beside one only near misses are refused."""
    read, known = frozenset().union(*map(keys_read_by, readers)), kind.model_fields.keys()
    is_open = any(map(is_the_users, readers))
    for key, value in values.items():
        meant = OTHER_PROJECTS_KEYS.get(key, key)
        is_declared = any(key in getattr(reader, "option_keys", ()) for reader in readers)
        if value is None or (key in read and (key in known or not is_declared)):
            continue
        if meant in known and (key in known or not is_open) and (cure := _our_readers(meant)):
            spelling = "" if meant == key else f", which calls it {meant}"
            if not (is_open and key in READ_BY_SOME):
                faults.add(f"{where}{key} needs {cure}{spelling}; {readers[0].__name__} does not read it")
        elif key in READ_BY_SOME and kind is schema.Dataset and not is_open:
            faults.add(f"{where}{key} is not read by {readers[0].__name__}; remove the key")
        elif key not in known and (not is_open or _is_near_miss(key, known - values.keys())):
            faults.add(f"{where}{key} is not an option. {suggest(str(key), known)}")


def _our_readers(key: str) -> str:
    return " or ".join(
        f"{naming_key}: {name}"
        for naming_key, registry in (("model_type", MODEL_REGISTRY), ("type", DATASET_REGISTRY))
        for name, entry in registry
        if is_ours(entry) and key in entry.option_keys
    )


def _is_near_miss(key: str, absent: Collection[str]) -> bool:
    """Not network_d for network_g."""
    return bool(difflib.get_close_matches(str(key), [one for one in absent if not one.endswith("_g")], cutoff=0.85))


def _check_call(
    where: str, choices: Mapping[str, Callable[..., Any]], settings: dict[str, Any], faults: Faults, *supplied: str
) -> None:
    """`settings` must name one of `choices`, and suit its signature apart from the `supplied` parameters."""
    name = settings.get("type")
    if not isinstance(name, str):
        return
    if name not in choices:
        require = require_choice if choices in (OPTIMISERS, SCHEDULERS) else require_registered
        with faults.noting():
            require(f"{where}:type", name, choices)
        return
    parameters = inspect.signature(choices[name]).parameters.values()
    takes = {one.name: one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
    # BasicSR's metrics swallow every keyword, and use none.
    swallows = choices[name].__module__.startswith("basicsr.metrics")
    if swallows or all(one.kind != one.VAR_KEYWORD for one in parameters):
        for key in settings:
            if key != "type" and key not in takes:
                faults.add(f"{where}:{key} is not a setting of {name}. {suggest(str(key), takes.keys() - supplied)}")
    for key, parameter in takes.items():
        if parameter.default is parameter.empty and key not in settings and key not in supplied:
            faults.add(f"{where}:{key} is missing")
