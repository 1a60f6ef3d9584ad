"""Other projects' networks, rebuilt from their weights by spandrel."""

from typing import Any

import torch
from torch import Tensor, nn

from mtsnet_arch.checkpoints.recognise import ForeignWeights
from mtsnet_arch.checkpoints.released import State
from mtsnet_arch.errors import InputError, import_extra
from mtsnet_arch.layers.padding import crop, pad_reflect
from mtsnet_arch.networks.adapter import Foreign
from mtsnet_arch.networks.base import ImageNetwork


class _Described(nn.Module):
    """Runs a network through spandrel's descriptor, which knows its padding and its range of values."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.module, self.descriptor = descriptor.model, descriptor  # "module" is left out of stored keys
        self.size_multiple = descriptor.size_requirements.multiple_of
        if descriptor.size_requirements.square:  # the strips that measure it would be padded to huge squares
            self.reach = 128

    def forward(self, image: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return self.descriptor(image)
        # An export would keep only the branch of the descriptor's padding that its example takes.
        output = self.module(pad_reflect(image, (self.size_multiple, self.size_multiple))).clamp(0, 1)
        return crop(output, *(side * self.descriptor.scale for side in image.shape[2:]))


def rebuild_foreign(state: State) -> Foreign:
    try:
        spandrel = import_extra("spandrel", "spandrel")
    except InputError as error:
        raise ForeignWeights(f"spandrel might know them, but {error}") from error
    try:
        descriptor = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(state))
    except spandrel.UnsupportedModelError as error:
        raise ForeignWeights("spandrel does not know them either") from error
    except Exception as error:  # each architecture reads its settings in its own way
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise ForeignWeights(f"spandrel knows their kind but cannot load them ({reason})") from error
    if isinstance(
        descriptor.model, ImageNetwork
    ):  # our integration is installed, and has taken a subclass for its parent
        raise ForeignWeights("spandrel does not know them either")
    name, sizes = descriptor.architecture.name, descriptor.size_requirements
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise InputError(f"the weights are a {name}, which needs a mask beside the image")
    side = max(64, sizes.minimum, sizes.multiple_of)
    return Foreign(_Described(descriptor), descriptor.input_channels, side=side, name=name)
