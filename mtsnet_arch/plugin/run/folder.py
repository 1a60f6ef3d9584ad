"""A run's folder. One launch at a time holds it, and nothing in it is written over by another."""

import re
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mtsnet_arch.atomic import PARTIAL_SUFFIX, write_bytes
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.files import to_yaml
from mtsnet_arch.plugin.options.schema import Options

FILED_HEADER = "# GENERATE TIME: "  # as BasicSR heads its copy


def unused(path: Path) -> Path:
    """`path`, or the first numbered form of it that is free."""
    numbered = (path.with_stem(f"{path.stem}_{number}") if number > 1 else path for number in count(1))
    return next(candidate for candidate in numbered if not candidate.exists())


def timestamp() -> str:
    return time.strftime("%Y%m%d_%H%M%S")


def is_filed_copy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(FILED_HEADER)) == FILED_HEADER.encode()


class RunFolder:
    def __init__(self, name: str, chosen_root: str | None, is_train: bool = True) -> None:
        self.name, self.is_train = name, is_train
        self.root = Path(chosen_root or "").expanduser().absolute()
        self.path = (self.root if chosen_root else self.root / ("experiments" if is_train else "results")) / name
        self.models, self.states = self.path / "models", self.path / "training_states"
        self.curves = self.root / "tb_logger" / name
        self.lock_file = self.path.parent / f".{name}.lock"  # beside the folder, which may move

    def for_basicsr(self) -> dict[str, str]:
        paths = {"log": self.path, "visualization": self.path / "visualization"}
        if self.is_train:
            paths |= {"experiments_root": self.path, "models": self.models, "training_states": self.states}
        else:
            paths["results_root"] = self.path
        return {key: str(path) for key, path in paths.items()}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees it when the process ends, however that comes."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.lock_file)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"another run is using {self.path}; wait for it to end, or give this one another name, "
                "as in --force_yml name=second"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def require_free(self) -> None:
        if self.lock_file.exists():
            with self.locked():
                pass

    def inputs_inside(self, options: Options) -> Iterator[str]:
        """Faults of a fresh start, which would move these from under itself."""
        inputs: dict[str, Any] = {
            f"path:{key}": value
            for key, value in options.path
            if key.startswith("pretrain_network") or key == "resume_state"
        }
        inputs |= {f"imports: {Path(entry).name}": entry for entry in options.imports or () if entry.endswith(".py")}
        for phase, dataset in options.datasets.items():
            keys = ("dataroot_gt", "dataroot_lq", "meta_info_file")
            inputs |= {f"datasets:{phase}:{key}": getattr(dataset, key) for key in keys}
        for key, value in inputs.items():
            if value and Path(value).expanduser().resolve().is_relative_to(self.path.resolve()):
                yield f"{key} lies in {self.path}, which a new run of this name would move; choose another name"

    def start_afresh(self) -> list[str]:
        """Returns notes for the log."""
        notes = []
        for folder in (self.path, self.curves) if self.is_train else (self.path,):
            if folder.exists():
                ending = f"{folder.name}_archived_{timestamp()}"
                names = (folder.with_name(f"{ending}_{number}" if number > 1 else ending) for number in count(1))
                kept = folder.rename(next(name for name in names if not name.exists()))
                notes.append(f"The earlier {folder} is kept as {kept.name}.")
        self._make()
        return notes

    def carry_on_from(self, step: int) -> list[str]:
        """Later checkpoints are not whole, or the run would resume from them. Their good parts are kept."""
        for leftover in self.path.glob(f"*/.*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        self._make()
        files = [*self.models.glob("net_*.pth"), *self.states.glob("*.state")]
        later = [file for file in files if (number := re.search(r"\d+$", file.stem)) and int(number[0]) > step]
        return [f"{file.name} is kept as {set_aside(file)}." for file in later]

    def _make(self) -> None:
        for path in self.for_basicsr().values():
            Path(path).mkdir(parents=True, exist_ok=True)

    def filed_options(self) -> list[Path]:
        return [path for path in self.path.glob("*") if path.suffix in (".yml", ".yaml") and is_filed_copy(path)]

    def file_options(self, source: Path, values: dict[str, Any], step: int) -> None:
        """The folder holds the options in force. Those that brought the run to `step` are kept if they differ."""
        target, text = self.path / f"{source.stem}.yml", to_yaml(values)
        for earlier in {*self.filed_options(), *filter(Path.exists, [target])}:
            if earlier.read_bytes().endswith(f"\n\n{text}".encode()):
                return
            (self.path / "earlier_options").mkdir(exist_ok=True)
            earlier.rename(unused(self.path / "earlier_options" / f"until_{step}.yml"))
        command = " ".join(shlex.join(sys.argv).split())
        write_bytes(target, f"{FILED_HEADER}{time.asctime()}\n# CMD:\n# {command}\n\n{text}".encode(errors="replace"))

    def time_of_new_log(self) -> str:
        """BasicSR names a log by the second, and writes over one that is there."""
        start = f"{'train' if self.is_train else 'test'}_{self.name}_"
        return unused(self.path / f"{start}{timestamp()}.log").stem.removeprefix(start)


def set_aside(checkpoint: Path) -> Path:
    (folder := checkpoint.parent.with_name("passed_over")).mkdir(exist_ok=True)
    return checkpoint.rename(unused(folder / checkpoint.name))
