"""Lets spandrel, and the tools built on it, recognise and run this package's restoration networks."""

from typing import TYPE_CHECKING, Any

from mtsnet_arch.checkpoints.files import rebuild
from mtsnet_arch.checkpoints.recognise import recognise
from mtsnet_arch.checkpoints.released import State, from_released_keys
from mtsnet_arch.errors import InputError, import_extra
from mtsnet_arch.networks import MTSNet, MTSUNet, VanillaMTSNet

if TYPE_CHECKING:
    import spandrel
else:
    spandrel = import_extra("spandrel", "spandrel")


def _detect(state: State) -> bool:
    try:
        return recognise(from_released_keys(state))[0] in (MTSNet, MTSUNet, VanillaMTSNet)
    except InputError:
        return False


class MTSNetArch(spandrel.Architecture[Any]):
    def __init__(self) -> None:
        super().__init__(id="MTSNet", detect=_detect)

    def load(self, state_dict: State) -> spandrel.ImageModelDescriptor[Any]:
        network: Any = rebuild(from_released_keys(state_dict))
        return spandrel.ImageModelDescriptor(
            network,
            network.state_dict(),
            architecture=self,
            purpose="Restoration" if network.upscale == 1 else "SR",
            tags=[type(network).__name__],
            supports_half=False,  # 16-bit weights would round the residual stream too; use autocast
            supports_bfloat16=False,
            scale=network.upscale,
            input_channels=network.in_chans,
            output_channels=network.in_chans,
        )


def install() -> None:
    """Add the architecture to spandrel's main registry. Calling it again does nothing."""
    spandrel.MAIN_REGISTRY.add(spandrel.ArchSupport.from_architecture(MTSNetArch()), ignore_duplicates=True)
