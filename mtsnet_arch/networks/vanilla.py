"""Figure 8's plain stacks of MTS layers or convolutions, with ReLUs between them."""

from typing import Any, override

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import require_choice
from mtsnet_arch.layers import MTS
from mtsnet_arch.layers.base import Device, require_counts, require_flags
from mtsnet_arch.layers.convolution import Conv3x3, convolution_macs
from mtsnet_arch.layers.limits import require_within_limits
from mtsnet_arch.layers.mts import Windows
from mtsnet_arch.layers.padding import Size, crop, pad_reflect, padded_size
from mtsnet_arch.layers.stages import Local, Stage, convolutions
from mtsnet_arch.networks.bands import BandedNetwork
from mtsnet_arch.networks.base import Settings, State
from mtsnet_arch.networks.reading import indices, mts_settings, numbered, pick


class _Stack(BandedNetwork):
    global_residual: Tensor

    def __init__(self, layers: list[Any], in_chans: int, size_multiple: Size, global_residual: bool) -> None:
        super().__init__()
        require_flags(global_residual=global_residual)
        self.layers = nn.ModuleList(layers)
        self.in_chans, self.embed_dim, self.size_multiple = in_chans, layers[0].out_channels, size_multiple
        self.register_buffer("global_residual", torch.tensor(global_residual, device=next(self.parameters()).device))
        self.finish_building()

    def forward(self, image: Tensor) -> Tensor:
        ops.check_image(image, self.in_chans)
        output = self.run_body(pad_reflect(image, self.size_multiple))
        return image * self.global_residual + crop(output, image.shape[2], image.shape[3])

    @override
    def body(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(x.relu_() if index else x)
        return x

    @override
    def stages(self) -> list[Stage]:
        stages: list[Stage] = [stage for layer in self.layers for stage in (Local(torch.relu_), convolutions(layer))]
        return stages[1:]

    @override
    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image."""
        size = padded_size(height, width, self.size_multiple)
        in_mts = sum(layer.count_macs(*size) for layer in self.layers if isinstance(layer, MTS))
        return in_mts + convolution_macs(self, *size)


class VanillaMTSNet(_Stack):
    """An MTS layer to `embed_dim` channels, `num_layers` hidden ones, and a last layer back to the image.

    Args:
        last_layer: "conv" for a 3x3 convolution, as in the released networks, or "mts".
        global_residual: add the input to the output.
        window_sizes, num_terms, backend: as in `MTS`.
    """

    telling_keys = ("layers.0.along_channels.0", "global_residual")

    def __init__(
        self,
        embed_dim: int = 48,
        num_layers: int = 4,
        in_chans: int = 3,
        window_sizes: Windows = (8, 16, 32, 64),
        num_terms: int = 3,
        last_layer: str = "conv",
        global_residual: bool = True,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        widths = _widths(in_chans, embed_dim, num_layers)
        require_within_limits(window_sizes=window_sizes, num_terms=num_terms)
        require_choice("last_layer", last_layer, ("conv", "mts"))
        factory: dict[str, Any] = {"device": device, "dtype": dtype}

        def mts(in_channels: int, out_channels: int) -> MTS:
            return MTS(in_channels, out_channels, window_sizes, num_terms, backend=backend, **factory)

        hidden = [mts(*pair) for pair in widths[:-1]]
        last = Conv3x3(*widths[-1], backend, **factory) if last_layer == "conv" else mts(*widths[-1])
        super().__init__([*hidden, last], in_chans, hidden[0].size_multiple, global_residual)

    @property
    @override
    def reach(self) -> int:
        """Only a last convolution sees past a window, and margins are rounded up to whole windows."""
        return 1

    @classmethod
    @override
    def read_settings(cls, state: State) -> Settings:
        layers = numbered(state, "layers")
        first = mts_settings(layers[0])
        settings = _stack_settings(state, first["out_channels"], first["in_channels"])
        last_layer = "conv" if "weight" in layers[-1] else "mts"
        return settings | pick(first, "window_sizes", "num_terms") | {"last_layer": last_layer}


class VanillaCNN(_Stack):
    """The same stack with 3x3 convolutions throughout. The released weights have no global residual."""

    telling_keys = ("layers.0.weight", "global_residual")

    def __init__(
        self,
        embed_dim: int = 96,
        num_layers: int = 4,
        in_chans: int = 3,
        global_residual: bool = True,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        widths = _widths(in_chans, embed_dim, num_layers)
        layers: list[nn.Module] = [Conv3x3(*pair, backend, device=device, dtype=dtype) for pair in widths]
        super().__init__(layers, in_chans, (1, 1), global_residual)

    @property
    @override
    def reach(self) -> int:
        return len(self.layers)

    @override
    def widest_in_bands(self) -> None:
        """Its margins are so thin that small tiles cost next to nothing."""

    @classmethod
    @override
    def read_settings(cls, state: State) -> Settings:
        return _stack_settings(state, *state["layers.0.weight"].shape[:2])


def _stack_settings(state: State, embed_dim: int, in_chans: int) -> Settings:
    sizes = {"embed_dim": embed_dim, "in_chans": in_chans, "num_layers": len(indices(state, "layers")) - 2}
    return sizes | {"global_residual": bool(state["global_residual"])}


def _widths(in_chans: int, embed_dim: int, num_layers: int) -> list[tuple[int, int]]:
    require_counts(in_chans=in_chans, embed_dim=embed_dim)
    require_counts(0, num_layers=num_layers)
    require_within_limits(in_chans=in_chans, embed_dim=embed_dim, num_layers=num_layers)
    return [(in_chans, embed_dim), *[(embed_dim, embed_dim)] * num_layers, (embed_dim, in_chans)]
