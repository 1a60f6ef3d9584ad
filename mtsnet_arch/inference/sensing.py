"""Measurement files: sensing a picture, and reconstructing it from that file alone."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mtsnet_arch.checkpoints.containers import digest, read_safetensors, write_safetensors
from mtsnet_arch.data.images import Picture
from mtsnet_arch.data.tensors import to_tensor
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.pictures import as_pixel_planes, image_channels
from mtsnet_arch.inference.tiling import fill_by_tiles, plan_tiles
from mtsnet_arch.networks import MTSCSNet

FORMAT_VERSION = 1


class Measurements(NamedTuple):
    values: Tensor  # [C, h, w]
    shape: tuple[int, int, int]  # the picture's height, width and channels
    bits: int
    operator: str  # its fingerprint
    icc_profile: bytes | None

    @property
    def true_ratio(self) -> float:
        return self.values.numel() / float(np.prod(self.shape))


def require_sensing(network: nn.Module) -> MTSCSNet:
    if not isinstance(network, MTSCSNet):
        raise InputError(f"these weights are a {type(network).__name__}; sensing needs an MTSCSNet, such as cs-10")
    return network


def fingerprint(network: MTSCSNet) -> str:
    """Of the sensing operator alone, so that a better refiner can read old files."""
    return digest("operator", [factor.float() for scale in network.sensing.scales() for factor in scale])


def _measured(network: MTSCSNet, rows: slice, columns: slice) -> tuple[slice, slice]:
    """Where the measurements of a part of the image lie. The part starts on the window grid."""
    (top, left), (bottom, right) = map(network.measurement_size, (rows.start, rows.stop), (columns.start, columns.stop))
    return slice(top, bottom), slice(left, right)


def sense_picture(network: MTSCSNet, picture: Picture) -> Measurements:
    pixels, channels = picture.pixels, image_channels(network)
    height, width, colours = pixels.shape
    if picture.alpha is not None and picture.alpha.min() < np.iinfo(pixels.dtype).max:
        raise InputError("the image has transparency, which measurements cannot hold; flatten it first")
    if colours > channels:
        raise InputError("these weights sense grey images, and this one has colour")
    values = torch.empty(channels, *network.measurement_size(height, width))
    for down, across in plan_tiles(network, height, width):  # overlapping tiles measure the same values
        tile = to_tensor(pixels[down.read(), across.read()], channels)[None].to(next(network.parameters()).device)
        with torch.no_grad():
            values[:, *_measured(network, down.read(), across.read())] = network.sense(tile)[0]
    return Measurements(
        values, (height, width, colours), 8 * pixels.itemsize, fingerprint(network), picture.icc_profile
    )


def reconstruct_picture(network: MTSCSNet, measurements: Measurements, tile: int | None = None) -> Picture:
    if measurements.operator != fingerprint(network):
        raise InputError("the measurements were taken with other weights")
    pixels = np.empty(measurements.shape, f"uint{measurements.bits}")

    def compute(rows: slice, columns: slice) -> Tensor:
        values = measurements.values[None, :, *_measured(network, rows, columns)].to(next(network.parameters()).device)
        return network.reconstruct(values, (rows.stop - rows.start, columns.stop - columns.start))[0]

    fill_by_tiles(pixels.transpose(2, 0, 1), network, compute, lambda values: as_pixel_planes(values, pixels), tile)
    return Picture(pixels, None, measurements.icc_profile)


def write_measurements(path: Path, measurements: Measurements) -> None:
    tensors = {"measurements": measurements.values}
    if measurements.icc_profile:
        tensors["icc_profile"] = torch.frombuffer(bytearray(measurements.icc_profile), dtype=torch.uint8)
    fields = dict(zip(("height", "width", "channels"), measurements.shape, strict=True)) | {
        "format_version": FORMAT_VERSION,
        "bits": measurements.bits,
        "operator": measurements.operator,
        "true_ratio": measurements.true_ratio,
    }
    write_safetensors(path, tensors, {name: str(value) for name, value in fields.items()})


def read_measurements(path: Path) -> Measurements:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    tensors, metadata = read_safetensors(path, FORMAT_VERSION)
    if "measurements" not in tensors or not metadata.keys() >= {"format_version", "sha256"}:
        raise InputError(f"{path} is damaged, or is not a measurement file")
    height, width, channels, bits = (int(metadata[name]) for name in ("height", "width", "channels", "bits"))
    profile = tensors["icc_profile"].numpy().tobytes() if "icc_profile" in tensors else None
    return Measurements(tensors["measurements"], (height, width, channels), bits, metadata["operator"], profile)
