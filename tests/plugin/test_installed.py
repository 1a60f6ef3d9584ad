"""The start-up hook, BasicSR's unedited scripts, and installs outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import basicsr
import pytest
from basicsr.utils.registry import ARCH_REGISTRY

from tests.helpers import REPOSITORY, finish, log_of, start, weights


def test_every_name_is_registered():
    for name in ("MTS", "MHG", "MTSBlock", "MTSNet", "VanillaMTSNet", "VanillaCNN", "MTSCSNet", "MTS-CSNet"):
        assert ARCH_REGISTRY.get(name).__name__ == name.replace("-", "")


def test_unedited_scripts_train_and_test(options, tmp_path):
    checkout = tmp_path / "BasicSR"
    shutil.copytree(Path(basicsr.__file__).parent, checkout / "basicsr")
    options.write_text(options.read_text().replace("0.001", "1e-3"))
    finish(start(checkout, "basicsr/train.py", "-opt", options, PYTHONPATH=checkout))
    text = options.read_text()
    options.write_text(text[: text.index("  train:\n")] + text[text.index("  val:\n") :])
    trained = "path:pretrain_network_g=experiments/run/models/net_g_6.pth"
    finish(start(checkout, "basicsr/test.py", "-opt", options, "--force_yml", trained, PYTHONPATH=checkout))
    assert "# psnr: " in log_of(checkout, kind="results")


def test_importing_the_plugin_first_is_not_circular(tmp_path):
    code = (
        "import mtsnet_arch.plugin.validation, basicsr; print(basicsr.utils.registry.MODEL_REGISTRY.get('MTSNetModel'))"
    )
    output = finish(start(tmp_path, "-c", code))
    assert "MTSNetModel'>" in output and "could not join" not in output


def test_the_off_switch_leaves_basicsr_as_it_was(tmp_path):
    assert "functional_tensor" in finish(start(tmp_path, "-c", "import basicsr", MTSNET_NO_PLUGIN=1), status=1)


@pytest.mark.parametrize("has_registry", [False, True])
def test_forks_of_basicsr_still_import(tmp_path, has_registry):
    (tmp_path / "basicsr/utils").mkdir(parents=True)
    (tmp_path / "basicsr/__init__.py").write_text("print('a fork')")
    if has_registry:
        (tmp_path / "basicsr/utils/registry.py").touch()
    output = finish(start(tmp_path, "-c", "import basicsr, sys; print('torch' in sys.modules)"))
    assert "a fork" in output and ("could not join" in output) == has_registry and output.endswith(f"{has_registry}\n")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_trains(options, tmp_path, source):
    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY / "mtsnet_arch", copy / "mtsnet_arch", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(REPOSITORY / "basicsr", copy / "basicsr")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", copy], check=True, capture_output=True)
        (requirement,) = copy.glob("dist/*.whl")
        assert not [name for name in zipfile.ZipFile(requirement).namelist() if name.startswith("basicsr")]
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            subprocess.run(["git", *command], cwd=copy, check=True, capture_output=True)
        requirement = f"git+{copy.as_uri()}"

    # A fresh environment that borrows the dependencies. A plain path does not run the .pth files in it.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    finish(start(tmp_path, *pip, requirement, python=python))
    shutil.rmtree(copy)

    finish(start(tmp_path, "env/bin/mtsnet", "train", "-opt", options, python=python))
    assert weights(tmp_path).isfinite().all()
    code = "import basicsr, inspect; print(inspect.getfile(basicsr.utils.registry.ARCH_REGISTRY.get('MTSNet')))"
    assert str(tmp_path / "env") in finish(start(tmp_path, "-c", code, python=python))
