"""meta_info.txt, which lists the images of an LMDB in BasicSR's format."""

import re
from pathlib import Path
from typing import NamedTuple

from imagecodecs import deflate_crc32  # the same CRC-32 as zlib's, and much faster

from mtsnet_arch.errors import InputError

META_INFO = "meta_info.txt"
LINE = re.compile(r"(.+)\.\w+ \((\d+), ?(\d+), ?\d+\).*?(?: crc32=([0-9a-f]{8}))?\s*")


class Entry(NamedTuple):
    height: int
    width: int
    checksum: int | None  # only `mtsnet prepare` writes one


def index_line(key: str, shape: tuple[int, ...], level: int, content: bytes) -> str:
    """BasicSR reads a line only as far as its first dot."""
    return f"{key}.png ({','.join(map(str, shape))}) {level} crc32={deflate_crc32(content):08x}\n"


class LmdbIndex:
    """It opens no LMDB environment, so it can stand beside any reader, BasicSR's included."""

    def __init__(self, root: str | Path) -> None:
        self.root = root = Path(root)
        if not (root / META_INFO).is_file() or not (root / "data.mdb").is_file():
            raise InputError(f"{root} is not a whole LMDB: it needs data.mdb and {META_INFO}")
        self.entries: dict[str, Entry] = {}
        for number, line in enumerate((root / META_INFO).read_text("utf-8-sig", "replace").splitlines(), 1):
            if (match := LINE.fullmatch(line)) and "\0" not in line:
                self.entries[match[1]] = Entry(int(match[2]), int(match[3]), int(match[4], 16) if match[4] else None)
            elif line.strip():
                expected = "expected 'key.png (h,w,c) level'"
                raise InputError(f"{root / META_INFO}, line {number}: {expected}, got {line[:200]!r}")

    def locate(self, key: str) -> str:
        return f"{self.root / key}.png"

    def damaged(self, key: str, cause: object) -> InputError:
        return InputError(f"{self.locate(key)} is damaged: {cause}. Copy or prepare {self.root} again")

    def verify(self, key: str, content: bytes | memoryview | None) -> None:
        """Check what LMDB returned for `key`. LMDB itself has no checksums."""
        if content is None:
            raise self.damaged(key, f"{META_INFO} lists it, but data.mdb lacks it")
        if (entry := self.entries.get(key)) and entry.checksum not in (None, deflate_crc32(content)):
            raise self.damaged(key, "its checksum has changed")
