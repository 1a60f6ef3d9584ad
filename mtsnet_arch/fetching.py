"""The dependencies that pip cannot install without harm. They come from the user's package index at first need.

BasicSR's setup.py fails on Python 3.13 and newer, and before that it brings a second torch and overwrites TensorBoard.
OpenCV is declared for 3.13 and newer only: its builds share their files, so ours would overwrite the one that
every existing BasicSR environment has.
"""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from mtsnet_arch.cache import cache_folder
from mtsnet_arch.errors import InputError


class Release(NamedTuple):
    title: str
    folder: str
    requirements: str  # the text of a requirements file


RELEASES = {
    "basicsr": Release(
        "BasicSR 1.4.2",
        "basicsr-1.4.2",
        "--no-binary basicsr\n"
        "basicsr==1.4.2 --hash=sha256:b89b595a87ef964cda9913b4d99380ddb6554c965577c0c10cb7b78e31301e87",
    ),
    "cv2": Release(
        "OpenCV", f"opencv-{sysconfig.get_platform()}", "--only-binary :all:\nopencv-python-headless>=4.10.0.84"
    ),
}

# Even to download a source release, pip asks setuptools for its name, which would run BasicSR's setup.py.
BUILD_BACKEND = """
from pathlib import Path

class __legacy__:
    def prepare_metadata_for_build_wheel(folder, config_settings=None):
        info = Path(folder, "basicsr-1.4.2.dist-info")
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: basicsr\\nVersion: 1.4.2\\n")
        return info.name
"""


class FetchError(InputError, ImportError):
    """Commands print it as bad input, and a script's `import` fails as imports do."""


def package_file(module: str) -> Path:
    """Where the module's __init__.py is, once it has been fetched."""
    return cache_folder() / RELEASES[module].folder / module / "__init__.py"


def fetch(module: str) -> None:
    """Do nothing if it is there. Of processes that start together, one fetches and the others wait."""
    if package_file(module).is_file():
        return
    from filelock import FileLock

    release, cache = RELEASES[module], cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"{release.folder}.lock"), tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
            if not package_file(module).is_file():
                unpacked = _unpack(_download(release, Path(scratch)), module)
                shutil.rmtree(cache / release.folder, ignore_errors=True)  # what a cleaner of old files has left
                unpacked.rename(cache / release.folder)
                notice = f"Fetched {release.title} from your package index, with its hash checked, into {cache}."
                print(notice, file=sys.stderr)
    except OSError as error:
        raise FetchError(f"cannot keep {release.title} in {cache} ({error}); set MTSNET_CACHE to another") from error


def _download(release: Release, scratch: Path) -> Path:
    """Through pip, which knows the user's index, proxy, certificates and credentials, and checks the hash."""
    (scratch / "requirements.txt").write_text(release.requirements)
    (scratch / "setuptools").mkdir()
    (scratch / "setuptools/__init__.py").touch()
    (scratch / "setuptools/build_meta.py").write_text(BUILD_BACKEND)
    options = "--no-deps", "--use-pep517", "--no-build-isolation", "--no-input", "--retries=1", "--quiet"
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "-r", scratch / "requirements.txt", "-d", scratch / "got"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if pip.returncode:
        lines = pip.stderr.splitlines() or [f"exit status {pip.returncode}"]
        reason = next((line for line in reversed(lines) if line.startswith("ERROR: ")), lines[-1])
        raise FetchError(
            f"cannot fetch {release.title} from your package index (pip: {reason.removeprefix('ERROR: ')}). "
            f"Run `mtsnet fetch` beforehand on a machine that has a network and shares {cache_folder()}"
        )
    (archive,) = (scratch / "got").iterdir()
    return archive


def _unpack(archive: Path, module: str) -> Path:
    """The folder that holds the module."""
    target = archive.with_name("unpacked")
    if archive.suffix == ".whl":
        shutil.unpack_archive(archive, target, "zip")
    else:
        shutil.unpack_archive(archive, target, filter="data")
        (target,) = target.iterdir()
        shutil.copy(archive, target)  # so that its hash can be checked again, and another index can offer it
    compileall.compile_dir(target / module, quiet=2)
    return target
