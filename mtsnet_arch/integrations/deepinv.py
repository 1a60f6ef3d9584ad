"""The sensing operator of an MTSCSNet as a deepinv LinearPhysics."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from mtsnet_arch.errors import import_extra
from mtsnet_arch.networks import MTSCSNet

if TYPE_CHECKING:
    import deepinv
else:
    deepinv = import_extra("deepinv", "deepinv")


class MTSSensing(deepinv.physics.LinearPhysics):
    """y = A x for images of one size (H, W). Other arguments, such as `noise_model`, are LinearPhysics's."""

    def __init__(self, network: MTSCSNet, size: tuple[int, int], **settings: Any) -> None:
        super().__init__(**settings)
        self.network, self.size = network, size

    def A(self, x: Tensor, **_: Any) -> Tensor:
        return self.network.sense(x)

    def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:
        return self.network.sense_adjoint(y, self.size)
