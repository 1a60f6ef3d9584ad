"""`mtsnet evaluate`."""

import json
import math
import statistics
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mtsnet_arch.cli.printing import print_table, progress_bar
from mtsnet_arch.cli.weights import (
    Backend,
    Device,
    Precision,
    SelfEnsemble,
    Weights,
    load,
)


def evaluate(
    weights: Weights,
    gt: Annotated[Path, Option(help="Folder or LMDB of clean images.")],
    lq: Annotated[Path | None, Option(help="Folder or LMDB of degraded images.")] = None,
    sigma: Annotated[float | None, Option(min=0, help="Add Gaussian noise of this deviation, out of 255.")] = None,
    y_channel: Annotated[bool, Option("--y-channel", "--y", help="Score luma, as deraining and SR papers do.")] = False,
    crop_border: Annotated[
        int | None, Option(min=0, help="Pixels to leave out. Default: an upsampler's scale.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    self_ensemble: SelfEnsemble = False,
    device: Device = "auto",
    precision: Precision = "float32",
    backend: Backend = "auto",
) -> None:
    """Print PSNR and SSIM, for each image and averaged, with the protocol."""
    from mtsnet_arch.data.pairing import ImageSet
    from mtsnet_arch.inference.evaluation import Evaluation

    images = ImageSet(gt, lq)
    network, context = load(weights, device, precision, backend)
    evaluation = Evaluation(network, images, sigma, y_channel, crop_border, self_ensemble)
    with context:
        scores = [evaluation.score(pair)._asdict() for pair in progress_bar("Scoring")(images.pairs)]
    formats = {"psnr": ".3f", "ssim": ".4f"} | ({"true_ratio": ".2%"} if evaluation.is_sensing else {})
    mean = {"name": "mean"} | {key: statistics.fmean(score[key] for score in scores) for key in formats}
    if as_json:

        def figures(score: dict[str, Any]) -> dict[str, Any]:  # JSON has no infinity, a perfect image's PSNR
            return {key: score[key] if math.isfinite(score[key]) else None for key in formats}

        each = [{"name": score["name"], **figures(score)} for score in scores]
        print(json.dumps({**figures(mean), "protocol": evaluation.protocol(), "images": each}, indent=1))
    else:
        rows = [
            [score["name"], *(format(score[key], spec) for key, spec in formats.items())] for score in [*scores, mean]
        ]
        print_table(["image", *formats], rows)
        print(f"protocol: {evaluation.protocol()}")
