"""MTSNet, in SwinIR's vocabulary."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, override

import torch
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError
from mtsnet_arch.layers import MTSBlock
from mtsnet_arch.layers.base import Device, as_residual, count_list, require_counts, require_flags, require_positive
from mtsnet_arch.layers.block import DEFAULT_WINDOW_SCHEDULE, total_macs, window_schedule
from mtsnet_arch.layers.convolution import Conv3x3, convolution_macs, residual_convolution
from mtsnet_arch.layers.limits import require_total_depth, require_within_limits
from mtsnet_arch.layers.mts import Windows, parse_windows
from mtsnet_arch.layers.padding import Size, common_multiple, crop, pad_reflect, padded_size
from mtsnet_arch.layers.stages import Local, Residual, Stage, convolutions
from mtsnet_arch.networks.bands import BandedNetwork
from mtsnet_arch.networks.base import Settings, State
from mtsnet_arch.networks.reading import block_settings, mts_settings, numbered, pick, under
from mtsnet_arch.networks.stem import Stem
from mtsnet_arch.networks.swinir_keys import log_swinir_keys, refuse_unknown_keys
from mtsnet_arch.networks.upsamplers import build_upsampler, upsampler_settings

RGB_MEAN = (0.4488, 0.4371, 0.4040)


def windows_nest(windows: Sequence[Size]) -> bool:
    """Whether a whole number of each is at most 128 pixels, or twice the largest, so that padding stays modest."""
    return all(math.lcm(*sides) <= max(128, 2 * max(sides)) for sides in zip(*windows, strict=True))


def all_windows(stem_window_sizes: Windows, window_sizes: Any, depths: Sequence[int]) -> list[Size]:
    in_layers = (parse_windows("window_sizes", windows) for windows in window_schedule(window_sizes, max(depths)))
    return list(chain(parse_windows("stem_window_sizes", stem_window_sizes), *in_layers))


class MTSNet(BandedNetwork):
    """Eq. 9 to 13: a stem, MTS blocks, and a convolution whose output is added to the image.

    With an upsampler it follows SwinIR instead: the blocks' output passes one more convolution, is
    added to the stem's, and is upsampled. The defaults are the paper's one-block network.

    Args:
        embed_dim: C, the width.
        depths: the number of layers in each block.
        num_heads: H, one number or one per block. It must divide `embed_dim`.
        mlp_ratio: the feed-forward's expansion.
        in_chans: channels of the image.
        upscale, upsampler: "pixelshuffle", "pixelshuffledirect" or "nearest+conv"; "" or "none" for restoration.
        img_range: the image is multiplied by it on the way in, and divided on the way out.
        stem_window_sizes, stem_terms: of the stem's MTS layer.
        any_windows: accept windows that pad the image to a multiple far above the largest of them.
        resi_connection, use_checkpoint, window_sizes, num_terms, num_groups, use_gate, backend: as in `MTSBlock`.
        swinir_keys: SwinIR's attention and dropout settings, which are accepted and have no effect.

    Example:
        >>> MTSNet()(torch.rand(1, 3, 50, 70)).shape
        torch.Size([1, 3, 50, 70])
    """

    mean: Tensor
    img_range: Tensor
    telling_keys = ("stem.mts.along_channels.0",)

    def __init__(
        self,
        embed_dim: int = 56,
        depths: Sequence[int] = (4,),
        num_heads: int | Sequence[int] = 4,
        mlp_ratio: float = 2.2,
        in_chans: int = 3,
        upscale: int = 1,
        upsampler: str | None = "",
        resi_connection: str = "1conv",
        img_range: float = 1.0,
        use_checkpoint: bool = False,
        window_sizes: Sequence[Windows] | Sequence[int] = DEFAULT_WINDOW_SCHEDULE,
        num_terms: int = 3,
        num_groups: int | None = None,
        stem_window_sizes: Windows = (8, 16, 32, 64),
        stem_terms: int = 9,
        use_gate: bool = True,
        any_windows: bool = False,
        *,
        backend: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
        **swinir_keys: Any,
    ) -> None:
        super().__init__()
        refuse_unknown_keys(swinir_keys, MTSNet)
        require_flags(any_windows=any_windows)
        require_counts(embed_dim=embed_dim, in_chans=in_chans, upscale=upscale, stem_terms=stem_terms)
        require_positive(img_range=img_range)
        depths = count_list("depths", depths)
        heads = count_list("num_heads", num_heads if isinstance(num_heads, Sequence) else [num_heads] * len(depths))
        if len(heads) < len(depths):  # SwinIR ignores spare entries, so its files may have them
            raise InputError(f"num_heads has {len(heads)} entries, but depths has {len(depths)} blocks")
        require_within_limits(embed_dim=embed_dim, in_chans=in_chans, upscale=upscale, window_sizes=window_sizes)
        require_within_limits(stem_window_sizes=stem_window_sizes, stem_terms=stem_terms)
        require_total_depth(depths)
        windows = all_windows(stem_window_sizes, window_sizes, depths)
        self.size_multiple = rows, columns = common_multiple(windows)
        if not (any_windows or windows_nest(windows)):
            raise InputError(
                f"window_sizes {window_sizes} and stem_window_sizes {stem_window_sizes} would pad every image to a "
                f"multiple of {rows}x{columns}. Choose sides in both that divide the largest, or set any_windows: true"
            )
        if str(upsampler).lower() == "none":
            upsampler = ""
        if upscale > 1 and not upsampler:
            raise InputError(f"upscale {upscale} needs an upsampler, such as 'pixelshuffle'")
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_chans, self.upscale, self.embed_dim = in_chans, upscale, embed_dim
        mean = RGB_MEAN if in_chans == 3 else (0.0,) * in_chans
        self.register_buffer("mean", torch.tensor(mean, **factory).view(1, -1, 1, 1))
        self.register_buffer("img_range", torch.tensor(float(img_range), **factory))

        self.stem = Stem(in_chans, embed_dim, stem_window_sizes, stem_terms, backend, **factory)
        blocks = [
            MTSBlock(
                embed_dim,
                depth,
                window_sizes,
                num_terms,
                heads[index],
                mlp_ratio,
                residual_scale=0.1**index,
                num_groups=num_groups,
                resi_connection=resi_connection,
                use_checkpoint=use_checkpoint,
                use_gate=use_gate,
                backend=backend,
                **factory,
            )
            for index, depth in enumerate(depths)
        ]
        self.blocks: Any = nn.Sequential(*blocks)
        self.after_blocks = residual_convolution(embed_dim, resi_connection, backend, **factory) if upsampler else None
        self.head = (
            build_upsampler(upsampler, int(upscale), embed_dim, in_chans, backend, **factory)
            if upsampler
            else Conv3x3(embed_dim, in_chans, backend, **factory)
        )
        log_swinir_keys(swinir_keys, MTSNet, self.size_multiple)
        self.finish_building()

    def forward(self, image: Tensor) -> Tensor:
        ops.check_image(image, self.in_chans)
        output = self.run_body((pad_reflect(image, self.size_multiple) - self.mean).mul_(self.img_range).contiguous())
        output = crop(output, image.shape[2] * self.upscale, image.shape[3] * self.upscale).to(image.dtype)
        output = output / self.img_range
        return (image if self.after_blocks is None else self.mean) + output

    @override
    def body(self, x: Tensor) -> Tensor:
        x = as_residual(self.stem(x), self.mean)
        x = self.blocks(x) if self.after_blocks is None else self.after_blocks(self.blocks(x), x)
        return self.head(x)

    @override
    def stages(self) -> list[Stage]:
        blocks = [block.stage() for block in self.blocks]
        if self.after_blocks is not None:
            blocks = [Residual(blocks, convolutions(self.after_blocks))]
        return [self.stem.stage(), Local(lambda x: as_residual(x, self.mean)), *blocks, convolutions(self.head)]

    @property
    @override
    def reach(self) -> int:
        """64 pixels for every eight layers. What lies further away moves the output by less than a grey level."""
        return 64 * math.ceil(sum(len(block.layers) for block in self.blocks) / 8)

    @override
    def count_macs(self, height: int, width: int) -> int:
        """Multiply-accumulates for one image, as the equations have them, padding included."""
        size = padded_size(height, width, self.size_multiple)
        last = [part for part in (self.after_blocks, self.head) if part is not None]
        return total_macs([self.stem, *self.blocks], *size) + sum(convolution_macs(c, *size) for c in last)

    @classmethod
    @override
    def read_settings(cls, state: State) -> Settings:
        stem, blocks = (
            mts_settings(under(state, "stem.mts")),
            [block_settings(block) for block in numbered(state, "blocks")],
        )
        deepest = max(blocks, key=lambda block: block["depth"])
        windows = all_windows(stem["window_sizes"], deepest["window_sizes"], [deepest["depth"]])
        return {
            "embed_dim": stem["out_channels"],
            "in_chans": stem["in_channels"],
            "depths": [block["depth"] for block in blocks],
            "num_heads": [block["num_heads"] for block in blocks],
            "num_groups": next((block["num_groups"] for block in blocks if block["num_groups"]), None),
            "img_range": float(state["img_range"]),
            "stem_window_sizes": stem["window_sizes"],
            "stem_terms": stem["num_terms"],
            **pick(deepest, "mlp_ratio", "window_sizes", "num_terms", "resi_connection", "use_gate"),
            **({} if windows_nest(windows) else {"any_windows": True}),
            **upsampler_settings(state, stem["in_channels"]),
        }
