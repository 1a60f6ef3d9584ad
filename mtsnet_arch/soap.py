"""The SOAP optimiser (Vyas and others, 2024): Adam, in the eigenbases of the gradient's covariance along each axis.

Libraries step one tensor at a time, and for the hundreds of tiny factors of an MTS network that takes longer than the
network does on a GPU. Here tensors of one shape are stacked along a new first axis, and step together.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from mtsnet_arch.layers.base import require_counts

LONGEST_AXIS = 512  # a basis costs the cube of its length, so longer axes get plain Adam
EARLY_STEPS = (1, 2, 5, 10)  # at which bases are found too, while the covariances change fast

type ByAxis = dict[int, Tensor]


class SOAP(torch.optim.Optimizer):
    """`interval` is the number of steps between new bases. Weight decay is decoupled, as in AdamW."""

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        betas: Sequence[float] = (0.9, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        interval: int = 30,
    ) -> None:
        require_counts(interval=interval)
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "interval": interval}
        )

    @override
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            alike = defaultdict(list)
            for one in group["params"]:
                if one.grad is not None:
                    state = self.state[one] = self.state[one] or _first_state(one)
                    alike[one.shape, one.dtype, one.device, state["step"]].append(one)
            for parameters in alike.values():
                self._step_together(parameters, group)
        return loss

    @torch.no_grad()
    def _step_together(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[one] for one in parameters]
        step, (mean_decay, square_decay) = states[0]["step"] + 1, group["betas"]
        grad = torch.stack([one.grad for one in parameters])
        mean, square = (torch.stack([state[key] for state in states]) for key in ("mean", "square"))
        covariances, bases = (
            {axis: torch.stack([state[key][axis] for state in states]) for axis in states[0][key]}
            for key in ("covariances", "bases")
        )

        mean.lerp_(grad, 1 - mean_decay)
        square.lerp_(_rotate(grad, bases).square(), 1 - square_decay)
        deviation = (square / (1 - square_decay**step)).sqrt_().add_(group["eps"])
        direction = _rotate(_rotate(mean, bases) / deviation, {axis: basis.mT for axis, basis in bases.items()})
        values = torch.stack(parameters).mul_(1 - group["lr"] * group["weight_decay"])
        values.sub_(direction, alpha=group["lr"] / (1 - mean_decay**step))

        for axis, covariance in covariances.items():
            rows = _rows_along(grad, axis)
            covariance.baddbmm_(rows, rows.mT, beta=square_decay, alpha=1 - square_decay)
        if step % group["interval"] == 0 or step in EARLY_STEPS:
            # They come sorted, so each keeps the variance of its forerunner.
            bases = {axis: _eigenvectors(covariance) for axis, covariance in covariances.items()}

        for index, (parameter, state) in enumerate(zip(parameters, states, strict=True)):
            parameter.copy_(values[index])
            state.update(step=step, mean=mean[index], square=square[index])
            state["covariances"] = {axis: covariance[index] for axis, covariance in covariances.items()}
            state["bases"] = {axis: basis[index] for axis, basis in bases.items()}


def _first_state(parameter: Tensor) -> dict[str, Any]:
    """Axes are numbered as in a stack. A vector has none to rotate."""
    sizes = {
        axis: size for axis, size in enumerate(parameter.shape, 1) if parameter.ndim > 1 and 1 < size <= LONGEST_AXIS
    }
    return {
        "step": 0,
        "mean": torch.zeros_like(parameter),
        "square": torch.zeros_like(parameter),
        "covariances": {axis: parameter.new_zeros(size, size) for axis, size in sizes.items()},
        "bases": {axis: parameter.new_ones(size).diag() for axis, size in sizes.items()},
    }


def _rows_along(stack: Tensor, axis: int) -> Tensor:
    return stack.movedim(axis, 1).reshape(len(stack), stack.shape[axis], -1)


def _rotate(stack: Tensor, bases: ByAxis) -> Tensor:
    for axis, basis in bases.items():
        stack = (basis.mT @ _rows_along(stack, axis)).view(stack.movedim(axis, 1).shape).movedim(1, axis)
    return stack


def _eigenvectors(covariances: Tensor) -> Tensor:
    """In float64 on the CPU, where small matrices of low rank converge."""
    return torch.linalg.eigh(covariances.cpu().double()).eigenvectors.to(covariances).contiguous()
