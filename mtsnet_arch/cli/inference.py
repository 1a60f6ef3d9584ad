"""`mtsnet restore`, `evaluate` and `export`."""

import json
import math
import statistics
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mtsnet_arch.cli.printing import print_table, progress_bar
from mtsnet_arch.cli.weights import (
    Backend,
    Device,
    Overwrite,
    Precision,
    SelfEnsemble,
    Tile,
    Weights,
    load,
    refuse_existing,
)


def restore(
    inputs: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder for the results.")],
    weights: Weights = "denoise",
    file_format: Annotated[str, Option("--format", help="png, tiff, webp, bmp; or jpg, which is lossy.")] = "png",
    side_by_side: Annotated[bool, Option("--side-by-side", help="Also write before and after in one picture.")] = False,
    self_ensemble: SelfEnsemble = False,
    overwrite: Overwrite = False,
    tile: Tile = None,
    device: Device = "auto",
    precision: Precision = "float32",
    backend: Backend = "auto",
) -> None:
    """Restore pictures, keeping their bit depth, alpha, orientation and colour profile."""
    from mtsnet_arch.inference.files import Restorer, plan_jobs

    jobs = plan_jobs(inputs, output, file_format, side_by_side)
    network, context = load(weights, device, precision, backend)
    with context:
        outcomes = Restorer(network, tile, self_ensemble, overwrite).run(jobs)
        failures = [error for _, error in zip(progress_bar("Restoring")(jobs), outcomes, strict=True) if error]
    print(f"Restored {len(jobs) - len(failures)} of {len(jobs)} pictures into {output}")
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    raise Exit(1 if failures else 0)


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


def export(
    weights: Weights,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write ONNX with free batch, height and width, checked in ONNX Runtime."""
    from mtsnet_arch.inference.export import export_onnx

    refuse_existing(output, overwrite)
    difference = export_onnx(load(weights)[0], output)
    print(f"Wrote {output}. At other sizes than the traced one it differs from PyTorch by at most {difference:.1e}.")
