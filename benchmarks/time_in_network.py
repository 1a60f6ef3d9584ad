"""Runs the `mtsnet` command, then prints the seconds that it spent inside MTSNet."""

import time

from torch import Tensor

from mtsnet_arch import MTSNet
from mtsnet_arch.cli import main

durations = []
forward = MTSNet.forward


def timed_forward(network: MTSNet, image: Tensor) -> Tensor:
    start = time.perf_counter()
    restored = forward(network, image)
    durations.append(time.perf_counter() - start)
    return restored


MTSNet.forward = timed_forward
try:
    main()
finally:
    print(sum(durations))
