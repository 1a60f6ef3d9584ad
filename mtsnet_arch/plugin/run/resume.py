"""Finding the checkpoint that a run carries on from, and what has changed since."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mtsnet_arch.checkpoints import read_pickle
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.files import parse_yaml, read_option_file
from mtsnet_arch.plugin.options.keys import section
from mtsnet_arch.plugin.options.schema import Options
from mtsnet_arch.plugin.run.folder import RunFolder

STATE_FORMAT_VERSION = 1
Changes = dict[str, tuple[Any, Any]]  # what each key was, and is


class Resumption(NamedTuple):
    state_file: Path
    weights: dict[str, Path]  # for network_g, and any other network
    in_place: bool  # or else the state is another run's, and this one branches from it
    passed_over: list[Path]


def read_state(path: str | Path) -> dict[str, Any]:
    state = read_pickle(path)
    if not isinstance(state, dict) or not {"iter", "optimizers", "schedulers"} <= state.keys():
        raise InputError(f"{path} is not a training state")
    if state.get("format_version", 1) > STATE_FORMAT_VERSION:
        raise InputError(f"{path} has format version {state['format_version']}; upgrade mtsnet_arch to read it")
    return state


def is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile, NotImplementedError, EOFError, ValueError):
        return False


def newest_first(folder: Path, prefix: str, suffix: str) -> list[Path]:
    numbers = {path: path.stem.removeprefix(prefix) for path in folder.glob(f"{prefix}*{suffix}")}
    return sorted((path for path in numbers if numbers[path].isdecimal()), key=lambda path: -int(numbers[path]))


def find_resumption(options: Options, folder: RunFolder, auto_resume: bool) -> Resumption | None:
    ignored = options.path.ignore_resume_networks or ()
    networks = [key for key, value in options if key.startswith("network_") and value and key not in ignored]

    def weights_in(models: Path, step: object) -> dict[str, Path]:
        return {key: models / f"net_{key.removeprefix('network_')}_{step}.pth" for key in networks}

    named = Path(options.path.resume_state).expanduser() if options.path.resume_state else None
    names_its_own = named is not None and named.resolve().parent == folder.states.resolve()
    passed_over: list[Path] = []
    for state in newest_first(folder.states, "", ".state") if auto_resume or names_its_own else ():
        weights = weights_in(folder.models, state.stem)
        if broken := [file for file in (state, *weights.values()) if not is_whole(file)]:
            passed_over += broken
        elif auto_resume or (named and named.name == state.name):
            return Resumption(state, weights, True, passed_over)
        else:
            raise InputError(
                f"path:resume_state is not {state}, the run's newest whole checkpoint; "
                "use --auto_resume to carry on from that, or another name to branch off"
            )
    if passed_over:
        raise InputError(f"no checkpoint in {folder.path} is whole ({passed_over[0]}); move it away to start anew")
    if named is None:
        return None
    with blaming("path:resume_state"):
        if not named.is_file():
            raise InputError(f"{named} does not exist")
        step = read_state(named)["iter"]
        places = [weights_in(models, step) for models in (named.resolve().parents[1] / "models", named.parent)]
        for weights in places:
            if all(file.is_file() for file in weights.values()):
                return Resumption(named, weights, False, [])
        raise InputError(f"{named} needs the weights of its step, {', '.join(map(str, places[0].values()))}")


def resumed_network(values: dict[str, Any], auto_resume: bool) -> Path | None:
    """Weights that show the network of the run to be resumed, from options that are not yet checked."""
    paths, places = section(values, "path"), []
    if "network_g" in str(paths.get("ignore_resume_networks")):
        return None
    folder = RunFolder(str(values.get("name")), str(paths.get("experiments_root") or ""))
    if auto_resume:
        places += [(folder.models, state.stem) for state in newest_first(folder.states, "", ".state")]
    if paths.get("resume_state"):
        state = Path(str(paths["resume_state"])).expanduser().resolve()
        places += [(state.parent.parent / "models", state.stem), (state.parent, state.stem)]
    return next(filter(is_whole, (models / f"net_g_{step}.pth" for models, step in places)), None)


def earlier_options(state: dict[str, Any], resumption: Resumption) -> dict[str, Any] | None:
    """Those under which the state was saved. A state that lacks them may have them filed in its run's folder."""
    if "options" in state:
        return parse_yaml(state["options"])
    run = resumption.state_file.resolve().parents[1]
    filed = RunFolder(run.name, str(run.parent)).filed_options()
    if not filed:
        return None
    values = read_option_file(max(filed, key=lambda path: path.stat().st_mtime))
    for dataset in section(values, "datasets").values():
        section(dataset).pop("scale", None)  # a copy of the file's own
    return values


def changes_between(before: dict[str, Any], now: dict[str, Any], where: str = "") -> Changes:
    changes: Changes = {}
    for key in before | now:
        if section(before, key) or section(now, key):
            changes |= changes_between(section(before, key), section(now, key), f"{where}{key}:")
        elif before.get(key) != now.get(key):
            changes[f"{where}{key}"] = before.get(key), now.get(key)
    return changes


def impossible_changes(changes: Changes, step: int, total: int) -> Iterator[str]:
    fine_tune = "to change it, start a run of another name with the last weights as path:pretrain_network_g"
    if total < step:
        yield f"train:total_iter is {total}, but the checkpoint is of iteration {step}"
    for key, (before, now) in changes.items():
        if key in ("model_type", "network_g:type") or (key.startswith("train:optim_") and key.endswith(":type")):
            if key != "model_type" or {before, now} - {"MTSNetModel", "SRModel", "SwinIRModel"}:
                yield f"{key} is {now}, but the checkpoint was trained with {before}; {fine_tune}"
        elif key.startswith("path:pretrain_network") and now:
            yield f"{key} has changed, but a resumed run takes its checkpoint's weights; choose another name"
