"""Random numbers that depend on a position in the run, and not on what happened before it."""

import random

import numpy as np
import torch

STEP, SAMPLE, EPOCH, STAND_IN = range(4)


def derive_seed(*position: int) -> int:
    return int(np.random.SeedSequence(position).generate_state(1)[0])


def reseed(*position: int, device: torch.device | None = None) -> None:
    seed = derive_seed(*position)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
