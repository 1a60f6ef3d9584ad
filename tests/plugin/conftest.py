import sys
from functools import partial
from textwrap import dedent

import pytest

from mtsnet_arch.plugin import basicsr
from tests.helpers import write_options

STAGES = "datasets:train:iters=[4,1]", "datasets:train:gt_sizes=[8,12]", "datasets:train:mini_batch_sizes=[2,1]"
# What a SwinIR file has once only its network is swapped.
STOCK = "model_type=SwinIRModel", "datasets:train:type=PairedImageDataset", "datasets:val:type=PairedImageDataset"


def as_test_file(options):
    """A copy without the training set."""
    text = options.read_text()
    options.with_stem("test").write_text(text[: text.index("  train:\n")] + text[text.index("  val:\n") :])
    return options.with_stem("test")


@pytest.fixture
def options(tmp_path):
    return write_options(tmp_path)


@pytest.fixture
def train(mtsnet, options):
    def run(*overrides, resume=False):
        flags = ["--auto_resume"] * resume + ["--force_yml", *overrides] * bool(overrides)
        return mtsnet("train", "-opt", options, *flags)

    return run


@pytest.fixture(params=["ours", "stock"])
def train_either(train, request):
    """Under our model and data set, and under BasicSR's."""
    return partial(train, *STOCK * (request.param == "stock"))


@pytest.fixture
def score(mtsnet, options, identity):
    def run(*overrides):
        command = "test", "-opt", as_test_file(options), "--force_yml", f"path:pretrain_network_g={identity}"
        return mtsnet(*command, *overrides)

    return run


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    """Writes a file of the user's. What it registers and imports is forgotten after the test."""
    for kind in ("ARCH", "DATASET", "LOSS", "METRIC", "MODEL"):
        one = getattr(basicsr.utils.registry, f"{kind}_REGISTRY")
        monkeypatch.setattr(one, "_obj_map", dict(iter(one)))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"import torch\nfrom basicsr.utils.registry import *\n{dedent(text)}")
        return f"imports=[{name}]"

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}
