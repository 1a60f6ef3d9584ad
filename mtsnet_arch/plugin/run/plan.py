"""All that is settled about a launch before it touches its folder."""

import random
from argparse import Namespace
from pathlib import Path
from typing import Any

from basicsr.utils.dist_util import get_dist_info

from mtsnet_arch.plugin.options.faults import Faults
from mtsnet_arch.plugin.options.loading import Checked, as_filed, dataset_options
from mtsnet_arch.plugin.options.schema import Options
from mtsnet_arch.plugin.run import cluster, resume
from mtsnet_arch.plugin.run.folder import RunFolder
from mtsnet_arch.plugin.run.notes import notes_on_recipe


class Plan:
    def __init__(self, options: Options, folder: RunFolder, arguments: Namespace, faults: Faults) -> None:
        self.options, self.folder, self.auto_resume = options, folder, arguments.auto_resume
        self.rank, self.ranks = get_dist_info()
        self.notes: list[str] = []
        self.resumption = self.state = None
        if folder.is_train:
            self.resumption = cluster.on_first_rank(lambda: resume.find_resumption(options, folder, self.auto_resume))
        if self.resumption:
            self.state = resume.read_state(self.resumption.state_file)
        self.steps_done: int = self.state["iter"] if self.state else 0
        if options.manual_seed is None:
            options.manual_seed = cluster.on_first_rank(
                lambda: (self.state or {}).get("manual_seed", random.randrange(10000))
            )
        self.in_place = bool(self.resumption and self.resumption.in_place)
        for fault in () if self.in_place else folder.inputs_inside(options):
            faults.add(fault)
        self._compare_with_checkpoint(faults)
        if folder.is_train:
            self.notes += notes_on_recipe(options, self.steps_done, self.ranks)

    def _compare_with_checkpoint(self, faults: Faults) -> None:
        if self.resumption is None or self.state is None or self.options.train is None:
            return
        source = self.resumption.state_file
        for file in self.resumption.passed_over:
            self.notes.append(f"{file} is missing or damaged; resuming from {source} instead.")
        before = resume.earlier_options(self.state, self.resumption)
        changes = resume.changes_between(before, as_filed(self.options)) if before else {}
        for key in self.options.path.ignore_resume_networks or ():
            changes.pop(f"path:pretrain_{key}", None)
        for fault in resume.impossible_changes(changes, self.steps_done, self.options.train.total_iter):
            faults.add(fault)
        if changes:
            lines = (f"\n\t{key}: {_shown(then)} -> {_shown(now)}" for key, (then, now) in changes.items())
            self.notes.append(f"Changed since {source} was saved, and in force from here on:{''.join(lines)}")

    def for_basicsr(self, has_ranks: bool) -> Checked[Options]:
        """What BasicSR's parse_options and check_resume would make of the options."""
        values: dict[str, Any] = self.options.model_dump(exclude_unset=True)
        paths = {key: value for key, value in values.get("path", {}).items() if value is not None}
        for key in [key for key in paths if key.startswith("pretrain_network")]:
            paths[key] = str(Path(paths[key]).expanduser())
        paths["resume_state"] = str(self.resumption.state_file) if self.resumption else None
        for network, file in self.resumption.weights.items() if self.resumption else ():
            label = network.removeprefix("network_")
            paths |= {f"pretrain_{network}": str(file), f"param_key_{label}": "params", f"strict_load_{label}": True}
        values |= {
            "datasets": {phase: dataset_options(self.options, phase) for phase in self.options.datasets},
            "path": paths | self.folder.for_basicsr(),
            "root_path": str(self.folder.root),
            "is_train": self.folder.is_train,
            "auto_resume": self.auto_resume,
            "dist": has_ranks,
            "rank": self.rank,
            "world_size": self.ranks,
        }
        return Checked(values, self.options)

    def claim_folder(self, source: Path) -> list[str]:
        """The launch's first writing. Returns notes for the log."""
        notes = self.folder.carry_on_from(self.steps_done) if self.in_place else self.folder.start_afresh()
        self.folder.file_options(source, as_filed(self.options), self.steps_done)
        return notes


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value)
