"""Whole commands, as users run them.

MTSNET_TEST_DATA=FOLDER python benchmarks/commands.py start large many onnx train sensing
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cpu import inference, plain_form, training_step
from measuring import (
    alternate,
    describe_machine,
    judged,
    print_heading,
    print_row,
    restart_with_quiet_malloc,
    shared_folder,
)

from mtsnet_arch import MTSNet, load_network
from mtsnet_arch.data.images import Picture, read_picture
from mtsnet_arch.data.writing import write_picture
from mtsnet_arch.inference.export import export_onnx

REPOSITORY = Path(__file__).resolve().parents[1]
WEIGHTS = shared_folder().resolve() / "weights/mts_denoising_sigma25_nb1.pth"
PHOTOS = shared_folder().resolve() / "data/Kodak24"


def mtsnet(*arguments: object, **environment: str) -> tuple[float, float, str]:
    """Seconds, peak GB and output of one command, with malloc as users have it."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    command, start = [Path(sys.executable).with_name("mtsnet"), *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        command, env=inherited | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


def photo_file(path: str, height: int, width: int) -> str:
    pixels = read_picture(min(PHOTOS.iterdir())).pixels
    write_picture(Path(path), Picture(np.pad(pixels, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]))
    return path


def network_seconds(side: int) -> float:
    return alternate({"": inference(load_network(WEIGHTS), torch.rand(1, 3, side, side))}, 5)[""]


def start() -> None:
    seconds = alternate({"": partial(mtsnet, "--help")}, 5)[""]
    print_row("`mtsnet --help`", judged(f"{seconds:.2f} s", seconds < 0.5), "under 0.5 s")
    command = "restore", photo_file("small.png", 64, 64), "-o", "out", "-w", WEIGHTS, "--overwrite"
    for name in ("first run ever", "later runs"):
        seconds, _, output = mtsnet(*command, NUMBA_CACHE_DIR="numba", NUMBA_DEBUG_CACHE="1")
        print_row(
            f"`restore`, one 64x64 file, {name}", f"{seconds:.1f} s, {output.count('data saved')} kernels compiled", ""
        )


def large() -> None:
    seconds, memory, _ = mtsnet("restore", photo_file("large.png", 4000, 6000), "-o", "out", "-w", WEIGHTS)
    ratio = seconds / 24e6 / (network_seconds(512) / 512**2)
    print_row(
        "`restore`, 24 megapixels", f"{seconds:.0f} s, " + judged(f"{memory:.2f} GB", memory < 2.5), "under 2.5 GB"
    )
    print_row(
        "its time per pixel, against the bare network at 512x512", judged(f"{ratio:.2f}x", ratio < 1.5), "under 1.5x"
    )


def many() -> None:
    for index in range(200):
        photo_file(f"many/{index}.png", 256, 256)
    seconds = mtsnet("restore", "many", "-o", "out", "-w", WEIGHTS)[0]
    share = 200 * network_seconds(256) / seconds
    print_row(
        "`restore`, 200 files of 256x256",
        f"{seconds:.0f} s, " + judged(f"{share:.0%} in the network", share >= 0.85),
        "85%",
    )


def onnx() -> None:
    import onnxruntime

    network, image, settings = load_network(WEIGHTS), torch.rand(1, 3, 256, 256), onnxruntime.SessionOptions()
    export_onnx(network, "network.onnx")
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads would slow the baseline
    session = onnxruntime.InferenceSession("network.onnx", settings)
    runs = {
        "onnx": partial(session.run, None, {"image": image.numpy()}),
        "plain": inference(plain_form(network)[0], image),
    }
    times = alternate(runs, 5)
    ratio = times["plain"] / times["onnx"]
    print_row(
        "ONNX Runtime at 256x256, against the reference",
        f"{times['onnx']:.2f} s, " + judged(f"{ratio:.2f}x", ratio >= 1.3),
        "1.3x",
    )


def train() -> None:
    mtsnet("prepare", "--gt", PHOTOS, "-o", "photos", "--uncompressed")
    overrides = [f"datasets:{phase}:dataroot_gt=photos/gt.lmdb" for phase in ("train", "val")]
    overrides += ["val=~", "train:total_iter=100"]
    output = mtsnet("train", "-opt", REPOSITORY / "options/quickstart.yml", "--force_yml", *overrides)[2]
    network = MTSNet()
    bare = 2 / alternate({"": training_step(network, list(network.parameters()), torch.rand(2, 3, 64, 64))}, 30)[""]
    share = float(re.findall(r"images_per_second: (\S+)", output)[-1]) / bare
    print_row("`train`, two 64x64 patches, against the bare step's rate", judged(f"{share:.0%}", share >= 0.9), "90%")


def sensing() -> None:
    photo = photo_file("frame.png", 720, 1280)
    for command in (("sense", photo, "-o", "frame.cs"), ("reconstruct", "frame.cs", "-o", "back.png")):
        print_row(f"`{command[0]}`, 1280x720, cs-10", f"{mtsnet(*command, '-w', 'cs-10')[0]:.1f} s", "")
    print_row("`evaluate`, Kodak24, cs-10", f"{mtsnet('evaluate', '--gt', PHOTOS, '-w', 'cs-10')[0]:.1f} s", "")


def main() -> None:
    sections = {section.__name__: section for section in (start, large, many, onnx, train, sensing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    arguments = parser.parse_args()
    restart_with_quiet_malloc()
    print(describe_machine())
    print_heading("command", "measured", "target")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in arguments.sections:
            sections[name]()


if __name__ == "__main__":
    main()
