"""Metrics beyond PSNR and SSIM, from TorchMetrics. All need a reference."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.errors import InputError, import_extra, require_choice
from mtsnet_arch.inference.metrics import Metric, compared


class Recipe(NamedTuple):
    heading: str
    higher_is_better: bool
    build: Callable[[Any], Any]  # from the module torchmetrics.image
    smallest: int  # side of an image
    largest_value: int = 1
    needs_colour: bool = False


def _lpips(backbone: str, library: Any) -> Any:
    from torchvision import models

    # TorchMetrics ships its linear layers in the format before torch 1.6, which torch 2.16 reads only when told to.
    # That reaches no other file: torchvision says for itself how its download is to be read.
    trusting = patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
    try:
        with trusting, warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):  # stdout is for JSON
            return library.LearnedPerceptualImagePatchSimilarity(backbone, normalize=True)
    except OSError as error:
        url = (models.AlexNet_Weights if backbone == "alex" else models.VGG16_Weights).IMAGENET1K_V1.url
        raise InputError(
            f"LPIPS cannot download {url} ({type(error).__name__}). Fetch that file on another machine, "
            f"and put it in {Path(torch.hub.get_dir(), 'checkpoints')}"
        ) from error


METRICS = {
    "lpips": Recipe("LPIPS", False, partial(_lpips, "alex"), 31, needs_colour=True),
    "lpips_vgg": Recipe("LPIPS-VGG", False, partial(_lpips, "vgg"), 16, needs_colour=True),
    "ms_ssim": Recipe(
        "MS-SSIM", True, lambda library: library.MultiScaleStructuralSimilarityIndexMeasure(data_range=1.0), 176
    ),
    "vif": Recipe("VIF", True, lambda library: library.VisualInformationFidelity(), 41, largest_value=255),
}


def load_metric(name: str, device: torch.device | str = "cpu") -> Metric:
    require_choice("metric", name, METRICS)
    recipe, place = METRICS[name], torch.device(device)
    with torch.random.fork_rng(devices=[]):  # a backbone is drawn at random before its weights are loaded
        module = recipe.build(import_extra("torchmetrics.image", "metrics")).to(place)
    module.sync_on_compute = False  # each rank scores images of its own

    def compute(image: Pixels, reference: Pixels, crop_border: int, y_channel: bool) -> float:
        pair = compared((image, reference), crop_border, y_channel and not recipe.needs_colour, recipe.smallest)
        planes = [torch.from_numpy(np.array(one.transpose(2, 0, 1), np.float32, order="C")) for one in pair]
        batches = [one.expand(1, 3 if recipe.needs_colour else -1, -1, -1) for one in planes]
        with torch.no_grad(), torch.autocast(place.type, enabled=False):
            module.reset()
            return float(module(*(batch.to(place) * recipe.largest_value / 255 for batch in batches)))

    return Metric(recipe.heading, compute, recipe.higher_is_better)
