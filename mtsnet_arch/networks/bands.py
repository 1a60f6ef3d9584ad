"""Networks that run a large image one band of rows at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, override

import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.memory import release_memory
from mtsnet_arch.layers.stages import Backlog, Stage, finish_stages, run_stages, total_backlog
from mtsnet_arch.networks.base import ImageNetwork
from mtsnet_arch.ops.backends import is_being_transformed
from mtsnet_arch.rounding import round_up

# Pixels times channels of the largest tensor that is computed whole. The CPU kernels hold five such.
WHOLE_VALUES = 56 * 1024**2
LEAST_ROWS, MOST_ROWS = 64, 256
WORKING_BANDS = 5


class Pipeline:
    """A network's stages, good for one batch."""

    def __init__(self, stages: Sequence[Stage], channels: int, grid: int, upscale: int) -> None:
        self.stages, self.upscale, self.least_rows = stages, upscale, round_up(LEAST_ROWS, grid)
        self.most_pixels = 5 * WHOLE_VALUES // channels  # no more memory than those five
        self.held_rows = total_backlog(stages, Backlog()).held
        self.working_bands = WORKING_BANDS + 2 * (upscale**2 - 1)
        self.widest = self.most_pixels // (self.held_rows + self.working_bands * self.least_rows)

    def __call__(self, x: Tensor) -> Any:
        # Taller bands have fewer seams, which is worth half of the spare memory.
        spare_rows = self.most_pixels // (len(x) * x.shape[3]) - self.held_rows
        rows = min(spare_rows // (2 * self.working_bands), MOST_ROWS)
        bands = x.split(self.least_rows * max(1, rows // self.least_rows), 2)
        output, top = None, 0
        results = chain((run_stages(self.stages, [band]) for band in bands), finish_stages(self.stages))
        for piece in chain.from_iterable(results):
            if output is None:
                output = piece.new_empty(*piece.shape[:2], x.shape[2] * self.upscale, piece.shape[3])
            output[:, :, top : top + piece.shape[2]] = piece
            top += piece.shape[2]
        release_memory()  # the caller's copies of the whole image would come on top of the bands
        return output


class BandedNetwork(ImageNetwork):
    """Its body maps an image of whole windows, either at once or through its stages."""

    embed_dim: int

    @abstractmethod
    def body(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def stages(self) -> list[Stage]:
        """The same function as `body`."""

    @override
    def whole_pixels(self) -> int:
        return WHOLE_VALUES // (self._values_per_pixel() * max(1, self.upscale**2 // 2))  # an upsampler's count too

    def _values_per_pixel(self) -> int:
        return max(self.embed_dim, self.in_chans)

    @override
    def widest_in_bands(self) -> int | None:
        pipeline = self.pipeline()
        return None if pipeline is None else pipeline.widest

    def pipeline(self) -> Pipeline | None:
        """None off the CPU, when compiled, and where a user's module or hook may need the whole image."""
        if self._compiled_call_impl is not None or not next(self.parameters()).is_cpu or not self.is_as_built():
            return None
        if any(part._forward_hooks or part._forward_pre_hooks for part in self.built_from):
            return None
        return Pipeline(self.stages(), self._values_per_pixel(), self.size_multiple[0], self.upscale)

    def run_body(self, x: Tensor) -> Tensor:
        """In bands if the image is large, and otherwise at once."""
        is_plain = not (torch.is_grad_enabled() or torch.compiler.is_compiling() or is_being_transformed())
        is_large = is_plain and x.is_cpu and x.shape[2] > LEAST_ROWS and x[:, 0].numel() > self.whole_pixels()
        pipeline = self.pipeline() if is_large else None
        return self.body(x) if pipeline is None else pipeline(x)
