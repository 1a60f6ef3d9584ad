"""Data sets in DATASET_REGISTRY. Each reads folders and LMDB alike."""

from typing import Any

import cv2
import numpy as np
import torch
from basicsr.utils.dist_util import get_dist_info
from basicsr.utils.registry import DATASET_REGISTRY

from mtsnet_arch.data.degradations import Degradation, Patches, Range, Step, parse_steps
from mtsnet_arch.data.degradations.steps import BenchmarkNoise, GaussianNoise, ListedNoise
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.planes import to_planes
from mtsnet_arch.errors import InputError
from mtsnet_arch.plugin.options import schema
from mtsnet_arch.plugin.options.faults import blaming
from mtsnet_arch.plugin.options.loading import Checked, checked_dataset
from mtsnet_arch.plugin.run.stream import tolerated_damage


def require_one_batch(images: int, settings: schema.Dataset) -> None:
    """BasicSR's loop would spin through empty epochs and then save an untrained network."""
    batch = (settings.batch_size_per_gpu or 1) * get_dist_info()[1]
    if images * settings.dataset_enlarge_ratio < batch:
        raise InputError(
            f"its {images} images are fewer than one batch of {batch}; "
            "lower batch_size_per_gpu, or raise dataset_enlarge_ratio"
        )


class _Images(torch.utils.data.Dataset[dict[str, Any]]):
    """Random patches for training, and whole images otherwise."""

    option_keys = frozenset({"dataroot_gt", "filename_tmpl", "gt_size", "use_hflip", "use_rot", "in_ch"})

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.settings = settings = checked_dataset(opt)
        self.is_train = settings.phase == "train"
        with blaming(f"data set {settings.name}"):
            self._require(*sorted(self.option_keys & {"dataroot_gt", "dataroot_lq"}), *["gt_size"] * self.is_train)
            self.degradation = Degradation(self._steps(), settings.scale, settings.in_ch)
            self.images = ImageSet(str(settings.dataroot_gt), settings.dataroot_lq, settings.filename_tmpl)
            goes_on = isinstance(opt, Checked) and settings.phase != "test"  # our launcher passes over a damaged image
            self.images.check_sizes(settings.scale, tolerated_damage(len(self)) if goes_on else 0)
            if self.is_train:
                require_one_batch(len(self), settings)

    def _require(self, *keys: str) -> None:
        if missing := [key for key in keys if getattr(self.settings, key) is None]:
            raise InputError(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} missing")

    def _steps(self) -> list[Step]:
        return []

    def __len__(self) -> int:
        return len(self.images.pairs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        settings, pair = self.settings, self.images.pairs[index]
        gt, lq = self.images.read(pair, settings.scale)
        if self.is_train and settings.gt_size:
            # BasicSR seeds NumPy alike in every epoch's workers, but torch's seed moves on.
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            patches = Patches(settings.gt_size, settings.use_hflip, settings.use_rot, settings.grey_probability)
            clean, degraded = self.degradation.patch(gt, lq, patches, rng)
        else:
            gt, degraded = self.degradation.whole(gt, lq)
            clean = to_planes(gt, settings.in_ch)
        gt_path = self.images.gt.locate(pair.gt)
        lq_path = self.images.lq.locate(pair.lq) if self.images.lq and pair.lq else gt_path
        paths = {"gt_path": gt_path, "lq_path": lq_path, "name": pair.name}
        return {"gt": torch.from_numpy(clean), "lq": torch.from_numpy(degraded), **paths}


@DATASET_REGISTRY.register()
class MTSPairedDataset(_Images):
    """Degraded images with their clean partners."""

    option_keys = _Images.option_keys | {"dataroot_lq"}


@DATASET_REGISTRY.register()
class MTSCleanDataset(_Images):
    """Clean images. The input is the image itself, or its bicubic reduction when `scale` is above 1."""


@DATASET_REGISTRY.register()
class MTSGaussianNoiseDataset(_Images):
    """Clean images with Gaussian noise, which is clipped and rounded only with `quantise_probability`."""

    option_keys = _Images.option_keys | {
        *("sigma_type", "sigma_range", "sigma_test", "quantise_probability", "grey_probability")
    }

    def _steps(self) -> list[Step]:
        self._require("sigma_range" if self.is_train else "sigma_test")
        settings = self.settings
        given = settings.sigma_range if self.is_train else settings.sigma_test
        sigmas = given if isinstance(given, list) else [given or 0]
        needed = {"constant": 1, "random": 2}.get(settings.sigma_type, len(sigmas))
        if self.is_train and len(sigmas) != needed:
            raise InputError(f"sigma_type {settings.sigma_type!r} needs {needed} value(s) in sigma_range")
        if not self.is_train and settings.quantise_probability not in (0, 1):
            raise InputError("quantise_probability must be 0 or 1 outside training")
        kind = (
            BenchmarkNoise if not self.is_train else GaussianNoise if settings.sigma_type == "random" else ListedNoise
        )
        span = Range(min(sigmas), max(sigmas))
        return [kind.model_construct(sigma=span, sigmas=sigmas, quantise_probability=settings.quantise_probability)]


@DATASET_REGISTRY.register()
class MTSDegradedDataset(_Images):
    """Clean images, put through the steps that `degradations` lists."""

    option_keys = _Images.option_keys | {"degradations", "grey_probability"}

    def _steps(self) -> list[Step]:
        self._require("degradations")
        return parse_steps(self.settings.degradations)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if torch.utils.data.get_worker_info():
            cv2.setNumThreads(1)  # as torch does for its own threads
        return super().__getitem__(index)
