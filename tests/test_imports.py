"""Imports point one way, and nothing heavy loads before it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mtsnet_arch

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
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_one_way(package):
    for path in (ROOT / package).rglob("*.py"):
        for parts in imported_by(path):
            assert parts[0] != "basicsr" or package == "plugin", path
            assert parts[0] != "mtsnet_arch" or parts[1] not in ORDER[: ORDER.index(package)], path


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
