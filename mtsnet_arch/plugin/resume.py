"""Finding the newest whole checkpoint of a run."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from mtsnet_arch.atomic import PARTIAL_SUFFIX
from mtsnet_arch.checkpoints.files import read_pickle
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.durable import STATE_FORMAT_VERSION


class Resumption(NamedTuple):
    state_file: str | None
    passed_over: list[str]


def read_state(path: str | Path) -> dict[str, Any]:
    state = read_pickle(path)
    if not isinstance(state, dict) or not {"iter", "optimizers", "schedulers"} <= state.keys():
        raise InputError(f"{path} is not a training state")
    if state.get("format_version", 1) > STATE_FORMAT_VERSION:
        raise InputError(f"{path} has format version {state['format_version']}; upgrade mtsnet_arch to read it")
    return state


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None  # torch.load does not check the checksums
    except (FileNotFoundError, zipfile.BadZipFile):
        return False


def find_resumption(opt: dict[str, Any]) -> Resumption:
    states, models = Path(opt["path"]["training_states"]), Path(opt["path"]["models"])
    numbered = sorted((path for path in states.glob("*.state") if path.stem.isdecimal()), key=lambda p: -int(p.stem))
    if not (opt["auto_resume"] and numbered):
        return Resumption(opt["path"].get("resume_state"), [])
    for leftover in states.parent.glob(f"*/.*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    labels = [key.removeprefix("network_") for key in opt if key.startswith("network_")]
    passed_over: list[str] = []
    for state in numbered:
        files = [state, *(models / f"net_{label}_{state.stem}.pth" for label in labels)]
        broken = [str(file) for file in files if not _is_whole(file)]
        if not broken:
            return Resumption(str(state), passed_over)
        passed_over += broken
    raise InputError(
        f"no checkpoint in {states.parent} is whole ({passed_over[0]}); move the folder away to start anew"
    )
