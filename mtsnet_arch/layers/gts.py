"""The generalised tensor sum, over any number of modes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mtsnet_arch.errors import InputError
from mtsnet_arch.layers.base import Device, count_list, require_counts


def initialise_factor(factor: Tensor, num_summands: int, num_modes: int) -> None:
    """Draw [T, size in, size out] so that a sum of products of such factors keeps the input's energy."""
    nn.init.normal_(factor, std=1 / (math.sqrt(factor.shape[2]) * num_summands ** (1 / (2 * num_modes))))


class GTS(nn.Module):
    """Eq. 5: Y = sum over t of X x_1 A_1^t x_2 ... x_J A_J^t.

    Args:
        in_shape, out_shape: the J trailing sizes of the input and the output. Leading sizes are batch.
        num_terms: T.

    Example:
        >>> GTS((3, 32, 32), (1, 2, 5))(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 1, 2, 5])
    """

    def __init__(
        self,
        in_shape: Sequence[int],
        out_shape: Sequence[int],
        num_terms: int = 3,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_shape = tuple(count_list("in_shape", in_shape))
        self.out_shape = tuple(count_list("out_shape", out_shape))
        require_counts(num_terms=num_terms)
        if len(self.in_shape) != len(self.out_shape):
            raise InputError(f"out_shape {self.out_shape} must have as many modes as in_shape {self.in_shape}")
        self.num_terms = num_terms
        self.factors = nn.ParameterList(
            torch.empty(num_terms, size, out_size, device=device, dtype=dtype)
            for size, out_size in zip(self.in_shape, self.out_shape, strict=True)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for factor in self.factors:
            initialise_factor(factor, self.num_terms, len(self.factors))

    def forward(self, x: Tensor) -> Tensor:
        modes = len(self.in_shape)
        if x.shape[-modes:] != self.in_shape:
            raise InputError(f"expected a tensor that ends in shape {list(self.in_shape)}, got {list(x.shape)}")
        y = x.unsqueeze(0)
        for factor in list(self.factors)[::-1]:  # each product moves its mode from the back to the front
            others = y.shape[1:-1]
            y = y.reshape(y.shape[0], math.prod(others), factor.shape[1]) @ factor
            y = y.view(self.num_terms, *others, factor.shape[2]).movedim(-1, -modes)
        return y.sum(0)

    def count_macs(self) -> int:
        """Multiply-accumulates for one sample."""
        values, total = math.prod(self.in_shape), 0
        for size, out_size in zip(self.in_shape[::-1], self.out_shape[::-1], strict=True):
            total += values * out_size
            values = values // size * out_size
        return self.num_terms * total

    def extra_repr(self) -> str:
        return f"{self.in_shape}, {self.out_shape}, num_terms={self.num_terms}"
