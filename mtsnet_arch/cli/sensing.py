"""`mtsnet sense` and `mtsnet reconstruct`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mtsnet_arch.cli.restore import Quality
from mtsnet_arch.cli.weights import Device, Overwrite, Tile, Weights, load, refuse_existing
from mtsnet_arch.kernels.cpu.head_start import give_head_start


def sense(
    image: Annotated[Path, Argument(help="The picture.")],
    output: Annotated[Path, Option("--output", "-o", help="The measurement file.")],
    weights: Weights,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Take compressive measurements of a picture."""
    from mtsnet_arch.data.images import read_picture
    from mtsnet_arch.inference import sensing

    refuse_existing(output, overwrite)
    measurements = sensing.sense_picture(sensing.require_sensing(load(weights, device)[0]), read_picture(image))
    sensing.write_measurements(output, measurements)
    print(f"Wrote {measurements.values.numel():,} measurements to {output}; true ratio {measurements.true_ratio:.2%}")


def reconstruct(
    file: Annotated[Path, Argument(help="The measurement file.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture; its suffix chooses the format.")],
    weights: Weights,
    quality: Quality = None,
    overwrite: Overwrite = False,
    tile: Tile = None,
    device: Device = "auto",
) -> None:
    """Reconstruct a picture from its measurement file."""
    give_head_start()
    from mtsnet_arch.data.writing import file_format, write_picture
    from mtsnet_arch.inference import sensing

    refuse_existing(output, overwrite)
    file_format(output.suffix, quality)
    measurements = sensing.read_measurements(file)
    network = sensing.require_sensing(load(weights, device)[0])
    write_picture(output, sensing.reconstruct_picture(network, measurements, tile), quality)
    print(f"Wrote {output} from a true ratio of {measurements.true_ratio:.2%}")
