"""The `mtsnet` command: argument parsing and printing. Heavy imports wait inside the commands."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence

from mtsnet_arch import hook
from mtsnet_arch.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    # Before torch allocates. With small pages, faulting in each large tensor can take longer than computing it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from mtsnet_arch.cli.commands import app

    hook.install()  # our own commands need it even where it is switched off for other programs
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # every SwinIR causes it
    logger = logging.getLogger("mtsnet_arch")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app(arguments, prog_name="mtsnet")
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
