"""Copy the colour photos that come with scikit-image to FOLDER/train and FOLDER/val."""

import sys
from importlib.metadata import files
from pathlib import Path

PHOTOS = {
    "train": ["chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "motorcycle_right.png", "rocket.jpg"],
    "val": ["astronaut.png"],
}

if __name__ == "__main__":
    # By the list of installed files, since 0.27 has moved them to another package.
    shipped = {path.name: path for path in files("scikit-image") if path.parent.name == "data"}
    for split, names in PHOTOS.items():
        folder = Path(sys.argv[1], split)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes(shipped[name].read_binary())
