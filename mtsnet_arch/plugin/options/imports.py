"""The `imports` key: the user's own files and modules, which register their classes as they load."""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import in_one_line


def locate_imports(entries: Iterable[str], folder: Path) -> list[str]:
    """Files become absolute, so that the options filed with a run work from anywhere. Modules keep their names."""
    return [
        str((folder / Path(entry).expanduser()).resolve()) if entry.endswith(".py") or "/" in entry else entry
        for entry in entries
    ]


def run_imports(entries: Iterable[str]) -> None:
    """Import each located entry, once in a process."""
    importlib.invalidate_caches()
    for entry in entries:
        if Path(entry).is_absolute() and not (entry.endswith(".py") and Path(entry).is_file()):
            raise InputError(f"imports: {entry} is not a Python file; paths start from the option file's folder")
        try:
            with patch.object(sys, "dont_write_bytecode", True):  # the user's folder is not ours to write in
                _import_file(Path(entry)) if Path(entry).is_absolute() else importlib.import_module(entry)
        except Exception as error:
            if taken := re.search(r"named ('.*') was already registered in '(\w+)'", str(error)):
                reason = f"it registers the {taken[2]} {taken[1]}, and that name is taken; rename it"
            else:
                reason = in_one_line(error)
            raise InputError(f"imports: {entry}: {reason}") from error


def search_also(folder: Path) -> None:
    """Last, so that a file of the user's never hides a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(path: Path) -> None:
    search_also(path.parent)
    # Under its own name where that is free, so that a neighbour's `import` of it does not run it again.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if found is not None and found.origin and Path(found.origin).resolve() == path:
        importlib.import_module(path.stem)
        return
    name = f"imported_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
