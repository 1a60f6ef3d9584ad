"""Options and loading that the commands on weights share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mtsnet_arch.errors import InputError

WEIGHTS_HELP = "A checkpoint, a run's option file, or a name such as denoise or cs-10."
Weights = Annotated[str, Option("--weights", "-w", help=WEIGHTS_HELP)]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")]
Precision = Annotated[str, Option(help="float32; bfloat16 on a GPU or a CPU with AVX512-BF16; float16 on a GPU.")]
Backend = Annotated[str, Option(help="auto, torch, numba or triton.")]
Tile = Annotated[int | None, Option(min=1, help="Longest side of a tile. Default: chosen to bound memory.")]
SelfEnsemble = Annotated[bool, Option("--self-ensemble", help="Average over the eight flips and rotations.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]


def load(weights: str, device: str = "cpu", precision: str = "float32", backend: str = "auto") -> tuple[Any, Any]:
    """The network on its device, and the context to run it in."""
    from mtsnet_arch import set_backend
    from mtsnet_arch.inference.devices import choose_device, in_precision

    chosen = choose_device(device)
    context = in_precision(precision, chosen)
    return set_backend(_network(weights), backend).to(chosen), context


def _network(weights: str) -> Any:
    from mtsnet_arch import as_network, load_network

    if Path(weights).suffix.lower() not in (".yml", ".yaml"):
        return load_network(weights)
    from mtsnet_arch.plugin.trained import load_run

    run = load_run(Path(weights))
    network = as_network(run.network, run.channels)
    network.card = run.card
    return network


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; pass --overwrite to replace it")
