"""A folder of images and an LMDB of them, read alike."""

import os
import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from mtsnet_arch.data.images import SUFFIXES, Pixels, decode, read_picture, read_size
from mtsnet_arch.errors import InputError

META_INFO = "meta_info.txt"


class Store(Protocol):
    root: Path

    def names(self) -> Collection[str]: ...
    def locate(self, name: str) -> str: ...
    def size(self, name: str) -> tuple[int, int]: ...
    def read(self, name: str) -> Pixels: ...


def open_store(root: str | Path) -> Store:
    root = Path(root).expanduser()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    store = LmdbStore(root) if root.suffix == ".lmdb" or (root / "data.mdb").exists() else FolderStore(root)
    if not store.names():
        raise InputError(f"{root} holds no images")
    return store


def find_images(root: Path) -> list[Path]:
    """Every image file under `root`, sorted. Hidden files and folders, and other kinds of file, are ignored."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if folders else set()
        folders[:] = [name for name in folders if not name.startswith(".") and (here / name).resolve() not in above]
        found += [here / name for name in files if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES]
    return sorted(found)


class FolderStore:
    """An image's name is its relative path without the suffix, which stays only to tell two files apart."""

    def __init__(self, root: Path) -> None:
        self.root = root
        files = [path.relative_to(root).as_posix() for path in find_images(root)]
        stems = [file.rpartition(".")[0] for file in files]
        counts = Counter([*stems, *files])
        self._files = {stem if counts[stem] == 1 else file: file for stem, file in zip(stems, files, strict=True)}

    def names(self) -> Collection[str]:
        return self._files.keys()

    def locate(self, name: str) -> str:
        return str(self.root / self._files[name])

    def size(self, name: str) -> tuple[int, int]:
        return read_size(self.root / self._files[name])

    def read(self, name: str) -> Pixels:
        return read_picture(self.root / self._files[name]).pixels


class LmdbStore:
    """BasicSR's format: encoded images, listed in meta_info.txt as `key.png (height,width,channels) level`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (root / META_INFO).is_file() or not (root / "data.mdb").is_file():
            raise InputError(f"{root} is not a whole LMDB: it needs data.mdb and {META_INFO}")
        self._sizes = {}
        for number, line in enumerate((root / META_INFO).read_text("utf-8-sig").splitlines(), 1):
            if match := re.fullmatch(r"(.+)\.\w+ \((\d+), ?(\d+), ?\d+\).*", line):
                self._sizes[match[1]] = int(match[2]), int(match[3])
            elif line.strip():
                raise InputError(f"{root / META_INFO}, line {number}: expected 'key.png (h,w,c) level', got {line!r}")
        self._identity = str(root.resolve()), (root / "data.mdb").stat().st_ino
        stored = _environment(*self._identity).stat()["entries"]
        if stored < len(self._sizes):
            raise InputError(f"{root} is not whole: it holds {stored} images, and {META_INFO} lists {len(self._sizes)}")

    def names(self) -> Collection[str]:
        return self._sizes.keys()

    def locate(self, name: str) -> str:
        return f"{self.root / name}.png"

    def size(self, name: str) -> tuple[int, int]:
        return self._sizes[name]

    def read(self, name: str) -> Pixels:
        with _environment(*self._identity).begin(buffers=True) as transaction:
            content = transaction.get(name.encode())
            if content is None:
                raise InputError(f"{self.root} has no image {name!r}, though {META_INFO} lists it")
            return decode(content, self.locate(name))[..., :3]


@cache
def _environment(path: str, inode: int) -> Any:
    """One per process, as py-lmdb demands, and outside the store, which must stay picklable."""
    import lmdb

    try:
        environment = lmdb.open(path, readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise InputError(f"cannot open {path}: {error}") from error
    # Reading a page that a cut-off copy lacks would kill the process.
    if (environment.info()["last_pgno"] + 1) * environment.stat()["psize"] > (Path(path) / "data.mdb").stat().st_size:
        environment.close()
        raise InputError(f"{path} is not whole: data.mdb is cut short")
    return environment
