"""Section IV-A: score against parameters for MTS, dense and tensor-train layers.

python scripts/paper_small_networks.py classification mnist
python scripts/paper_small_networks.py compression path/to/mnist.npz
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mtsnet_arch.experiments import small_networks
from mtsnet_arch.experiments.labelled import load_splits
from mtsnet_arch.experiments.plotting import plot_lines
from mtsnet_arch.experiments.small_tasks import classification_accuracy, compression_psnr
from mtsnet_arch.inference.devices import choose_device
from mtsnet_arch.inference.summary import count_parameters


def contenders(task: str, classes: int, terms: list[int], ranks: list[int]) -> list[tuple[str, Any, float]]:
    """Name, builder and learning rate. The rates come from short runs on a held-out tenth of MNIST's training set."""
    if task == "compression":
        return [
            *(("MTS", partial(small_networks.mts_autoencoder, num_terms=count), 3e-2) for count in terms),
            *(("tensor train", partial(small_networks.tensor_train_autoencoder, rank=rank), 3e-2) for rank in ranks),
            ("dense", small_networks.dense_autoencoder, 1e-2),
        ]
    tensor_sum = partial(small_networks.tensor_sum_classifier, num_classes=classes)
    tensor_train = partial(small_networks.tensor_train_classifier, num_classes=classes)
    return [
        *(("TensorSum", partial(tensor_sum, num_terms=count), 5e-2) for count in terms),
        *(("TensorSum+", partial(tensor_sum, num_terms=count, plus=True), 1e-2) for count in terms),
        *(("tensor train", partial(tensor_train, rank=rank), 3e-2) for rank in ranks),
        ("dense", partial(small_networks.dense_classifier, num_classes=classes), 3e-3),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["classification", "compression"])
    parser.add_argument("data", help="mnist, cifar10, stl10, or an .npz file")
    parser.add_argument("--terms", type=int, nargs="*", default=[3, 7])
    parser.add_argument("--ranks", type=int, nargs="*", default=[4, 16])
    parser.add_argument("--epochs", type=int, help="default: 15 for classification, 3 for compression")
    parser.add_argument("--only", nargs="+", help="names of the families to run")
    parser.add_argument("--lr", type=float, help="one learning rate for all")
    parser.add_argument("--validate", action="store_true", help="score on a tenth of the training set")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="folder for the plot")
    arguments = parser.parse_args()

    train, test = load_splits(arguments.data, Path("datasets"), arguments.validate)
    is_classification = arguments.task == "classification"
    run, label, epochs = (
        (classification_accuracy, "accuracy (%)", 15) if is_classification else (compression_psnr, "PSNR (dB)", 3)
    )
    lines = defaultdict(list)
    for name, build, lr in contenders(arguments.task, int(train.labels.max()) + 1, arguments.terms, arguments.ranks):
        if name in (arguments.only or [name]):
            torch.manual_seed(0)
            network = build(tuple(train.images.shape[1:])).to(choose_device())
            score = run(network, train, test, arguments.epochs or epochs, arguments.lr or lr)
            lines[name].append((count_parameters(network), score))
            print(f"{name:13}{count_parameters(network):>11,} parameters  {label} {score:.2f}", flush=True)
    title = f"{arguments.task.capitalize()} on {Path(arguments.data).stem}"
    plot_lines(
        arguments.output / f"{arguments.task}.png", lines, xscale="log", xlabel="parameters", ylabel=label, title=title
    )


if __name__ == "__main__":
    main()
