"""Imports point one way, and nothing heavy loads before it is needed."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest

import mtsnet_arch
from mtsnet_arch import fetching

ORDER = [
    "cli",
    "plugin",
    "experiments",
    "integrations",
    "inference",
    "data",
    "checkpoints",
    "networks",
    "layers",
    "ops",
    "kernels",
]
ROOT = Path(mtsnet_arch.__file__).parent


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_one_way(package):
    for path in (ROOT / package).rglob("*.py"):
        for parts in imported_by(path):
            assert parts[0] != "basicsr" or package == "plugin", path
            assert parts[0] != "mtsnet_arch" or parts[1] not in ORDER[: ORDER.index(package)], path


def test_all_that_we_and_basicsr_import_is_declared():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT.parent / "pyproject.toml").read_text())["project"]
    declared = {*map(canonical, chain(project["dependencies"], *project["optional-dependencies"].values()))}
    fetching.fetch("basicsr")
    files = [*ROOT.rglob("*.py"), *fetching.package_file("basicsr").parent.rglob("*.py")]
    modules = {parts[0] for path in files for parts in imported_by(path)} - {"basicsr", "mtsnet_arch"}
    homes = packages_distributions()
    undeclared = {module for module in modules & homes.keys() if not declared & {*map(canonical, homes[module])}}
    assert len(modules & homes.keys()) > 15
    assert undeclared <= {"triton"}  # torch brings the one version that suits it, where there is one


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import mtsnet_arch.cli.commands", {"torch", "numpy"}),
        ("import mtsnet_arch.data.prepare", {"torch"}),
        (
            "import torch, mtsnet_arch; mtsnet_arch.MTS(1, 1)(torch.rand(1, 1, 8, 8))",
            {"basicsr", "cv2", "torchvision", "torch._dynamo"},
        ),
    ],
)
def test_heavy_modules_load_only_when_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "mtsnet_arch" in loaded and not absent & set(loaded.split())
