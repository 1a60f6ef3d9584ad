"""Reading and writing pictures, beside Pillow at like settings: a folder of small PNGs, and a 24-megapixel JPEG.

MTSNET_TEST_DATA=FOLDER python benchmarks/pictures.py
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import alternate, describe_machine, judged, print_heading, print_row, shared_folder
from PIL import Image

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.data.images import Picture, read_picture
from mtsnet_arch.data.writing import write_picture

ROUNDS = 5
PILLOW_SETTINGS = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 95, "subsampling": 0}}


def write_with_pillow(path: Path, picture: Picture) -> None:
    file, name = io.BytesIO(), path.suffix[1:].upper()
    Image.fromarray(picture.pixels).save(file, name, **PILLOW_SETTINGS[name])
    write_bytes(path, file.getbuffer())


def compare(job: str, ours: object, pillows: object, items: list) -> None:
    ways = {"ours": ours, "Pillow": pillows}
    times = alternate({name: lambda way=way: [way(item) for item in items] for name, way in ways.items()}, ROUNDS)
    ratio = times["Pillow"] / times["ours"]
    each = (f"{times[name] / len(items) * 1e3:.2f} ms" for name in ways)
    print_row(job, *each, judged(f"{ratio:.2f}x", ratio >= 0.97))


def main() -> None:
    print(describe_machine())
    small = sorted((shared_folder() / "data/DIV2K_256").glob("*.png"))
    photo = read_picture(min((shared_folder() / "data/Kodak24").iterdir())).pixels
    with tempfile.TemporaryDirectory() as temporary:
        large = Path(temporary, "large.jpeg")
        write_picture(large, Picture(np.tile(photo, (8, 12, 1))))
        print_heading("job", "ours", "Pillow", "ratio")
        for name, paths in {"a 256-pixel PNG": small, "a 24-megapixel JPEG": [large]}.items():
            compare(f"read {name}", read_picture, lambda path: np.array(Image.open(path)), paths)
            target, pictures = Path(temporary, "out").with_suffix(paths[0].suffix), list(map(read_picture, paths))
            compare(f"write {name}", partial(write_picture, target), partial(write_with_pillow, target), pictures)


if __name__ == "__main__":
    main()
