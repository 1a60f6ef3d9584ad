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
