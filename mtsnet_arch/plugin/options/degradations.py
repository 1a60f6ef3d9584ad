"""An option file's list of degradations, for the commands that take nothing else from it."""

from pathlib import Path

from mtsnet_arch.data.degradations import Step, parse_steps
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.files import read_option_file
from mtsnet_arch.plugin.options.keys import section
from mtsnet_arch.plugin.options.loading import import_for


def read_steps(path: Path) -> list[Step]:
    """The list at the top of the file, or else that of its training set."""
    values = read_option_file(path)
    with blaming(str(path)):
        import_for(values, path)
        for keys in ((), ("datasets", "train")):
            if steps := section(values, *keys).get("degradations"):
                return parse_steps(steps, ":".join([*keys, "degradations"]))
        raise InputError("it has no `degradations`, at its top or under datasets:train")
