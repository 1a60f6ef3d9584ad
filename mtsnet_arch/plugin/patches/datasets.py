"""Mends of BasicSR's own data sets, under our launcher."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
from basicsr.data import paired_image_dataset
from basicsr.data.paired_image_dataset import PairedImageDataset
from basicsr.data.single_image_dataset import SingleImageDataset
from basicsr.utils.registry import DATASET_REGISTRY

from mtsnet_arch.data.images import SUFFIXES, read_size
from mtsnet_arch.data.stores import LmdbStore
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options.faults import refusing
from mtsnet_arch.plugin.options.loading import Checked
from mtsnet_arch.plugin.options.registries import is_ours, is_the_users, named
from mtsnet_arch.plugin.options.schema import Dataset
from mtsnet_arch.plugin.run.stream import Damage, refuse_much_damage

READ_BY_OPENCV = SUFFIXES | {".jp2", ".jpe", ".pbm", ".pnm", ".dib", ".exr", ".hdr"}


class SharedLmdb:
    """In place of BasicSR's FileClient, which cannot be pickled, opens a path twice and checks no checksum."""

    def __init__(self, stores: dict[str, LmdbStore]) -> None:
        self.stores = stores

    def get(self, key: str, side: str = "default") -> bytes:
        return self.stores[side].read_bytes(str(key))


def build_dataset(opt: Checked[Dataset]) -> Any:
    """In place of BasicSR's function of this name. It refuses now what would fail at some later step."""
    kind, settings = named(DATASET_REGISTRY, opt["type"]), opt.settings
    if is_ours(kind):
        return kind(opt)
    backend = (settings.io_backend or {}).get("type", "disk")
    is_local = backend in ("disk", "lmdb") and not is_the_users(kind)
    with refusing(f"data set {settings.name}"):
        for key in ("dataroot_gt", "dataroot_lq") if is_local else ():
            if opt.get(key) and not Path(opt[key]).exists():
                raise InputError(f"{key} {opt[key]} does not exist")
        with patch.object(paired_image_dataset, "paired_paths_from_folder", _pair_folders):
            dataset = kind(opt)
        _share_lmdb(dataset)
        if kind is SingleImageDataset and backend == "disk":
            dataset.paths = [path for path in dataset.paths if Path(path).suffix.lower() in READ_BY_OPENCV]
        if kind is PairedImageDataset and backend == "lmdb":  # it cuts keys at the first dot
            dataset.paths = [{"lq_path": key, "gt_path": key} for key in _paired_keys(**dataset.file_client.stores)]
        if len(dataset) == 0:
            raise InputError("it holds no images")
    if kind is PairedImageDataset and is_local:
        _check_sizes(dataset, settings)
    return dataset


def _share_lmdb(dataset: Any) -> None:
    """For any data set that would make a FileClient at its first sample, as all of BasicSR's do."""
    backend = getattr(dataset, "io_backend_opt", {})
    if backend.get("type") == "lmdb" and "db_paths" in backend and getattr(dataset, "file_client", True) is None:
        stores = (LmdbStore(Path(path)) for path in backend["db_paths"])
        dataset.file_client = SharedLmdb(dict(zip(backend["client_keys"], stores, strict=True)))


def _paired_keys(gt: LmdbStore, lq: LmdbStore) -> list[str]:
    if alone := set(gt.names()) ^ set(lq.names()):
        raise InputError(f"the key {min(alone)!r} is in only one of {gt.root} and {lq.root}")
    return sorted(gt.names())


def _pair_folders(folders: Sequence[str], keys: Sequence[str], template: str) -> list[dict[str, str]]:
    """BasicSR's rule. Its own function takes quadratic time, keeps the disk's order, and pairs Thumbs.db."""
    degraded, clean = (
        sorted(one for one in Path(folder).glob("[!.]*") if one.suffix.lower() in READ_BY_OPENCV) for folder in folders
    )
    pairs = {Path(folders[0], template.format(file.stem) + file.suffix): file for file in clean}
    alone = [pairs[file] for file in sorted(pairs.keys() - set(degraded))] + sorted(set(degraded) - pairs.keys())
    if alone:
        raise InputError(f"{alone[0]} has no partner" + (f", nor have {len(alone) - 1} more" if alone[1:] else ""))
    return [{"lq_path": str(lq), "gt_path": str(gt)} for lq, gt in pairs.items()]


def _check_sizes(dataset: Any, settings: Dataset) -> None:
    """From the headers, all that PairedImageDataset would raise at the step that first drew the image."""
    client, scale, is_train = dataset.file_client, settings.scale, settings.phase == "train"
    damage: Damage = {}
    for index, pair in enumerate(dataset.paths):
        try:
            gt, lq = (
                client.stores[side].size(pair[f"{side}_path"]) if client else read_size(Path(pair[f"{side}_path"]))
                for side in ("gt", "lq")
            )
        except InputError as error:
            if any(cv2.imread(file) is None for file in pair.values()):  # it takes some files that we refuse
                damage[index] = str(error)
            continue
        described = f"data set {settings.name}: {pair['gt_path']} is {gt[1]}x{gt[0]}"
        spare = [whole - part * scale for whole, part in zip(gt, lq, strict=True)]
        if min(spare) < 0 or max(spare) > (0 if is_train else scale - 1):
            raise InputError(
                f"{described} and {pair['lq_path']} is {lq[1]}x{lq[0]}, which does not agree with scale {scale}"
            )
        if is_train and min(gt) < (settings.gt_size or 0):
            raise InputError(
                f"{described}, smaller than gt_size {settings.gt_size}; "
                "lower gt_size, remove the image, or use type: MTSPairedDataset, which pads it"
            )
    refuse_much_damage(settings.name, damage, len(dataset))
