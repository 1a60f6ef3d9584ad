"""Moving tiles between images and working memory, and the norm over their channels."""

from typing import NamedTuple

from mtsnet_arch.kernels import NORM_EPSILON
from mtsnet_arch.kernels.cpu.compiling import inline, routine
from mtsnet_arch.kernels.cpu.vectors import (
    LANES,
    fence,
    fma,
    load,
    load_lanes,
    load_splat,
    prefetch,
    rsqrt,
    splat,
    store,
    store_lanes,
    stream,
)

LARGEST_CACHED = 2**21  # floats; a larger image leaves the cache before the next layer reads it


class Image(NamedTuple):
    """Contiguous planes in a caller's tensor."""

    address: int
    planes: int
    height: int
    width: int


class Region(NamedTuple):
    """It may reach past any edge of the image."""

    top: int
    left: int
    rows: int
    columns: int


class Tile(NamedTuple):
    """Planes in working memory."""

    address: int
    plane_stride: int
    row_stride: int


@inline
def in_batch(first: Image, sample: int) -> Image:
    address, planes, height, width = first
    return Image(address + sample * planes * height * width, planes, height, width)


@inline
def clear(start: int, size: int) -> None:
    for at in range(start, start + size, LANES):
        store(at, splat(0.0))


@routine
def gather(image: Image, region: Region, tile: Tile) -> None:
    """Copy a region into a tile, with zeros outside the image and up to the end of each row's last vector."""
    start, stop = max(0, -region.left), min(region.columns, image.width - region.left)
    for plane in range(image.planes):
        for row in range(region.rows):
            source = image.address + (plane * image.height + region.top + row) * image.width + region.left
            target = tile.address + plane * tile.plane_stride + row * tile.row_stride
            if not 0 <= region.top + row < image.height:
                clear(target, region.columns)
                continue
            for at in range(0, region.columns, LANES):
                prefetch(source + image.height * image.width + at)  # the hardware cannot follow such short runs
                whole = start <= at and at + LANES <= stop
                store(target + at, load(source + at) if whole else load_lanes(source + at, start - at, stop - at))


@routine
def scatter(image: Image, region: Region, tile: Tile, accumulate: bool) -> None:
    """Copy or add a tile to the part of a region that lies inside the image."""
    start, stop = max(0, -region.left), min(region.columns, image.width - region.left)
    is_aligned = (image.address | image.width | region.left | stop) % LANES == 0
    is_streamed = is_aligned and not accumulate and image.planes * image.height * image.width > LARGEST_CACHED
    for plane in range(image.planes):
        for row in range(max(0, -region.top), min(region.rows, image.height - region.top)):
            target = image.address + (plane * image.height + region.top + row) * image.width + region.left
            source = tile.address + plane * tile.plane_stride + row * tile.row_stride
            if is_streamed:
                for at in range(start, stop, LANES):
                    stream(target + at, load(source + at))
                continue
            for at in range(start, stop, LANES):
                prefetch(target + image.height * image.width + at)
                value = load(source + at)
                if at + LANES <= stop:
                    store(target + at, value + load(target + at) if accumulate else value)
                else:
                    value = value + load_lanes(target + at, 0, stop - at) if accumulate else value
                    store_lanes(target + at, value, 0, stop - at)
    if is_streamed:
        fence()


class Pixels(NamedTuple):
    """A run of pixels in each channel's plane, for the norm."""

    address: int
    length: int
    channels: int
    plane_stride: int
    inverse_spreads: int  # 1 / deviation for each pixel, which the norm keeps for its backward pass


@routine
def normalise(pixels: Pixels, weight: int, bias: int) -> None:
    """Layer norm in place, with `weight` and `bias` unless they are absent."""
    share, stride = splat(1.0 / pixels.channels), pixels.plane_stride
    for pixel in range(0, pixels.length, LANES):
        first, mean, variance = pixels.address + pixel, splat(0.0), splat(0.0)
        for channel in range(pixels.channels):
            mean = mean + load(first + channel * stride)
        mean = mean * share
        for channel in range(pixels.channels):
            centred = load(first + channel * stride) - mean
            variance = variance + centred * centred
        inverse_spread = rsqrt(fma(variance, share, splat(NORM_EPSILON)))
        store(pixels.inverse_spreads + pixel, inverse_spread)
        for channel in range(pixels.channels):
            unit = (load(first + channel * stride) - mean) * inverse_spread
            affine = fma(unit, load_splat(weight + channel), load_splat(bias + channel)) if weight else unit
            store(first + channel * stride, affine)


@routine
def normalise_backward(pixels: Pixels, grad: int) -> None:
    """Turn the gradient of pixels normalised without weights, laid out as they are, into that of the norm's input."""
    share, unit = splat(1.0 / pixels.channels), pixels.address
    for pixel in range(0, pixels.length, LANES):
        mean, along_unit = splat(0.0), splat(0.0)
        for channel in range(pixels.channels):
            at = channel * pixels.plane_stride + pixel
            mean, along_unit = mean + load(grad + at), along_unit + load(grad + at) * load(unit + at)
        mean, along_unit, inverse_spread = mean * share, along_unit * share, load(pixels.inverse_spreads + pixel)
        for channel in range(pixels.channels):
            at = channel * pixels.plane_stride + pixel
            store(grad + at, (load(grad + at) - mean - load(unit + at) * along_unit) * inverse_spread)
