"""`mtsnet info`."""

from typing import Annotated, Any

from typer import Option

from mtsnet_arch import __version__
from mtsnet_arch.cli.printing import print_table
from mtsnet_arch.cli.weights import Backend, Device, load
from mtsnet_arch.errors import InputError


def info(
    weights: Annotated[str | None, Option("--weights", "-w", help="Default: the paper's one-block MTSNet.")] = None,
    device: Device = "auto",
    backend: Backend = "auto",
    check: Annotated[bool, Option("--check", help="Check and time the GPU kernels, and store the verdict.")] = False,
    precision: Annotated[str, Option(help="For --check, which also tries float32 inference.")] = "bfloat16",
    batch: Annotated[int, Option(min=1, max=4096, help="Images in a batch, for --check.")] = 4,
    size: Annotated[int, Option(min=1, max=8192, help="Side of an image, for --check.")] = 256,
) -> None:
    """Describe a network: its settings, size and work, and which back end runs each operation, and why."""
    from mtsnet_arch.checkpoints.recognise import ForeignWeights
    from mtsnet_arch.inference.devices import choose_device, what_runs_on
    from mtsnet_arch.inference.summary import summarise, summarise_unbuilt
    from mtsnet_arch.networks import MTSNet

    if check and backend != "auto":
        raise InputError("--check decides what the back end auto does, so leave out --backend")
    try:
        network = (
            load(weights, device, backend=backend)[0]
            if weights
            else MTSNet(backend=backend, device=choose_device(device))
        )
    except ForeignWeights as refusal:
        if check:
            raise
        return _print_facts(summarise_unbuilt(refusal))
    report = _check(network, precision, batch, size) if check else None
    _print_facts(summarise(network) | dict(report.machine if report else ()))
    print(what_runs_on(next(network.parameters()).device))
    if report:
        _print_report(report)


def _print_facts(facts: dict[str, str]) -> None:
    for name, value in {"mtsnet_arch": __version__, **facts}.items():
        print(f"{name + ':':20}{value}")


def _check(network: Any, precision: str, batch: int, size: int) -> Any:
    import torch

    from mtsnet_arch.inference.devices import require_precision
    from mtsnet_arch.kernels.cuda.coverage import missing_support
    from mtsnet_arch.ops import proof, verdicts

    device = next(network.parameters()).device
    if device.type != verdicts.CARD_TYPE:
        raise InputError(f"--check needs an NVIDIA card, and this network runs on {device}")
    if lack := missing_support(device):
        raise InputError(f"there is nothing to check: {lack}")
    require_precision(precision, device)
    channels = next(
        (getattr(network, key) for key in ("in_chans", "in_channels", "channels") if hasattr(network, key)), 3
    )
    return proof.prove(network, [(batch, channels, size, size)], getattr(torch, precision), again=True)


def _print_report(report: Any) -> None:
    from mtsnet_arch.ops.proof import HEADINGS

    print()
    if rows := report.rows():
        print_table(HEADINGS, [row[:-1] for row in rows])
        print("forward, step: the definition's time over the kernels'. The worst error must be under its limit.")
    reasons = (f"{row[0]} in {row[4]}: {row[-1]}." for row in rows if row[-2] == "torch")
    for line in [*dict.fromkeys(reasons), *report.notes] or ([] if rows else ["This network has no GPU kernels."]):
        print(line)
