"""Reading an option file, and the overrides given with --force_yml."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mtsnet_arch.errors import InputError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_option_file(path: Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            options = _unshared(yaml.load(file, _Loader))
    except (OSError, yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(options, dict):
        raise InputError(f"{path} does not hold options")
    for override in overrides:
        _apply(options, override)
    return options


def _unshared(value: Any) -> Any:
    """A copy without YAML's aliases, so that an override changes one place."""
    return {key: _unshared(entry) for key, entry in value.items()} if isinstance(value, dict) else value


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
    try:
        # Only lists and sections are YAML's to split: a path may hold '#' or ': '.
        is_plain = not text.startswith(("[", "{")) and re.search(r"[#:*&@%`]", text)
        options[key] = None if text.lower() == "none" else text if is_plain else yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"--force_yml {keys}: cannot read {text!r}") from error
