"""Copy the colour photos that come with scikit-image to FOLDER/train and FOLDER/val."""

import sys
from importlib.resources import files
from pathlib import Path

PHOTOS = {
    "train": ["chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "motorcycle_right.png", "rocket.jpg"],
    "val": ["astronaut.png"],
}

if __name__ == "__main__":
    for split, names in PHOTOS.items():
        folder = Path(sys.argv[1], split)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes((files("skimage") / "data" / name).read_bytes())
