"""`mtsnet export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mtsnet_arch.cli.weights import (
    Overwrite,
    Weights,
    load,
    refuse_existing,
)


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
