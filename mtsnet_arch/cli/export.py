"""`mtsnet export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mtsnet_arch.cli.weights import Overwrite, Weights, load, refuse_existing
from mtsnet_arch.errors import require_choice


def export(
    weights: Weights,
    output: Annotated[Path, Option("--output", "-o", help="A .safetensors or .onnx file.")],
    task: Annotated[str | None, Option(help="For the card: what the network does.")] = None,
    data: Annotated[
        list[str] | None, Option(help="For the card: a set that it was trained on. May be repeated.")
    ] = None,
    licence: Annotated[str | None, Option("--licence", "--license", help="For the card: the weights' licence.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write safetensors, or ONNX that is checked in ONNX Runtime, with a card that describes the weights."""
    require_choice("the output's suffix", output.suffix.lower(), (".safetensors", ".onnx"))
    refuse_existing(output, overwrite)

    from mtsnet_arch.checkpoints import save_network
    from mtsnet_arch.checkpoints.cards import describe_card, with_terms
    from mtsnet_arch.inference.export import export_onnx

    network = load(weights)[0]
    stated = {name: value for name, value in {"task": task, "data": data, "licence": licence}.items() if value}
    card = with_terms(network.card | stated)
    if output.suffix.lower() == ".onnx":
        difference = export_onnx(network, output, card)
        print(
            f"Wrote {output}. At other sizes than the traced one it differs from PyTorch by at most {difference:.1e}."
        )
    else:
        save_network(network, output, card)
        print(f"Wrote {output}.")
    for name, line in describe_card(card).items():
        print(f"{name + ':':9}{line}")
