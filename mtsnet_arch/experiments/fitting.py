"""The one training loop of the small experiments."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

WARMUP = 0.03

# How far the run has come, from 0 to 1; the input; and the target.
Batch = tuple[float, Tensor, Tensor]


def fit(network: nn.Module, batches: Iterable[Batch], loss: Callable[[Tensor, Tensor], Tensor], lr: float) -> int:
    """Adam with a short warm-up and a cosine decay. Returns the number of steps."""
    parameters, steps = list(network.train().parameters()), 0
    optimiser = torch.optim.Adam(parameters, lr, (0.9, 0.99), fused=True)
    for progress, source, target in batches:
        optimiser.param_groups[0]["lr"] = lr * min(1, 0.01 + progress / WARMUP) * (1 + math.cos(math.pi * progress)) / 2
        optimiser.zero_grad()
        loss(network(source.to(parameters[0].device)), target.to(parameters[0].device)).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimiser.step()
        steps += 1
    network.eval()
    return steps


def by_epochs(sources: Tensor, targets: Tensor, epochs: int, batch_size: int) -> Iterable[Batch]:
    for epoch in range(epochs):
        batches = torch.randperm(len(sources)).split(batch_size)
        for index, chosen in enumerate(batches):
            yield (epoch + index / len(batches)) / epochs, sources[chosen], targets[chosen]


@torch.no_grad()
def predict(network: nn.Module, images: Tensor) -> Tensor:
    device = next(network.parameters()).device
    return torch.cat([network(batch.to(device)).cpu() for batch in images.split(500)])
