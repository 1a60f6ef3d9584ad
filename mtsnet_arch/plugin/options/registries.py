"""The classes that an option file names, and which keys they read."""

import inspect
import re
import sys
from collections.abc import Collection
from functools import cache
from types import ModuleType
from typing import Any

from mtsnet_arch.errors import InputError, nearest, suggest

# The schema lists every key of these.
_DESCRIBED = ("basicsr.models.base_model", "basicsr.models.sr_model", "basicsr.models.swinir_model", "basicsr.utils")


def entries(registry: Any) -> dict[str, Any]:
    """By every name that the registry's `get` resolves. It keeps some, such as RealESRGANModel, under a suffix."""
    return {name.removesuffix("_basicsr"): entry for name, entry in registry} | dict(iter(registry))


def named(registry: Any, name: Any) -> Any:
    return entries(registry).get(name) if isinstance(name, str) else None


def require_registered(where: str, name: Any, registered: Collection[str]) -> None:
    if not isinstance(name, str) or name not in registered:
        names = {one.removesuffix("_basicsr") for one in registered}
        cure = "" if nearest(str(name), names) else "If it is your own, list its file under `imports`. "
        raise InputError(f"{where} cannot be {name!r}. {cure}{suggest(str(name), names)}")


def package_of(entry: Any) -> str:
    return str(getattr(entry, "__module__", None) or "").partition(".")[0]


def is_ours(entry: Any) -> bool:
    return package_of(entry) == "mtsnet_arch"


def is_the_users(entry: Any) -> bool:
    return package_of(entry) not in ("mtsnet_arch", "basicsr")


def keys_read_by(reader: Any) -> frozenset[str]:
    """Our classes declare theirs. For others, they are the quoted words in their modules and in their helpers'."""
    owners = [one for one in getattr(reader, "__mro__", [reader]) if package_of(one) not in ("torch", "typing")]
    modules = {sys.modules.get(one.__module__) for one in owners if not is_ours(one)}
    for module in [module for module in modules if module and not module.__name__.startswith(_DESCRIBED)]:
        helpers = filter(inspect.isfunction, vars(module).values())
        modules |= {inspect.getmodule(one) for one in helpers if package_of(one) == module.__name__.partition(".")[0]}
    words = (_quoted_in(module) for module in modules if module and not module.__name__.startswith(_DESCRIBED))
    return frozenset(getattr(reader, "option_keys", ())).union(*words)


@cache
def _quoted_in(module: ModuleType) -> list[str]:
    try:
        return re.findall(r"""['"](\w+)['"]""", inspect.getsource(module))
    except (OSError, TypeError):  # it has no source
        return []
