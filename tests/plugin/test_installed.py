"""The start-up hook, and BasicSR's unedited scripts."""

import shutil
from pathlib import Path

import basicsr
import pytest
from basicsr.utils.registry import ARCH_REGISTRY

from tests.helpers import finish, log_of, start


def test_every_name_is_registered():
    for name in ("MTS", "MHG", "MTSBlock", "MTSNet", "MTSUNet", "VanillaMTSNet", "VanillaCNN", "MTSCSNet", "MTS-CSNet"):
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
    code = "import mtsnet_arch.plugin.trained, basicsr; print(basicsr.utils.registry.MODEL_REGISTRY.get('MTSNetModel'))"
    output = finish(start(tmp_path, "-c", code))
    assert "MTSNetModel'>" in output and "could not join" not in output


def test_the_off_switch_leaves_basicsr_as_it_was(tmp_path):
    code = "import sys; print(any(type(finder).__module__ == 'mtsnet_arch.hook' for finder in sys.meta_path))"
    assert finish(start(tmp_path, "-c", code)) == "True\n"
    assert finish(start(tmp_path, "-c", code, MTSNET_NO_PLUGIN=1)) == "False\n"


@pytest.mark.parametrize("has_registry", [False, True])
def test_an_installed_basicsr_wins_and_still_imports(tmp_path, has_registry):
    (tmp_path / "basicsr/utils").mkdir(parents=True)
    (tmp_path / "basicsr/__init__.py").write_text("print('a fork')")
    if has_registry:
        (tmp_path / "basicsr/utils/registry.py").touch()
    output = finish(start(tmp_path, "-c", "import basicsr, sys; print('torch' in sys.modules)", MTSNET_CACHE="cache"))
    assert not (tmp_path / "cache").exists()
    assert "a fork" in output and ("could not join" in output) == has_registry and output.endswith(f"{has_registry}\n")
