"""`mtsnet prepare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mtsnet_arch.cli.printing import progress_bar

Degradations = Annotated[Path | None, Option(help="An option file whose `degradations` make the degraded images.")]


def listed_steps(file: Path | None) -> list[Any]:
    if file is None:
        return []
    from mtsnet_arch.plugin.options.degradations import read_steps

    return read_steps(file)


def prepare(
    gt: Annotated[list[Path], Option(help="Folder of clean images. Repeat it to merge several.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder for gt.lmdb and lq.lmdb.")],
    lq: Annotated[list[Path] | None, Option(help="Folder of degraded images, one for each --gt.")] = None,
    crop: Annotated[int | None, Option(min=1, help="Side of the crops. Default: whole images.")] = None,
    step: Annotated[int | None, Option(min=1, help="Distance between crops. Default: their side.")] = None,
    scale: Annotated[int, Option(min=1, help="Super-resolution factor. Without --lq, makes bicubic LQ images.")] = 1,
    compress: Annotated[bool, Option("--compress/--uncompressed", help="Uncompressed is larger, and faster.")] = True,
    degradations: Degradations = None,
) -> None:
    """Turn folders of images into LMDB in BasicSR's format."""
    from mtsnet_arch.data import prepare as preparing

    recipe = preparing.Recipe(crop, step, scale, compress, listed_steps(degradations))
    paths, count = preparing.prepare(gt, lq or [], output, recipe, progress_bar("Preparing"))
    print(f"Wrote {count} images to {' and '.join(map(str, paths))}")
