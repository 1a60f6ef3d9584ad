"""From an option file to checked options. Each way in checks them once."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from basicsr.utils.registry import DATASET_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY

from mtsnet_arch.checkpoints import read_weights
from mtsnet_arch.checkpoints.files import recognise_weights
from mtsnet_arch.plugin.options.checks import faults_of, size_faults
from mtsnet_arch.plugin.options.faults import Faults, blaming
from mtsnet_arch.plugin.options.files import anchored_keys, read_option_file
from mtsnet_arch.plugin.options.imports import locate_imports, run_imports, search_also
from mtsnet_arch.plugin.options.keys import check_dataset_keys, check_keys, section, typed, typed_in_part
from mtsnet_arch.plugin.options.registries import is_ours, keys_read_by, named
from mtsnet_arch.plugin.options.schema import Dataset, Options

SET_BY_THE_RUN = {
    (): ("dist", "rank", "world_size", "auto_resume", "is_train", "root_path"),
    ("path",): ("models", "training_states", "log", "visualization"),
}
NEEDS_OUR_LAUNCHER = "needs `mtsnet train` or `mtsnet test`; BasicSR's own scripts ignore it"
type FindCheckpoint = Callable[[dict[str, Any]], Path | None]  # from an option file's values


class Checked[Settings](dict[str, Any]):
    """Options as BasicSR's classes take them, with the typed `settings` that show that they need no more checks."""

    def __init__(self, values: Mapping[str, Any], settings: Settings) -> None:
        super().__init__(values)
        self.settings = settings

    def replacing(self, **values: Any) -> Self:
        return type(self)(self | values, self.settings)


def import_for(values: dict[str, Any], path: Path) -> None:
    """Runs the imports of the file at `path`, and notes in its `values` where they were found."""
    if imports := values.get("imports"):
        values["imports"] = locate_imports(map(str, imports if isinstance(imports, list) else [imports]), path.parent)
        search_also(path.parent.resolve())
        run_imports(values["imports"])


def read_values(path: Path, overrides: Iterable[str], find_checkpoint: FindCheckpoint) -> dict[str, Any]:
    """The file's values, with its imports run, and its network read from weights if left out.

    The run's own checkpoint comes before the pretrained weights, which may have been replaced since it began.
    """
    values = read_option_file(path, overrides)
    with blaming(str(path)):
        import_for(values, path)
        pretrained = section(values, "path").get("pretrain_network_g")
        if isinstance(pretrained, str) and "type" not in section(values, "network_g"):
            with blaming("network_g has no type, so it is read from path:pretrain_network_g"):
                weights = read_weights(find_checkpoint(values) or pretrained)
                with blaming(weights.source):
                    network_class, settings = recognise_weights(weights)
            described = {"type": network_class.__name__, **json.loads(json.dumps(settings))}
            values["network_g"] = described | section(values, "network_g")
            values.setdefault("scale", values["network_g"].get("upscale", 1))
    return values


def load_options(
    path: Path,
    overrides: Iterable[str],
    is_train: bool,
    faults: Faults,
    find_checkpoint: FindCheckpoint = lambda values: None,
) -> Options:
    """For our launcher. Faults that leave the options readable stay in `faults`, for more to join them."""
    values = read_values(path, overrides, find_checkpoint)
    if model := named(MODEL_REGISTRY, values.get("model_type")):
        for key in anchored_keys(path) - Options.model_fields.keys() - keys_read_by(model):
            values.pop(key, None)  # it has had its effect, where its aliases stand
    for where, keys in SET_BY_THE_RUN.items():
        for key in section(values, *where).keys() & keys:
            cure = "path:experiments_root or path:results_root moves the folder" if where else "remove the key"
            faults.add(f"{':'.join([*where, key])} is set by the run; {cure}")
    return _validate(values, is_train, faults)


def checked_options(opt: dict[str, Any]) -> Checked[Options]:
    """For our model, under BasicSR's own scripts."""
    faults = Faults(f"run {opt.get('name')}")
    if opt.get("imports"):
        faults.add(f"imports {NEEDS_OUR_LAUNCHER}")
    if section(opt, "datasets", "train").get("use_shuffle") is False:
        faults.add(f"datasets:train:use_shuffle: false {NEEDS_OUR_LAUNCHER}")
    options = _validate(opt, opt["is_train"], faults)
    faults.refuse_any()
    return Checked(options.model_dump(exclude_unset=True), options)


def checked_dataset(opt: dict[str, Any]) -> Dataset:
    """For our data sets, which our launcher may not have built."""
    if isinstance(opt, Checked):
        return opt.settings
    faults = Faults(f"data set {opt.get('name')}")
    check_dataset_keys("", opt, None, faults)
    dataset = typed(Dataset, opt, faults)
    for fault in size_faults(dataset) if dataset else ():
        faults.add(fault)
    if dataset and dataset.phase == "train" and not dataset.use_shuffle:
        faults.add(f"use_shuffle: false {NEEDS_OUR_LAUNCHER}")
    faults.refuse_any()
    assert dataset is not None
    return dataset


def _validate(values: dict[str, Any], is_train: bool, faults: Faults) -> Options:
    for keys in (("datasets",), ("val", "metrics")):
        for name in [name for name, value in section(values, *keys).items() if value is None]:
            del section(values, *keys)[name]  # how an override removes one
    values = values | {"path": values.get("path") or {}}
    options = typed(Options, values, faults)
    check_keys(values, faults)
    left_out: list[str] = []
    if options is None:  # the keys whose types are right may still hold other faults
        options, left_out = typed_in_part(values)
    if options is None:
        faults.refuse_any()
    assert options is not None
    _fill_defaults(options)
    for fault in faults_of(options, is_train):
        if not any(_mentions(fault, place) for place in left_out):
            faults.add(fault)
    return options


def _mentions(fault: str, place: str) -> bool:
    """By its whole path, or by its last key alone in a fault of the same section."""
    parent, _, key = place.rpartition(":")
    spellings = [place, key] if fault.startswith(f"{parent}:") else [place]
    return any(re.search(rf"(?<![\w:]){re.escape(spelling)}\b", fault) for spelling in spellings)


def _fill_defaults(options: Options) -> None:
    """BasicSR sees only the keys that are set, and reads some of them with no default."""
    options.scale = options.scale
    if options.val is not None:
        options.val.save_img, options.val.suffix = options.val.save_img, options.val.suffix
        for metric in (options.val.metrics or {}).values():
            if metric.type in ("calculate_psnr", "calculate_ssim"):
                metric.crop_border = metric.crop_border
            is_higher = getattr(
                named(METRIC_REGISTRY, metric.type),
                "higher_is_better",
                metric.type not in ("calculate_niqe", "calculate_lpips"),
            )
            if metric.better is None and (not is_higher or "better" in metric.model_fields_set):
                metric.better = "higher" if is_higher else "lower"
    for phase, dataset in options.datasets.items():
        if "scale" not in dataset.model_fields_set:
            dataset.scale = options.scale
        if is_ours(named(DATASET_REGISTRY, dataset.type)):
            if "in_ch" not in dataset.model_fields_set and getattr(options.network_g, "in_chans", 3) == 1:
                dataset.in_ch = 1
        elif dataset.type in ("PairedImageDataset", "SingleImageDataset"):
            is_lmdb = str(dataset.dataroot_lq).endswith(".lmdb")
            dataset.io_backend = dataset.io_backend or {"type": "lmdb" if is_lmdb else "disk"}
            if phase == "train":
                dataset.use_hflip, dataset.use_rot = dataset.use_hflip, dataset.use_rot


def as_filed(options: Options) -> dict[str, Any]:
    """The options in force, as a file that would give them again."""
    return options.model_dump(exclude_unset=True, exclude={"datasets": {"__all__": {"scale", "phase"}}})


def dataset_options(options: Options, phase: str) -> Checked[Dataset]:
    dataset = options.datasets[phase].model_copy(update={"phase": phase.split("_")[0]})
    values = dataset.model_dump(exclude_unset=True, exclude=set() if dataset.meta_info_file else {"meta_info_file"})
    roots = {key: str(Path(values[key]).expanduser()) for key in ("dataroot_gt", "dataroot_lq") if values.get(key)}
    return Checked(values | roots, dataset)
