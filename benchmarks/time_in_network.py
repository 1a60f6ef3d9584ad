"""Runs the `mtsnet` command, then prints the seconds that it spent inside MTSNet."""

from measuring import clock
from torch import Tensor

from mtsnet_arch import MTSNet
from mtsnet_arch.cli import main

durations = []
forward = MTSNet.forward


def timed_forward(network: MTSNet, image: Tensor) -> Tensor:
    start = clock()
    restored = forward(network, image)
    durations.append(clock() - start)
    return restored


MTSNet.forward = timed_forward
try:
    main()
finally:
    print(sum(durations))
