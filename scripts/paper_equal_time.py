"""Sections IV-B and IV-C: denoisers trained for the same wall-clock time, from the same seed and data.

python scripts/paper_equal_time.py TRAIN_FOLDER TEST_FOLDER --seconds 120
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch
from basicsr.archs.swinir_arch import SwinIR

from mtsnet_arch import MTSNet, VanillaCNN, VanillaMTSNet
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.experiments.equal_time import PATCH, train_denoiser
from mtsnet_arch.experiments.plotting import new_figure, save_figure
from mtsnet_arch.inference.devices import choose_device
from mtsnet_arch.inference.evaluation import Evaluation
from mtsnet_arch.inference.summary import count_parameters


def paper_swinir() -> torch.nn.Module:
    return SwinIR(PATCH, embed_dim=90, depths=[4], num_heads=[6], window_size=8, mlp_ratio=2, upscale=1)


# All have the global residual.
CONTENDERS = {
    "vanilla MTS, 1 layer": partial(VanillaMTSNet, num_layers=1),
    "vanilla CNN, 1 layer": partial(VanillaCNN, num_layers=1),
    "vanilla MTS, 4 layers": VanillaMTSNet,
    "vanilla CNN, 4 layers": VanillaCNN,
    "MTSNet": MTSNet,
    "SwinIR": paper_swinir,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", help="folder or LMDB of clean photos")
    parser.add_argument("test")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--sigma", type=float, default=25)
    parser.add_argument("--lr", type=float, default=1e-3, help="for all of them")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="folder for the plot")
    arguments = parser.parse_args()

    train, test, scores = ImageSet(arguments.train), ImageSet(arguments.test), {}
    for name, build in CONTENDERS.items():
        torch.manual_seed(0)
        network = build().to(choose_device())
        steps = train_denoiser(network, train, arguments.sigma, arguments.seconds, arguments.lr)
        evaluation = Evaluation(network, test, arguments.sigma)
        scores[name] = statistics.fmean(evaluation.score(pair).psnr for pair in test.pairs)
        print(f"{name:22}{count_parameters(network):>9,} parameters {steps:6} steps  {scores[name]:.2f} dB", flush=True)

    figure = new_figure(6, 3)
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(scores), list(scores.values())), fmt="%.2f", padding=2)
    axes.set(
        xlabel="PSNR (dB)", title=f"Denoising at sigma {arguments.sigma:g} after {arguments.seconds:g} s of training"
    )
    axes.invert_yaxis()
    axes.margins(x=0.1)
    save_figure(figure, arguments.output / "equal_time.png")


if __name__ == "__main__":
    main()
