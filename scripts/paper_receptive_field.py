"""Figure 1: the effective receptive field of any checkpoints.

python scripts/paper_receptive_field.py PHOTO_FOLDER denoise path/to/net_g_latest.pth
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from mtsnet_arch.cli.weights import load
from mtsnet_arch.data.crops import random_patch
from mtsnet_arch.data.degradations import Degradation
from mtsnet_arch.data.degradations.steps import BenchmarkNoise
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.experiments.plotting import new_figure, save_figure
from mtsnet_arch.experiments.receptive_field import effective_receptive_field
from mtsnet_arch.inference.pictures import image_channels

SIDE, MOST_PHOTOS, DECADES = 192, 6, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("weights", nargs="+", help="files, names or option files")
    parser.add_argument("--sigma", type=float, default=25, help="noise added to the photos")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="folder for the plot")
    arguments = parser.parse_args()

    photos, rng = ImageSet(arguments.photos), np.random.default_rng(0)
    patches = [random_patch([photos.read(pair)[0]], SIDE, False, False, rng)[0] for pair in photos.pairs[:MOST_PHOTOS]]
    figure = new_figure(2.6 * len(arguments.weights) + 1, 2.9)
    panels = figure.subplots(1, len(arguments.weights), squeeze=False)[0]
    for axes, weights in zip(panels, arguments.weights, strict=True):
        network = load(weights)[0]
        noise = Degradation([BenchmarkNoise.at(arguments.sigma)], channels=image_channels(network))
        images = [torch.from_numpy(noise.whole(patch)[1]) for patch in patches]
        field = effective_receptive_field(network, torch.stack(images))
        field = (field / field.max()).clamp(min=10**-DECADES).log10()
        print(f"{weights}: {int((field > -3).sum())} pixels have over a thousandth of the largest influence")
        shown = axes.imshow(field.numpy(), vmin=-DECADES, vmax=0, cmap="magma")
        axes.set_title(Path(weights).stem, fontsize=9, parse_math=False)
    figure.colorbar(shown, ax=panels, label="log10 of relative influence")
    save_figure(figure, arguments.output / "receptive_fields.png")


if __name__ == "__main__":
    main()
