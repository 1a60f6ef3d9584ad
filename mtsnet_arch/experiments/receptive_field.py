"""Effective receptive fields (Figure 1)."""

import copy

import torch
from torch import Tensor, nn

from mtsnet_arch.layers import set_backend


def effective_receptive_field(network: nn.Module, images: Tensor) -> Tensor:
    """[H, W]: the mean size of the gradient of one output pixel with respect to each input pixel.

    The pixel is at the centre. With sides that are an odd multiple of 64, that is the middle of a window.
    """
    network = set_backend(copy.deepcopy(network), "torch")  # the fused convolution rounds into rows beyond its reach
    total = torch.zeros(images.shape[2:])
    for image in images.to(next(network.parameters()).device):
        output = network(source := image[None].requires_grad_())
        (gradient,) = torch.autograd.grad(output[..., output.shape[2] // 2, output.shape[3] // 2].sum(), source)
        total += gradient[0].abs().sum(0).cpu()
    return total / len(images)
