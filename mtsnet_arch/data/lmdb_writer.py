"""Writing LMDB in BasicSR's format."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import imagecodecs
import lmdb
import numpy as np

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.data.lmdb_index import META_INFO, index_line
from mtsnet_arch.data.picture import Picture, Pixels

LONGEST_KEY = 200  # LMDB allows 511 bytes, but BasicSR makes file names of keys
COMMIT_BYTES = 2**26


class Record(NamedTuple):
    key: str
    content: bytes
    line: str


def lmdb_key(name: str) -> str:
    """BasicSR's reader needs ASCII and cuts at the first dot, so names are percent-encoded."""
    key = quote(os.fsencode(name)).replace(".", "%2E")
    return (
        key if len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY - 17]}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    )


def encode(key: str, pixels: Pixels, compress: bool) -> Record:
    """PNG at the settings that decode fastest; uncompressed, BMP, or stored PNG for 16 bits."""
    samples, png = Picture(pixels).samples(), imagecodecs.PNG
    if compress:
        content = imagecodecs.png_encode(samples, 1, filter=png.FILTER.SUB, strategy=png.STRATEGY.RLE)
    elif pixels.dtype == np.uint16:
        content = imagecodecs.png_encode(samples, 0, filter=png.FILTER.NONE)
    else:
        content = imagecodecs.bmp_encode(samples)
    return Record(key, bytes(content), index_line(key, pixels.shape, int(compress), bytes(content)))


class LmdbWriter:
    """Grows its map as needed, and holds a bounded number of bytes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._environment = lmdb.open(str(path), map_size=COMMIT_BYTES, sync=False, lock=False)
        self._pending: list[Record] = []
        self._pending_bytes = 0
        self._lines: list[str] = []

    def add(self, record: Record) -> None:
        self._pending.append(record)
        self._pending_bytes += len(record.content)
        self._lines.append(record.line)
        if self._pending_bytes > COMMIT_BYTES:
            self._commit()

    def _commit(self) -> None:
        while self._pending:
            try:
                with self._environment.begin(write=True) as transaction:
                    for record in self._pending:
                        transaction.put(record.key.encode(), record.content)
                self._pending, self._pending_bytes = [], 0
            except lmdb.MapFullError:
                self._environment.set_mapsize(2 * self._environment.info()["map_size"])
            except lmdb.Error as error:
                raise OSError(f"cannot write {self._path}: {error}") from error

    def finish(self) -> None:
        self._commit()
        self._environment.sync(True)
        write_bytes(self._path / META_INFO, "".join(self._lines).encode())

    def close(self) -> None:
        self._environment.close()
