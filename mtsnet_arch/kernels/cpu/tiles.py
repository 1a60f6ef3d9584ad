"""Moving tiles between images and working memory, and the norm over their channels.

An image is (address of its first plane, height, width). A region of it is (top, left, rows,
columns), and may reach past any edge. A tile is (address, plane stride, row stride).
"""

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

Image = tuple[int, int, int]
Region = tuple[int, int, int, int]
Tile = tuple[int, int, int]


@inline
def whole_vectors(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@inline
def clear(start: int, size: int) -> None:
    for at in range(start, start + size, LANES):
        store(at, splat(0.0))


@routine
def _gather(
    planes: int,
    image: int,
    height: int,
    width: int,
    top: int,
    left: int,
    rows: int,
    columns: int,
    tile: int,
    tile_plane: int,
    tile_row: int,
) -> None:
    start, stop = max(0, -left), min(columns, width - left)
    for plane in range(planes):
        for row in range(rows):
            source, target = (
                image + (plane * height + top + row) * width + left,
                tile + plane * tile_plane + row * tile_row,
            )
            if not 0 <= top + row < height:
                clear(target, columns)
                continue
            for at in range(0, columns, LANES):
                prefetch(source + height * width + at)  # the hardware cannot follow such short runs
                whole = start <= at and at + LANES <= stop
                store(target + at, load(source + at) if whole else load_lanes(source + at, start - at, stop - at))


@inline
def gather(planes: int, image: Image, region: Region, tile: Tile) -> None:
    """Copy a region into a tile, with zeros outside the image and up to the end of each row's last vector."""
    _gather(planes, image[0], image[1], image[2], region[0], region[1], region[2], region[3], *tile)


@routine
def _scatter(
    accumulate: int,
    planes: int,
    image: int,
    height: int,
    width: int,
    top: int,
    left: int,
    rows: int,
    columns: int,
    tile: int,
    tile_plane: int,
    tile_row: int,
) -> None:
    start, stop = max(0, -left), min(columns, width - left)
    is_aligned = (image | width | left | stop) % LANES == 0
    is_streamed = is_aligned and not accumulate and planes * height * width > LARGEST_CACHED
    for plane in range(planes):
        for row in range(max(0, -top), min(rows, height - top)):
            target, source = (
                image + (plane * height + top + row) * width + left,
                tile + plane * tile_plane + row * tile_row,
            )
            if is_streamed:
                for at in range(start, stop, LANES):
                    stream(target + at, load(source + at))
                continue
            for at in range(start, stop, LANES):
                prefetch(target + height * width + at)
                value = load(source + at)
                if at + LANES <= stop:
                    store(target + at, value + load(target + at) if accumulate else value)
                else:
                    value = value + load_lanes(target + at, 0, stop - at) if accumulate else value
                    store_lanes(target + at, value, 0, stop - at)
    if is_streamed:
        fence()


@inline
def scatter(planes: int, image: Image, region: Region, tile: Tile, accumulate: bool) -> None:
    """Copy or add a tile to the part of a region that lies inside the image."""
    _scatter(accumulate, planes, image[0], image[1], image[2], region[0], region[1], region[2], region[3], *tile)


@routine
def normalise(tile: int, channels: int, plane: int, pixels: int, weight: int, bias: int, inverse_spreads: int) -> None:
    """Layer norm in place, with `weight` and `bias` unless they are 0. Keeps 1 / deviation for each pixel."""
    share = splat(1.0 / channels)
    for pixel in range(0, pixels, LANES):
        first, mean, variance = tile + pixel, splat(0.0), splat(0.0)
        for channel in range(channels):
            mean = mean + load(first + channel * plane)
        mean = mean * share
        for channel in range(channels):
            centred = load(first + channel * plane) - mean
            variance = variance + centred * centred
        inverse_spread = rsqrt(fma(variance, share, splat(NORM_EPSILON)))
        store(inverse_spreads + pixel, inverse_spread)
        for channel in range(channels):
            unit = (load(first + channel * plane) - mean) * inverse_spread
            affine = fma(unit, load_splat(weight + channel), load_splat(bias + channel)) if weight else unit
            store(first + channel * plane, affine)


@routine
def normalise_backward(grad: int, unit: int, channels: int, plane: int, pixels: int, inverse_spreads: int) -> None:
    """Turn the gradient of the normalised tile `unit` into that of the norm's input, in place."""
    share = splat(1.0 / channels)
    for pixel in range(0, pixels, LANES):
        mean, along_unit = splat(0.0), splat(0.0)
        for channel in range(channels):
            at = channel * plane + pixel
            mean, along_unit = mean + load(grad + at), along_unit + load(grad + at) * load(unit + at)
        mean, along_unit, inverse_spread = mean * share, along_unit * share, load(inverse_spreads + pixel)
        for channel in range(channels):
            at = channel * plane + pixel
            store(grad + at, (load(grad + at) - mean - load(unit + at) * along_unit) * inverse_spread)
