"""Adds the start-up hook to wheels, editable ones included. All other settings are in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Python 3.15 runs the .start file and then skips the .pth file's line; older Pythons know only the latter.
# The name sorts after an editable install's own .pth file, which makes the package importable.
HOOK_FILES = {
    "mtsnet_arch.start": "mtsnet_arch.hook:install_at_start\n",
    "mtsnet_arch.pth": "import mtsnet_arch.hook; mtsnet_arch.hook.install_at_start()\n",
}


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from build_lib; its root is the install command's.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        for name, line in HOOK_FILES.items():
            (root / name).write_text(line)


setup(cmdclass={"build_py": BuildWithHook})
