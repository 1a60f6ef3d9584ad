"""What surrounds the kernels on this machine: the driver, Triton, the C compiler it needs, and its cache."""

import hashlib
import os
import re
import shutil
import sysconfig
import tempfile
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

import torch

DRIVER_FILE, MOUNTS_FILE = Path("/proc/driver/nvidia/version"), Path("/proc/self/mounts")
SHARED_DISKS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "afs", "panfs", "wekafs", "fuse.")


def driver_version() -> str:
    found = DRIVER_FILE.exists() and re.search(r"\b\d{3,}\.\d+(\.\d+)?", DRIVER_FILE.read_text())
    return found[0] if found else "unknown"


def missing_tool() -> str | None:
    """Triton builds a small extension module at run time."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler; install gcc, or set CC"
    folders = sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY")  # Debian's differ
    if not any(Path(folder, "Python.h").exists() for folder in folders):
        return "Triton needs Python.h; install Python's development package"
    return None


def describe() -> dict[str, str]:
    """All but the card that decides whether the kernels work. Nodes that share a home folder can differ in any."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    # Its distributions go by several names, and a broken one must not be imported.
    versions = [
        one.version for name in ("triton", "pytorch-triton", "triton-windows") for one in distributions(name=name)
    ]
    return {
        "driver": driver_version(),
        "torch": str(torch.__version__),
        "Triton": "".join(versions[:1]) + (f" ({lack})" if (lack := missing_tool()) else ""),
        "kernels": hashlib.sha256(source).hexdigest()[:12],
    }


def keep_cache_local() -> None:
    """Move Triton's cache off a shared disk, where one node replaces a file that another is reading."""
    cache = import_module("triton").knobs.cache
    if "TRITON_CACHE_DIR" in os.environ or not _is_shared(Path(cache.dir)):
        return
    parent = Path("/tmp" if _is_shared(Path(tempfile.gettempdir())) else tempfile.gettempdir())
    folder = parent / f"mtsnet-triton-{os.getuid()}"
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022  # Triton loads libraries from it
    os.environ["TRITON_CACHE_DIR"] = str(folder) if is_private else tempfile.mkdtemp(prefix=folder.name, dir=parent)


def _is_shared(path: Path) -> bool:
    mounts = [line.split() for line in MOUNTS_FILE.read_text().splitlines()] if MOUNTS_FILE.exists() else []
    kinds = {Path(folder.replace(r"\040", " ")): kind for _, folder, kind, *_ in mounts}
    path = path.resolve()
    return next((kinds[one] for one in (path, *path.parents) if one in kinds), "").startswith(SHARED_DISKS)
