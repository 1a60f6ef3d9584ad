"""From the command line to the options that BasicSR's pipelines take."""

import argparse
import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml
from basicsr.utils import options as stock_options
from basicsr.utils.registry import MODEL_REGISTRY

from mtsnet_arch.errors import require_choice
from mtsnet_arch.plugin.checks import OWN_DATASETS, blaming, parse_options
from mtsnet_arch.plugin.option_file import read_option_file
from mtsnet_arch.plugin.preflight import check_classes, check_run, check_stock_paths
from mtsnet_arch.plugin.schema import Options


def read_options(arguments: argparse.Namespace, is_train: bool) -> Options:
    values = read_option_file(Path(arguments.opt).expanduser(), arguments.force_yml)
    with blaming(arguments.opt):
        if isinstance(values.get("model_type"), str):  # first, because the model decides which keys are valid
            require_choice("model_type", values["model_type"], MODEL_REGISTRY.keys())
        options = parse_options(values)
        channels = getattr(options.network_g, "in_chans", 3)
        for dataset in options.datasets.values():
            if dataset.type not in OWN_DATASETS:
                check_stock_paths(dataset)
            elif "in_ch" not in dataset.model_fields_set and channels == 1:
                dataset.in_ch = 1
        if options.val is not None:  # BasicSR reads these without a default
            options.val.save_img, options.val.suffix = options.val.save_img, options.val.suffix
        check_run(options, is_train)
        check_classes(options.model_dump(exclude_unset=True))
    if not torch.cuda.is_available():
        if options.num_gpu not in (0, "auto"):
            print(f"num_gpu is {options.num_gpu}, but torch sees no GPU: running on the CPU.", file=sys.stderr)
        options.num_gpu = 0
    return options


def complete_options(options: Options, arguments: argparse.Namespace, folder: Path, is_train: bool) -> tuple[Any, Any]:
    """Let BasicSR fill in its paths and seeds, from a clean copy of the options that it then files with the run."""
    clean = folder / Path(arguments.opt).name
    clean.write_text(yaml.safe_dump(options.model_dump(exclude_unset=True), sort_keys=False))
    flags = ["--auto_resume"] * arguments.auto_resume + ["--debug"] * arguments.debug
    with patch.object(sys, "argv", ["", "-opt", str(clean), *flags]), redirect_stdout(io.StringIO()):
        opt, stock_arguments = stock_options.parse_options(str(Path.cwd()), is_train)
    opt["root_path"] = str(Path.cwd())
    root_key = "experiments_root" if is_train else "results_root"
    if chosen := getattr(options.path, root_key):  # which BasicSR 1.4.2 ignores
        opt["root_path"] = str(Path(chosen).expanduser().absolute())
        old, new = opt["path"][root_key], Path(opt["root_path"], opt["name"])
        for key in opt["path"].keys() & {root_key, "models", "training_states", "log", "visualization"}:
            opt["path"][key] = str(new / Path(opt["path"][key]).relative_to(old))
    # BasicSR makes a folder of every other entry.
    opt["path"] = {key: value for key, value in opt["path"].items() if value is not None or "resume" in key}
    return opt, stock_arguments
