"""A folder of images and an LMDB of them, read alike."""

import logging
import os
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import imagecodecs
import lmdb
import numpy as np

from mtsnet_arch.data.formats import png
from mtsnet_arch.data.images import SUFFIXES, UNREAD_SUFFIXES, read_picture, read_size
from mtsnet_arch.data.lmdb_index import META_INFO, LmdbIndex
from mtsnet_arch.data.picture import Pixels
from mtsnet_arch.errors import InputError

PICTURE_SUFFIXES = SUFFIXES | UNREAD_SUFFIXES
MOST_NAMED = 20

logger = logging.getLogger(__name__)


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
    """Every picture under `root`, sorted, whether or not we read its format. Hidden files and folders are ignored."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if folders else set()
        folders[:] = [name for name in folders if not name.startswith(".") and (here / name).resolve() not in above]
        found += [here / name for name in files if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in PICTURE_SUFFIXES)


class FolderStore:
    """An image's name is its relative path without the suffix, which stays only to tell two files apart."""

    def __init__(self, root: Path) -> None:
        self.root = root
        files: list[str] = []
        unread: list[str] = []
        for path in find_images(root):
            (files if path.suffix.lower() in SUFFIXES else unread).append(path.relative_to(root).as_posix())
        if unread:
            listed = ", ".join(unread[:MOST_NAMED]) + (", ..." if unread[MOST_NAMED:] else "")
            notice = (
                f"{len(unread)} of the {len(files) + len(unread)} pictures in {root} are in formats that are not read"
            )
            if not files:
                raise InputError(f"{notice}: {listed}")
            logger.warning(f"{notice}, and are left out: {listed}")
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
    """BasicSR's format: encoded images, listed in meta_info.txt."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._index = LmdbIndex(root)
        self._identity = str(root.resolve()), (root / "data.mdb").stat().st_ino
        stored, listed = _environment(*self._identity).stat()["entries"], len(self._index.entries)
        if stored < listed:
            raise InputError(f"{root} is not whole: it holds {stored} images, and {META_INFO} lists {listed}")

    def names(self) -> Collection[str]:
        return self._index.entries.keys()

    def locate(self, name: str) -> str:
        return self._index.locate(name)

    def size(self, name: str) -> tuple[int, int]:
        return self._index.entries[name][:2]

    def read_bytes(self, name: str) -> bytes:
        """The encoded image, checked against its checksum."""
        try:
            with _environment(*self._identity).begin() as transaction:
                content = transaction.get(name.encode())
        except lmdb.Error as error:
            raise self._index.damaged(name, error) from error
        self._index.verify(name, content)
        return content

    def read(self, name: str) -> Pixels:
        try:
            values = _decode(self.read_bytes(name))
        except imagecodecs.PngError as error:
            raise self._index.damaged(name, error) from error
        if values is None or values.dtype not in (np.uint8, np.uint16):
            raise self._index.damaged(name, "it is not an image of 8 or 16 bits")
        return np.atleast_3d(values)[..., : 3 if values.ndim == 3 and values.shape[2] > 2 else 1]


def _decode(content: bytes) -> Pixels | None:
    """The pixels that BasicSR's reader gets from OpenCV. imagecodecs reads PNG twice as fast."""
    if content.startswith(png.SIGNATURE):
        return imagecodecs.png_decode(content)
    import cv2

    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED) if content else None
    return values if values is None or values.ndim == 2 else cv2.cvtColor(values, cv2.COLOR_BGR2RGB, values)


@cache
def _environment(path: str, inode: int) -> Any:
    """One per process, as py-lmdb demands, and outside the store, which must stay picklable."""
    try:
        environment = lmdb.open(path, readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise InputError(f"cannot open {path}: {error}") from error
    # Reading a page that a cut-off copy lacks would kill the process.
    if (environment.info()["last_pgno"] + 1) * environment.stat()["psize"] > (Path(path) / "data.mdb").stat().st_size:
        environment.close()
        raise InputError(f"{path} is not whole: data.mdb is cut short")
    return environment
