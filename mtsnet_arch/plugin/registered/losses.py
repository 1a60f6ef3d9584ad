"""Losses in LOSS_REGISTRY."""

from basicsr.utils.registry import LOSS_REGISTRY
from torch import Tensor, nn


@LOSS_REGISTRY.register()
class LogMSELoss(nn.Module):
    """Minus the mean PSNR, in dB. Easy and hard patches count alike, as they do in a score.

    `ceiling` is the PSNR past which a patch stops mattering, so that flat patches cannot take over.
    """

    def __init__(self, loss_weight: float = 1.0, ceiling: float = 55.0) -> None:
        super().__init__()
        self.loss_weight, self.floor = loss_weight, 10 ** (-ceiling / 10)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * 10 * ((output - target).square().flatten(1).mean(1) + self.floor).log10().mean()
