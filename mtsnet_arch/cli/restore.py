"""`mtsnet restore`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mtsnet_arch.cli.printing import progress_bar
from mtsnet_arch.cli.weights import (
    Backend,
    Device,
    Overwrite,
    Precision,
    SelfEnsemble,
    Tile,
    Weights,
    load,
)
from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.kernels.cpu.head_start import give_head_start

Quality = Annotated[
    int | None, Option(min=1, max=100, help="Of lossy formats. Default: 95 for jpg, 90 for avif; webp is lossless.")
]


def restore(
    inputs: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder for the results; for one picture, also a file.")],
    weights: Weights = "denoise",
    file_format: Annotated[
        str | None, Option("--format", help="png (the default), tiff, webp, bmp, ppm; or lossy jpg or avif.")
    ] = None,
    quality: Quality = None,
    metadata: Annotated[
        str, Option(help="safe drops the place, serial numbers, maker notes and thumbnail; or all, or none.")
    ] = "safe",
    strength: Annotated[float, Option(help="From 0, the input, to 1, the network's result.")] = 1.0,
    side_by_side: Annotated[bool, Option("--side-by-side", help="Also write before and after in one picture.")] = False,
    self_ensemble: SelfEnsemble = False,
    overwrite: Overwrite = False,
    tile: Tile = None,
    device: Device = "auto",
    precision: Precision = "float32",
    backend: Backend = "auto",
) -> None:
    """Restore pictures, keeping their bit depth, alpha, colour profile and the metadata that is safe to share."""
    give_head_start()
    from mtsnet_arch.data import writing
    from mtsnet_arch.data.metadata import CHOICES
    from mtsnet_arch.inference.files import Restorer, plan_jobs

    require_choice("--metadata", metadata, CHOICES)
    if not 0 <= strength <= 1:
        raise InputError(f"--strength must be from 0 to 1, not {strength}")
    jobs = plan_jobs(inputs, output, file_format, side_by_side)
    writing.file_format(jobs[0].target.suffix, quality)
    network, context = load(weights, device, precision, backend)
    with context:
        outcomes = Restorer(network, tile, self_ensemble, overwrite, strength, metadata, quality).run(jobs)
        failures = [error for _, error in zip(progress_bar("Restoring")(jobs), outcomes, strict=True) if error]
    print(f"Restored {len(jobs) - len(failures)} of {len(jobs)} pictures into {output}")
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    raise Exit(1 if failures else 0)
