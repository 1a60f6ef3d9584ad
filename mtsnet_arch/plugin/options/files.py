"""Reading an option file, and the overrides given with --force_yml."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from mtsnet_arch.errors import InputError

MAX_BYTES, MAX_VALUES = 1_000_000, 100_000
TEXT_KEYS = ("name", "suffix", "dataroot_gt", "dataroot_lq")  # where 007 and 1.10 are not numbers
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                if key.value in TEXT_KEYS and isinstance(value, yaml.ScalarNode) and value.tag != f"{_TAG}null":
                    value.tag = f"{_TAG}str"
        return super().construct_mapping(node, deep)

    def construct_whole_number(self, node: Any) -> int:
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


# YAML 1.1 reads 1e-3 as text, and 010 as eight.
_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor(f"{_TAG}int", _Loader.construct_whole_number)


def read_option_file(path: Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        options = parse_yaml(content)
    except (OSError, yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"cannot read {path}: {reason}") from error
    if not isinstance(options, dict):
        raise InputError(f"{path} does not hold options")
    for override in overrides:
        _apply(options, override)
    return options


def anchored_keys(path: Path) -> set[str]:
    """The keys whose values carry an anchor, as in `shared: &shared {...}`."""
    with path.open("rb") as file:
        events = [event for event in yaml.parse(file, _Loader) if not isinstance(event, yaml.AliasEvent)]
    return {a.value for a, b in pairwise(events) if isinstance(a, yaml.ScalarEvent) and getattr(b, "anchor", None)}


def parse_yaml(content: str | bytes) -> Any:
    try:
        return _unshared(yaml.load(content, _Loader), iter(range(MAX_VALUES)))
    except RecursionError:
        raise ValueError("its sections nest too deeply, or one contains itself") from None


def to_yaml(values: Any) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _unshared(value: Any, budget: Iterator[int]) -> Any:
    """A copy without YAML's aliases, so that an override changes one place."""
    if next(budget, None) is None:
        raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} values")
    if isinstance(value, str):
        _check_text(value)
    if isinstance(value, dict):
        if odd := [key for key in value if not isinstance(key, str)]:  # BasicSR could not write them to its log
            raise ValueError(f"the key {odd[0]!r} is not read as text; put it in quotes")
        return {key: _unshared(entry, budget) for key, entry in value.items()}
    return [_unshared(entry, budget) for entry in value] if isinstance(value, list) else value


def _check_text(text: str) -> None:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a null character; write Windows paths in single quotes")
    try:
        if re.match(r"~\w+/", text):
            Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} starts with no user's home folder; ~/ is your own") from None


def _apply(options: dict[str, Any], override: str) -> None:
    keys, separator, text = (part.strip() for part in override.partition("="))
    if not separator:
        raise InputError(f"--force_yml takes section:key=value, got {override!r}")
    *sections, key = keys.split(":")
    for section in sections:
        if options.get(section) is None:
            options[section] = {}
        options = options[section]
        if not isinstance(options, dict):
            raise InputError(f"--force_yml {keys}: {section} is a value, not a section")
    # Only lists and sections are YAML's to split: a path may hold '#' or ': '.
    is_plain = not text.startswith(("[", "{")) and re.search(r"[#:*&@%`]", text)
    try:
        value = None if text.lower() == "none" else text if is_plain else parse_yaml(text)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"--force_yml {keys}: cannot read {text!r}: {' '.join(str(error).split())}") from error
    options[key] = text if key in TEXT_KEYS and not isinstance(value, str | list | dict | None) else value
