"""Whole commands, as users run them.

MTSNET_TEST_DATA=FOLDER python benchmarks/commands.py start exporting large many onnx train larger_photos more_files
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cpu import inference, plain_form, training_step
from measuring import (
    QUIET_MALLOC,
    alternate,
    clock,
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
# A process starts with its parent's peak, so commands get a small parent.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MTSNET = (sys.executable, "-m", "mtsnet_arch")
TIMING_THE_NETWORK = (sys.executable, Path(__file__).with_name("time_in_network.py").resolve())


def mtsnet(*arguments: object, program: tuple[object, ...] = MTSNET, **environment: str) -> tuple[float, float, str]:
    """Seconds, peak GB and output of one command, with malloc as users have it."""
    inherited = {name: value for name, value in os.environ.items() if name not in QUIET_MALLOC}
    command, start = [sys.executable, "-S", "-c", PEAK_MEMORY, *map(str, program + arguments)], clock()
    run = subprocess.run(
        command, env=inherited | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if run.returncode:
        raise SystemExit(run.stdout)
    output, kibibytes = run.stdout.rsplit("peak ", 1)
    return clock() - start, int(kibibytes) * 1024 / 1e9, output


def photo_file(path: str, height: int, width: int) -> str:
    pixels = read_picture(min(PHOTOS.iterdir())).pixels
    write_picture(Path(path), Picture(np.pad(pixels, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]))
    return path


def network_seconds(side: int) -> float:
    return alternate({"": inference(load_network(WEIGHTS), torch.rand(1, 3, side, side))}, 5)[""]


def start() -> None:
    seconds = alternate({"": partial(mtsnet, "--help")}, 5)[""]
    print_row("`mtsnet --help`", judged(f"{seconds:.2f} s", seconds < 0.5), "under 0.5 s")
    command = "restore", photo_file("small.png", 64, 64), "-o", "out", "--overwrite"
    for name in ("first run ever", "later runs"):
        print_row(f"`restore`, one 64x64 file, {name}", f"{mtsnet(*command, NUMBA_CACHE_DIR='numba')[0]:.1f} s", "")


def large() -> None:
    before = network_seconds(512)
    seconds, memory, _ = mtsnet("restore", photo_file("large.png", 4000, 6000), "-o", "out", "-w", WEIGHTS)
    ratio = seconds / 24e6 / (statistics.fmean([before, network_seconds(512)]) / 512**2)
    print_row(
        "`restore`, 24 megapixels", f"{seconds:.0f} s, " + judged(f"{memory:.2f} GB", memory < 2.5), "under 2.5 GB"
    )
    print_row(
        "its time per pixel, against the bare network at 512x512", judged(f"{ratio:.2f}x", ratio < 1.5), "under 1.5x"
    )


def photo_folder(count: int) -> str:
    for index in range(count):
        photo_file(f"photos{count}/{index}.png", 256, 256)
    return f"photos{count}"


def many() -> None:
    seconds, _, output = mtsnet("restore", photo_folder(200), "-o", "out", "-w", WEIGHTS, program=TIMING_THE_NETWORK)
    share = float(output.split()[-1]) / seconds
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


def training(photos: object) -> tuple[object, ...]:
    overrides = [f"datasets:{phase}:dataroot_gt={photos}" for phase in ("train", "val")]
    overrides += ["val=none", "train:total_iter=100"]
    return "train", "-opt", REPOSITORY / "options/quickstart.yml", "--force_yml", *overrides


def train() -> None:
    mtsnet("prepare", "--gt", PHOTOS, "-o", "photos", "--uncompressed")
    network, shares = MTSNet(), []
    step = training_step(network, list(network.parameters()), torch.rand(2, 3, 64, 64))
    for _ in range(5):
        # With the bare step's malloc settings, so that only the loop around the step differs.
        output = mtsnet(*training("photos/gt.lmdb"), **QUIET_MALLOC)[2]
        bare = 2 * 25 / alternate({"": lambda: [step() for _ in range(25)]}, 1)[""]
        shares.append(float(re.findall(r"images_per_second: (\S+)", output)[-1]) / bare)
    share = statistics.median(shares)
    print_row("`train`, two 64x64 patches, against the bare step's rate", judged(f"{share:.0%}", share >= 0.9), "90%")


def compare_sizes(heading: str, inputs: list[str], commands: dict[str, Callable[[str], tuple[object, ...]]]) -> None:
    """Neither time nor memory may grow faster than the input, of which the second is ten times the first."""
    print_heading(heading, "time", "memory", "time, tenfold", "memory, tenfold")
    for name, command in commands.items():
        (seconds, memory), (long, large) = (mtsnet(*command(one))[:2] for one in inputs)
        tenfold = judged(f"{long:.1f} s", long <= 10 * seconds), judged(f"{large:.2f} GB", large <= 10 * memory)
        print_row(name, f"{seconds:.1f} s", f"{memory:.2f} GB", *tenfold)


def larger_photos() -> None:
    from spandrel.architectures.NAFNet import NAFNet

    foreign = NAFNet(img_channel=3, width=16, middle_blk_num=1, enc_blk_nums=[1, 1, 1], dec_blk_nums=[1, 1, 1])
    torch.save({"params": foreign.state_dict()}, "nafnet.pth")
    commands = {
        "`restore`": lambda photo: ("restore", photo, "-o", "out"),
        "`restore` with a small NAFNet": lambda photo: ("restore", photo, "-o", "foreign", "-w", "nafnet.pth"),
        "`sense`": lambda photo: ("sense", photo, "-o", f"{photo}.cs", "-w", "cs-10"),
        "`reconstruct`": lambda photo: ("reconstruct", f"{photo}.cs", "-o", f"out/cs_{photo}", "-w", "cs-10"),
    }
    photos = [photo_file("usual.png", 720, 1280), photo_file("tenfold.png", 2277, 4048)]
    compare_sizes("one photo of 0.9 megapixels", photos, commands)


def more_files() -> None:
    def scoring(folder: str) -> tuple[object, ...]:
        return "evaluate", "--gt", folder, "-w", "denoise", "--sigma", 25

    def preparing(folder: str, output: str) -> tuple[object, ...]:
        return "prepare", "--gt", folder, "-o", f"{output}/{folder}"

    def testing(folder: str) -> tuple[object, ...]:
        overrides = f"datasets:test_1:dataroot_gt={folder}", "network_g=~", "path:pretrain_network_g=denoise"
        return "test", "-opt", REPOSITORY / "options/denoise_mtsnet_test.yml", "--force_yml", *overrides

    mix = "--degradations", REPOSITORY / "options/shipped_denoise.yml"
    commands = {
        "`restore`": lambda folder: ("restore", folder, "-o", f"out/{folder}"),
        "`evaluate`": scoring,
        "`evaluate --report`": lambda folder: (*scoring(folder), "--report", f"report/{folder}"),
        "`test`": testing,
        "`prepare`": lambda folder: preparing(folder, "prepared"),
        "`prepare --degradations`": lambda folder: (*preparing(folder, "degraded"), *mix),
        "`train --dry-run`": lambda folder: (*training(f"prepared/{folder}/gt.lmdb"), "--dry-run"),
        "`train`, 100 steps": lambda folder: training(f"prepared/{folder}/gt.lmdb"),
    }
    compare_sizes("20 files of 256x256", [photo_folder(20), photo_folder(200)], commands)


def exporting() -> None:
    for name in ("denoise.safetensors", "denoise.onnx"):
        seconds = mtsnet("export", "-w", "denoise", "-o", name)[0]
        print_row(f"`export -o {name}`", f"{seconds:.1f} s", "")
    print_row("`info --weights denoise`", f"{mtsnet('info', '-w', 'denoise')[0]:.1f} s", "")


def main() -> None:
    every = start, exporting, large, many, onnx, train, larger_photos, more_files
    sections = {section.__name__: section for section in every}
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
