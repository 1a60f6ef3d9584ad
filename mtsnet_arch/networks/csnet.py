"""MTS-CSNet: learnt compressive sensing."""

import math
from collections.abc import Mapping
from typing import Any, override

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.layers import MHG, MTS
from mtsnet_arch.layers.base import Device, require_counts, require_flags, require_positive
from mtsnet_arch.layers.limits import require_within_limits
from mtsnet_arch.layers.mts import Windows, parse_windows
from mtsnet_arch.layers.padding import Size, common_multiple, crop, pad_reflect, pad_reflect_adjoint, padded_size
from mtsnet_arch.networks import bands
from mtsnet_arch.networks.base import ImageNetwork, Settings, State
from mtsnet_arch.networks.dct_start import kept_energy, start_from_dct
from mtsnet_arch.networks.mtsnet import MTSNet
from mtsnet_arch.networks.reading import indices, mts_settings, pick, under

# Tried in turn. All divide 256, and larger windows allow finer steps of the ratio.
DEFAULT_WINDOWS = ((32, 64), (64, 128), (128, 256))
CLOSE_ENOUGH = 0.97


def choose_windows(
    ratio: float, window_sizes: Windows | None, channels: int, num_terms: int
) -> tuple[tuple[Size, ...], list[Size]]:
    """Windows, and output windows that measure just under `ratio` of their values and suit a DCT start best."""
    for candidate in DEFAULT_WINDOWS if window_sizes is None else (window_sizes,):
        windows = parse_windows("window_sizes", candidate)
        rows, columns = (math.gcd(*sides) for sides in zip(*windows, strict=True))
        budget = ratio * rows * columns
        shapes = [(down, min(columns, int(budget / down))) for down in range(1, min(rows, int(budget)) + 1)]
        close = [shape for shape in shapes if math.prod(shape) >= CLOSE_ENOUGH * budget]
        if close or (shapes and window_sizes is not None):
            down, across = max(
                close or [max(shapes, key=math.prod)],
                key=lambda shape: kept_energy(channels, (rows, columns), shape, num_terms * len(windows)),
            )
            return windows, [(height // rows * down, width // columns * across) for height, width in windows]
    raise InputError(f"ratio {ratio} is too small for window_sizes {candidate}")


class MTSCSNet(ImageNetwork):
    """y = A x, with A an MTS layer; proxy = B(gate(y)), with B another; an MTSNet refines the proxy.

    A closing step, x + B(y - A x), restores agreement with the measurements. A, B and the gate
    ignore autocast, whose rounding would cap the score.

    Args:
        ratio: measurements per image value. `true_ratio` gives the figure that results.
        num_terms: T, of A and B.
        num_blocks: NB, of the refiner; 0 for none.
        window_sizes: of A; (32, 64) unless the ratio needs larger ones.
        out_window_sizes: A's output windows, given instead of `ratio`.
        nonlinearity: "mhg", "identity" or "relu".
        init: "dct" starts as a fixed DCT; "random" is the paper's.
        data_consistency: take the closing step, which the paper does not have.
        refiner: further settings of `MTSNet`.
        num_rounds: how often to refine and close, each time with a refiner of its own. The paper has one round.

    Example:
        >>> network = MTSCSNet(ratio=0.1)
        >>> measurements = network.sense(torch.rand(1, 3, 64, 128))
        >>> measurements.shape, network.reconstruct(measurements, (64, 128)).shape
        (torch.Size([1, 3, 12, 68]), torch.Size([1, 3, 64, 128]))
    """

    rectify: Tensor
    data_consistency: Tensor
    telling_keys = ("sensing.along_channels.0",)

    def __init__(
        self,
        ratio: float | None = None,
        num_terms: int = 12,
        num_blocks: int = 1,
        in_chans: int = 3,
        window_sizes: Windows | None = None,
        out_window_sizes: Windows | None = None,
        nonlinearity: str = "mhg",
        init: str = "dct",
        data_consistency: bool = True,
        refiner: Mapping[str, Any] | None = None,
        num_rounds: int = 1,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(in_chans=in_chans, num_terms=num_terms, num_rounds=num_rounds)
        require_flags(data_consistency=data_consistency)
        require_counts(0, num_blocks=num_blocks)
        require_choice("nonlinearity", nonlinearity, ("mhg", "identity", "relu"))
        require_choice("init", init, ("dct", "random"))
        require_within_limits(in_chans=in_chans, num_terms=num_terms, num_blocks=num_blocks, num_rounds=num_rounds)
        require_within_limits(window_sizes=window_sizes, out_window_sizes=out_window_sizes)
        if num_rounds > 1 and not num_blocks:
            raise InputError(f"num_rounds must be 1 when num_blocks is 0, got {num_rounds}")
        if out_window_sizes is None:
            ratio = 0.1 if ratio is None else ratio
            require_positive(ratio=ratio)
            if ratio > 1:
                raise InputError(f"ratio is a fraction of at most 1, got {ratio}")
            window_sizes, out_window_sizes = choose_windows(ratio, window_sizes, in_chans, num_terms)
        elif ratio is not None or window_sizes is None:
            raise InputError("out_window_sizes needs window_sizes, and fixes the ratio, so leave ratio out")
        settings = {"depths": [4] * num_blocks, **(refiner or {})}
        if len(settings["depths"]) != num_blocks or settings.keys() & {"in_chans", "upscale", "upsampler"}:
            raise InputError("refiner must have num_blocks entries in depths, and no in_chans, upscale or upsampler")

        shared: dict[str, Any] = {"backend": backend, "device": device, "dtype": dtype}
        self.sensing = MTS(in_chans, in_chans, window_sizes, num_terms, out_window_sizes, **shared)
        self.gate = MHG(in_chans, num_groups=1, **shared) if nonlinearity == "mhg" else None
        self.back_projection = MTS(in_chans, in_chans, out_window_sizes, num_terms, window_sizes, **shared)
        self.refiner = MTSNet(in_chans=in_chans, **settings, **shared) if num_blocks else None
        self.later_refiners = nn.ModuleList(
            MTSNet(in_chans=in_chans, **settings, **shared) for _ in range(num_rounds - 1)
        )
        self.register_buffer("rectify", torch.tensor(nonlinearity == "relu", device=device))
        self.register_buffer("data_consistency", torch.tensor(data_consistency, device=device))
        self.in_chans = in_chans
        self.size_multiple = common_multiple(part.size_multiple for part in (self.sensing, self.refiner) if part)
        if init == "dct":
            self._start_as_dct()
        self.finish_building()

    @torch.no_grad()
    def _start_as_dct(self) -> None:
        start_from_dct(self.sensing)
        for factor, transposed in zip(self.sensing.parameters(), self.back_projection.parameters(), strict=True):
            transposed.copy_(factor.mT)
        if self.gate is not None:  # the first head multiplies its input by 1, and the others by 0
            self.gate.depthwise[:, 0] = self.gate.depthwise[0] = self.gate.expand[0] = self.gate.bias[0] = 0
            self.gate.depthwise[0, :, :, 4] = self.gate.bias[0, 1] = 1
            self.gate.expand[0, 0].fill_diagonal_(1)
        for refiner in self.refiners():
            for parameter in refiner.head.parameters():
                parameter.zero_()

    def refiners(self) -> list[Any]:
        """One for each round, or none."""
        return [] if self.refiner is None else [self.refiner, *self.later_refiners]

    def measurement_size(self, height: int, width: int) -> Size:
        return self.sensing.output_size(*padded_size(height, width, self.sensing.size_multiple))

    @override
    def true_ratio(self, height: int, width: int) -> float:
        """Measurements over the values of an image of this size, with its padding charged."""
        return math.prod(self.measurement_size(height, width)) / (height * width)

    def sense(self, image: Tensor) -> Tensor:
        """The measurements [B, C, h, w], exactly linear in `image`, which is mirrored to whole windows."""
        ops.check_image(image, self.in_chans)
        with _without_autocast(image):
            return self.sensing(pad_reflect(self._as_weights(image), self.sensing.size_multiple))

    def sense_adjoint(self, measurements: Tensor, size: Size) -> Tensor:
        """The exact transpose of `sense` for images of this height and width."""
        self._check(measurements, size)
        with _without_autocast(measurements):
            return pad_reflect_adjoint(self.sensing.adjoint(self._as_weights(measurements)), *size)

    def proxy(self, measurements: Tensor, size: Size) -> Tensor:
        """The back-projected image, before refinement."""
        self._check(measurements, size)
        return crop(self._back_project(self._as_weights(measurements)), *size)

    def reconstruct(self, measurements: Tensor, size: Size) -> Tensor:
        """The image [B, C, H, W], from its measurements and its size (H, W)."""
        self._check(measurements, size)
        measurements = self._as_weights(measurements)
        image = self._back_project(measurements)
        for refiner in self.refiners() or [None]:
            if refiner is not None:
                image = refiner(image)
            with _without_autocast(image):
                image = image + self.data_consistency * self.back_projection(measurements - self.sensing(image))
        return crop(image, *size)

    def forward(self, image: Tensor, noise: float | Tensor = 0.0) -> Tensor:
        """Sense and reconstruct, with Gaussian noise on the measurements: one deviation, or [B, 1, 1, 1] of them."""
        measurements = self.sense(image)
        if isinstance(noise, Tensor) or noise:
            measurements = measurements + noise * torch.randn_like(measurements)
        return self.reconstruct(measurements, (image.shape[2], image.shape[3]))

    def _back_project(self, y: Tensor) -> Tensor:
        with _without_autocast(y):
            if self.gate is None:
                return self.back_projection(torch.where(self.rectify, y.relu(), y))
            # A window's mean is measured at its side times its value, which a product would blow up.
            gain = min(self.sensing.window_sizes)[0]
            return self.back_projection(self.gate(y / gain) * gain)

    def _as_weights(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.sensing.along_channels[0].dtype)

    def _check(self, measurements: Tensor, size: Size) -> None:
        ops.check_image(measurements, self.in_chans)
        expected = self.measurement_size(*size)
        if min(size) < 1 or measurements.shape[2:] != expected:
            raise InputError(
                f"an image of size {tuple(size)} has {expected} measurements, got {measurements.shape[2:]}"
            )

    @property
    @override
    def reach(self) -> int:
        """One refiner's. More rounds need no more, because each closes on the tile's own measurements."""
        return 64 if self.refiner is None else self.refiner.reach

    @override
    def whole_pixels(self) -> int:
        return bands.WHOLE_VALUES // self.in_chans if self.refiner is None else self.refiner.whole_pixels()

    @override
    def widest_in_bands(self) -> int | None:
        widths = [refiner.widest_in_bands() for refiner in self.refiners()]
        return None if None in widths or self._compiled_call_impl is not None else min(widths, default=None)

    @override
    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates to sense and reconstruct one image."""
        size, measured = padded_size(height, width, self.sensing.size_multiple), self.measurement_size(height, width)
        round_trip = self.sensing.count_macs(*size) + self.back_projection.count_macs(*measured)
        parts = (
            self.gate.count_macs(*measured) if self.gate else 0,
            *(refiner.count_macs(*size) for refiner in self.refiners()),
        )
        closing_steps = 1 + len(self.later_refiners) if self.data_consistency else 0
        return round_trip * (1 + closing_steps) + sum(parts)

    @classmethod
    @override
    def read_settings(cls, state: State) -> Settings:
        sensing, refiner = mts_settings(under(state, "sensing")), under(state, "refiner")
        settings = MTSNet.read_settings(refiner) if refiner else {"depths": []}
        return {
            "in_chans": sensing["in_channels"],
            "nonlinearity": "mhg" if "gate.expand" in state else "relu" if state["rectify"] else "identity",
            "data_consistency": bool(state["data_consistency"]),
            "num_blocks": len(settings["depths"]),
            "refiner": {
                name: value for name, value in settings.items() if name not in ("in_chans", "upscale", "upsampler")
            },
            "num_rounds": 1 + len(indices(state, "later_refiners")),
            "init": "random",
            **pick(sensing, "window_sizes", "out_window_sizes", "num_terms"),
        }


def _without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)
