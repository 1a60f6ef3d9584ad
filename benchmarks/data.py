"""Preparing and reading GoPro crops, beside the stock way: crop to files, make_lmdb_from_imgs, PairedImageDataset.

MTSNET_TEST_DATA=FOLDER python benchmarks/data.py
"""

import io
import os
import shutil
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import batched
from multiprocessing import Pool
from pathlib import Path

import cv2
import torch
from basicsr.data.paired_image_dataset import PairedImageDataset
from basicsr.utils.lmdb_util import make_lmdb_from_imgs
from measuring import alternate, describe_machine, judged, print_heading, print_row, shared_folder
from torch.utils.data import default_collate

from mtsnet_arch.data.crops import grid_crops
from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.plugin.options.files import read_option_file
from mtsnet_arch.plugin.registered.datasets import MTSDegradedDataset, MTSPairedDataset

COPIES, CROP, STEP, ROUNDS = 4, 512, 256, 3
SIDES = {"gt": "target", "lq": "input"}
PATCH, BATCH, MEGAPIXELS_A_SECOND = 128, 32, 3  # a dozen workers at this rate feed a large card


def crop_to_files(path: Path, folder: Path) -> None:
    for number, (crop,) in enumerate(grid_crops([cv2.imread(path, cv2.IMREAD_UNCHANGED)], CROP, STEP), 1):
        cv2.imwrite(folder / f"{path.stem}_s{number:03}.png", crop, [cv2.IMWRITE_PNG_COMPRESSION, 3])


def prepare_stock(frames: Path, output: Path) -> None:
    """With BasicSR's compression levels, and a process per core in both steps."""
    shutil.rmtree(output, ignore_errors=True)
    for side in SIDES:
        crops = output / side
        crops.mkdir(parents=True)
        with Pool() as pool:
            pool.map(partial(crop_to_files, folder=crops), sorted((frames / side).iterdir()), 1)
        names = sorted(path.name for path in crops.iterdir())
        keys = [name.removesuffix(".png") for name in names]
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            make_lmdb_from_imgs(
                str(crops), f"{crops}.lmdb", names, keys, multiprocessing_read=True, n_thread=os.cpu_count()
            )


def prepare_ours(frames: Path, output: Path, compress: bool) -> None:
    shutil.rmtree(output, ignore_errors=True)
    prepare([frames / "gt"], [frames / "lq"], output, Recipe(CROP, STEP, compress=compress))


def reader(dataset_class: type, folder: Path) -> object:
    settings = {"name": "crops", "type": dataset_class.__name__, "phase": "train", "scale": 1, "gt_size": 256}
    settings |= {"use_hflip": True, "use_rot": True, "io_backend": {"type": "lmdb"}}
    dataset = dataset_class(settings | {f"dataroot_{side}": str(folder / f"{side}.lmdb") for side in SIDES})
    return lambda: [dataset[index]["gt"].shape for index in range(len(dataset))]


def print_degrading_rate(root: Path) -> None:
    """One worker on the shipped denoiser's list, from the stored crop to the collated batch."""
    (gt,), count = prepare([shared_folder() / "data/CLIC_half"], [], root / "photos", Recipe(352, compress=False))
    recipe = read_option_file(Path(__file__).parents[1] / "options/shipped_denoise.yml")["datasets"]["train"]
    settings = {key: recipe[key] for key in ("name", "type", "degradations", "grey_probability")}
    dataset = MTSDegradedDataset(settings | {"phase": "train", "dataroot_gt": str(gt), "gt_size": PATCH})

    def epoch() -> None:
        for batch in batched(range(count), BATCH):
            default_collate([dataset[index] for index in batch])

    torch.set_num_threads(1)
    rate = count * PATCH**2 / 1e6 / alternate({"epoch": epoch}, ROUNDS)["epoch"]
    print("\nDegrading, on one core:", judged(f"{rate:.1f} megapixels a second", rate >= MEGAPIXELS_A_SECOND))


def main() -> None:
    print(describe_machine())
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for side, name in SIDES.items():
            (root / side).mkdir()
            for path in (shared_folder() / "data/GoPro_sample" / name).iterdir():
                for number in range(COPIES):
                    shutil.copy(path, root / side / f"{path.stem}{number}.png")
        ways = {
            "stock": partial(prepare_stock, root, root / "stock"),
            "ours": partial(prepare_ours, root, root / "ours", True),
            "ours, uncompressed": partial(prepare_ours, root, root / "ours, uncompressed", False),
        }
        preparing = alternate(ways, ROUNDS, clock=time.perf_counter)  # the stock way's workers are not our children
        cv2.setNumThreads(1)  # as in a data worker
        classes = {name: PairedImageDataset if name == "stock" else MTSPairedDataset for name in ways}
        reading = alternate({name: reader(classes[name], root / name) for name in ways}, ROUNDS)
        frames = len(list((root / "gt").iterdir()))
        print_heading(
            "way", f"prepare {frames} pairs of frames", "ratio", "read a pair of 256-pixel crops", "ratio", "size"
        )
        for name, targets in zip(ways, ((1, 1), (2, 1.3), (2, 5)), strict=True):
            ratios = [times["stock"] / times[name] for times in (preparing, reading)]
            texts = [judged(f"{ratio:.1f}x", ratio >= target) for ratio, target in zip(ratios, targets, strict=True)]
            size = sum(path.stat().st_size for path in (root / name).glob("*.lmdb/data.mdb")) / 2**20
            print_row(
                name,
                f"{preparing[name]:.2f} s",
                texts[0],
                f"{reading[name] / frames / 8 * 1e3:.2f} ms",
                texts[1],
                f"{size:.0f} MiB",
            )
        print_degrading_rate(root)


if __name__ == "__main__":
    main()
