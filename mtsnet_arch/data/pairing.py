"""Matching clean images with degraded ones, by name and never by position."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.data.stores import Store, open_store
from mtsnet_arch.errors import InputError

CLEAN = "gt|hr|hq|target|sharp|clean|norain|groundtruth"
DEGRADED = r"lq|lr|input|blur|blurry|blurred|noisy|rain|rainy|x\d"
UNUSED_FOLDER = "blur_gamma"  # GoPro's second rendering of every frame


class Pair(NamedTuple):
    name: str
    gt: str
    lq: str | None


def _without_role(name: str, words: str) -> str:
    """Drop folders named by one of the words, and such a word at either end of the file's name."""
    *folders, stem = name.split("/")
    stem = re.sub(rf"^({words})[_\-. ]|[_\-. ]({words})$|(?<=\d)({words})$", "", stem, flags=re.IGNORECASE)
    return "/".join([*(folder for folder in folders if not re.fullmatch(words, folder, re.IGNORECASE)), stem])


def _by_key(store: Store, names: Iterable[str], words: str | None) -> dict[str, str]:
    keyed: dict[str, str] = {}
    for name in names:
        # macOS and Linux spell accented names differently.
        key = unicodedata.normalize("NFC", name if words is None else _without_role(name, words))
        if keyed.setdefault(key, name) != name:
            raise InputError(f"{store.locate(keyed[key])} and {store.locate(name)} would have the same partner")
    return keyed


def _split_by_role(store: Store) -> tuple[list[str], list[str]]:
    clean: list[str] = []
    degraded: list[str] = []
    for name in store.names():
        if UNUSED_FOLDER in name.split("/"):
            continue
        # A folder's word outranks a file's: Rain100L has input/norain-1.png.
        for part in (f"{name.rpartition('/')[0]}/", name):
            is_clean, is_degraded = (_without_role(part, words) != part for words in (CLEAN, DEGRADED))
            if is_clean or is_degraded:
                break
        if is_clean == is_degraded:
            raise InputError(
                f"one folder is given for both sides, but the name {store.locate(name)} does not say which it is. "
                "Use two folders, or names such as 1_gt.png and 1_lq.png"
            )
        (clean if is_clean else degraded).append(name)
    return clean, degraded


def match_names(gt: Store, lq: Store, template: str = "{}") -> list[Pair]:
    """Equal relative paths pair, whatever their suffix. Failing that, words such as gt, lq and x2 are set aside."""
    if template != "{}":
        wanted = {name: (Path(name).parent / template.replace("{}", Path(name).name)).as_posix() for name in gt.names()}
        # Like BasicSR, a template picks among files that may serve several scales.
        clean, degraded = {name: name for name in wanted}, {k: v for k, v in wanted.items() if v in lq.names()}
    else:
        names = _split_by_role(gt) if gt.root.samefile(lq.root) else (list(gt.names()), list(lq.names()))
        clean, degraded = _by_key(gt, names[0], None), _by_key(lq, names[1], None)
        if not clean.keys() & degraded.keys():
            roles = f"{CLEAN}|{DEGRADED}"
            clean, degraded = _by_key(gt, names[0], roles), _by_key(lq, names[1], roles)
    alone = [gt.locate(name) for key, name in clean.items() if key not in degraded]
    alone += [lq.locate(name) for key, name in degraded.items() if key not in clean]
    if alone:
        raise InputError(f"{alone[0]} has no partner" + (f", nor have {len(alone) - 1} more" if alone[1:] else ""))
    return [Pair(key, clean[key], degraded[key]) for key in sorted(clean)]


class ImageSet:
    """Clean images, each with its degraded partner if `lq` is given, from folders or LMDB."""

    def __init__(self, gt: str | Path, lq: str | Path | None = None, template: str = "{}") -> None:
        self.gt = open_store(gt)
        self.lq = None if lq is None else open_store(lq)
        if self.lq is None:
            self.pairs = [Pair(name, name, None) for name in sorted(self.gt.names())]
        else:
            self.pairs = match_names(self.gt, self.lq, template)

    def check_sizes(self, scale: int, tolerated: int = 0) -> None:
        """Read every header, passing over up to `tolerated` pairs with one that cannot be read.

        A clean image may exceed `scale` times its partner by less than one of its pixels.
        """
        for pair in self.pairs:
            try:
                height, width = self.gt.size(pair.gt)
                size = None if self.lq is None or pair.lq is None else self.lq.size(pair.lq)
            except InputError:
                if (tolerated := tolerated - 1) < 0:
                    raise
                continue
            if self.lq is None or pair.lq is None or size is None:
                if min(height, width) < scale:
                    raise InputError(f"{self.gt.locate(pair.gt)} is {width}x{height}, too small for scale {scale}")
            elif size != (height // scale, width // scale):
                raise InputError(
                    f"{self.gt.locate(pair.gt)} is {width}x{height} and {self.lq.locate(pair.lq)} is "
                    f"{size[1]}x{size[0]}, which does not agree with scale {scale}"
                )

    def read(self, pair: Pair, scale: int = 1) -> tuple[Pixels, Pixels | None]:
        """The clean image, trimmed to a multiple of `scale`, and the degraded one."""
        gt = self.gt.read(pair.gt)
        gt = gt[: len(gt) // scale * scale, : gt.shape[1] // scale * scale]
        return gt, None if self.lq is None or pair.lq is None else self.lq.read(pair.lq)
