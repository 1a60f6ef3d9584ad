"""`mtsnet info`."""

from typing import Annotated

from typer import Option

from mtsnet_arch import __version__
from mtsnet_arch.cli.weights import Backend, Device, load


def info(
    weights: Annotated[str | None, Option("--weights", "-w", help="Default: the paper's one-block MTSNet.")] = None,
    device: Device = "auto",
    backend: Backend = "auto",
) -> None:
    """Describe a network: its settings, size and work, and which back end runs each operation, and why."""
    from mtsnet_arch.inference.devices import choose_device
    from mtsnet_arch.inference.summary import summarise
    from mtsnet_arch.networks import MTSNet

    network = (
        load(weights, device, backend=backend)[0] if weights else MTSNet(backend=backend, device=choose_device(device))
    )
    for name, value in {"mtsnet_arch": __version__, **summarise(network)}.items():
        print(f"{name + ':':20}{value}")
