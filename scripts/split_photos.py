"""Prepare BSDS500's training photos and T91 for the recipes of the shipped weights.

    python scripts/split_photos.py BSDS_FOLDER T91_FOLDER

Every 20th photo of each is held out for choosing settings. It writes, under datasets/photos:
    full/{train,val}/gt.lmdb      BSDS as it is, with T91: for denoising
    halved/{train,val}/gt.lmdb    BSDS at half size, where its halved chroma is whole again, with T91: for sensing
"""

import sys
import tempfile
from pathlib import Path

from mtsnet_arch.data.bicubic import downscale
from mtsnet_arch.data.images import Picture
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.data.writing import write_picture

HELD_OUT_EVERY = 20


def main(bsds: str, t91: str) -> None:
    for variant, bsds_shrink in (("full", 1), ("halved", 2)):
        with tempfile.TemporaryDirectory() as temporary:
            for source, folder, shrink in (("bsds", bsds, bsds_shrink), ("t91", t91, 1)):
                images = ImageSet(folder)
                for index, pair in enumerate(images.pairs):
                    pixels, _ = images.read(pair, shrink)
                    split = "train" if index % HELD_OUT_EVERY else "val"
                    picture = Picture(downscale(pixels, shrink) if shrink > 1 else pixels)
                    write_picture(Path(temporary, split, source, f"{pair.name}.png"), picture)
            for split in ("train", "val"):
                output = Path("datasets/photos", variant, split)
                _, count = prepare([Path(temporary, split)], [], output, Recipe(compress=False))
                print(f"{output}: {count} photos")


if __name__ == "__main__":
    main(*sys.argv[1:])
