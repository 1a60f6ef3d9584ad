"""Prepare the training photos for the recipes of the shipped weights.

    python scripts/split_photos.py BSDS_FOLDER T91_FOLDER CLIC_FOLDER GB82_FOLDER [VARIANT ...]

Every 20th photo of each is held out for choosing settings. It writes {train,val}/gt.lmdb under datasets/photos:
    full      BSDS as it is, with T91: for scripts/paper_equal_time.py
    denoise   all four as they are, in overlapping crops, so that a large photo counts for more: for the denoiser
    halved    BSDS at half size, where its halved chroma is whole again, with T91: for sensing
    mixed     those and the other two, in crops, so that a large photo counts for more: for sensing's later rounds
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
# variant: (how much to shrink each source, the side of the crops, and the distance between them)
VARIANTS = {
    "full": ({"bsds": 1, "t91": 1}, None, None),
    "denoise": ({"bsds": 1, "t91": 1, "clic": 1, "gb82": 1}, 352, 176),
    "halved": ({"bsds": 2, "t91": 1}, None, None),
    "mixed": ({"bsds": 2, "t91": 1, "clic": 1, "gb82": 1}, 384, 384),
}


def main(bsds: str, t91: str, clic: str, gb82: str, *variants: str) -> None:
    folders = {"bsds": bsds, "t91": t91, "clic": clic, "gb82": gb82}
    for variant in variants or VARIANTS:
        sources, crop, step = VARIANTS[variant]
        with tempfile.TemporaryDirectory() as temporary:
            for source, shrink in sources.items():
                images = ImageSet(folders[source])
                for index, pair in enumerate(images.pairs):
                    pixels, _ = images.read(pair, shrink)
                    split = "train" if index % HELD_OUT_EVERY else "val"
                    picture = Picture(downscale(pixels, shrink) if shrink > 1 else pixels)
                    write_picture(Path(temporary, split, source, f"{pair.name}.png"), picture)
            for split in ("train", "val"):
                output = Path("datasets/photos", variant, split)
                _, count = prepare([Path(temporary, split)], [], output, Recipe(crop, step, compress=False))
                print(f"{output}: {count} photos")


if __name__ == "__main__":
    main(*sys.argv[1:])
