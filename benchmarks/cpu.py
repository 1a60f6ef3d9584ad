"""Networks and layers on the CPU, in float32, beside their plain form.

MTSNET_TEST_DATA=FOLDER python benchmarks/cpu.py headline limits margins peers denoising sensing matrix
NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 python ...    # AVX2
"""

import argparse
import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from measuring import (
    alternate,
    describe_machine,
    judged,
    load_reference,
    print_heading,
    print_row,
    restart_with_quiet_malloc,
    saved_bytes,
    shared_folder,
)
from torch import Tensor, nn

from mtsnet_arch import (
    MHG,
    MTS,
    GatedFeedForward,
    MTSCSNet,
    MTSNet,
    MTSUNet,
    VanillaCNN,
    VanillaMTSNet,
    load_network,
    set_backend,
)
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.data.images import Picture, read_picture
from mtsnet_arch.experiments.plotting import plot_lines
from mtsnet_arch.experiments.small_networks import tensor_sum_classifier
from mtsnet_arch.inference.pictures import restore_picture
from mtsnet_arch.inference.sensing import reconstruct_picture, require_sensing, sense_picture
from mtsnet_arch.inference.tiling import MOST_MARGIN, pixels_read, plan_tiles
from mtsnet_arch.kernels.cpu.bfloat16 import PACKING_IS_FASTER

Forward = Callable[[Tensor], Tensor]
Shape = tuple[int, int, int]  # batch, height, width
SIZES = {"4x64x64": (4, 64, 64), "481x321": (1, 321, 481), "1280x720": (1, 720, 1280)}
PLAIN_INFERENCE_BYTES = 7300  # for each pixel, at the paper's width
SWINIR_SIZED = {"num_heads": 6, "mlp_ratio": 2, "upscale": 2}


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    channels: int = 3
    shape: Shape | None = None  # where only one size makes sense


CASES = {
    "MTS": Case(partial(MTS, 56, 56), 56),
    "MHG": Case(partial(MHG, 56), 56),
    "feed-forward": Case(partial(GatedFeedForward, 56), 56),
    "MTSNet-1": Case(MTSNet),
    "MTSNet-6": Case(partial(MTSNet, depths=[4] * 6)),
    "SR-60": Case(partial(MTSNet, 60, [6] * 4, upsampler="pixelshuffledirect", **SWINIR_SIZED), shape=(2, 48, 48)),
    "SR-180": Case(partial(MTSNet, 180, [6] * 6, upsampler="pixelshuffle", **SWINIR_SIZED), shape=(1, 48, 48)),
    "U-Net": Case(MTSUNet),
    "vanilla-MTS": Case(VanillaMTSNet),
    "vanilla-CNN": Case(VanillaCNN),
    "TensorSum": Case(partial(tensor_sum_classifier, (1, 32, 32)), 1, shape=(128, 32, 32)),
    "TensorSum+": Case(partial(tensor_sum_classifier, (1, 32, 32), plus=True), 1, shape=(128, 32, 32)),
    "CS-12": Case(partial(MTSCSNet, 0.1, 12)),
    "CS-48": Case(partial(MTSCSNet, 0.1, 48)),
}
LIMIT_TARGETS = [
    ("MTSNet-1", (64, 64), 0.55),
    ("MTSNet-1", (256, 256), 0.8),
    ("MTSNet-1", (512, 512), 0.8),
    ("MHG", (256, 256), 0.7),
    ("MTS", (3000, 4000), 0.75),
]


def plain_form(module: nn.Module) -> tuple[Forward, list[Tensor]]:
    """The reference where it has this network, and otherwise the PyTorch definition; and its parameters."""
    reference = load_reference()
    if isinstance(module, MTSNet) and module.after_blocks is None:
        weights, forward = to_released_keys(module.state_dict()), reference.mtsnet
    elif isinstance(module, VanillaMTSNet):
        weights, forward = _vanilla_keys(module), reference.vanilla_mts
    else:
        twin = set_backend(copy.deepcopy(module), "torch")
        return twin, list(twin.parameters())
    weights = {key: value.detach().clone().requires_grad_(key != "mean") for key, value in weights.items()}
    return partial(forward, weights=weights), [value for value in weights.values() if value.requires_grad]


def _vanilla_keys(network: Any) -> dict[str, Tensor]:
    *hidden, last = network.layers
    weights = {f"ten_last.{name}": value for name, value in last.named_parameters()}
    for index, layer in enumerate(hidden):
        for scale, (height, width, channels) in enumerate(layer.scales()):
            prefix = f"{f'layers.{index}' if index else 'ten1'}.MOs.{scale}.multilinear_operation.matrices"
            weights |= {f"{prefix}.{mode}": factor for mode, factor in enumerate((width, height, channels))}
    return weights


def inference(forward: Forward, image: Tensor) -> Callable[[], object]:
    return torch.no_grad()(partial(forward, image))


def training_step(forward: Forward, parameters: list[Tensor], image: Tensor) -> Callable[[], object]:
    optimiser = torch.optim.AdamW(parameters, 1e-6, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        forward(image).abs().mean().backward()
        optimiser.step()

    return step


def share_of_limit(module: Any, image: Tensor, rounds: int, untimed: int = 1) -> tuple[float, float]:
    """Seconds of inference, and how its rate compares with oneDNN's convolution, in its own layout and in cache."""
    x = torch.rand(2, 256, 32, 32).contiguous(memory_format=torch.channels_last)
    weight = torch.rand(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    best = partial(torch.nn.functional.conv2d, x, weight, padding=1)
    # The machine's speed drifts, so the limit is measured on both sides.
    before = alternate({"": best}, 15)[""]
    seconds = alternate({"": inference(module, image)}, rounds, untimed)[""]
    limit = weight.numel() * x[:, 0].numel() / min(before, alternate({"": best}, 15)[""])
    return seconds, len(image) * module.count_macs(*image.shape[2:]) / seconds / limit


def limits(arguments: argparse.Namespace) -> None:
    print_heading("module", "input", "inference", "of the limit", "target")
    for name, side, target in LIMIT_TARGETS:
        case, is_huge = CASES[name], math.prod(side) > 2**22
        module = case.build()
        inference(module, torch.rand(1, case.channels, 64, 64))()
        rounds = (1, 0) if is_huge else (2 * arguments.rounds, 1)
        seconds, share = share_of_limit(module, torch.rand(1, case.channels, *side), *rounds)
        cells = f"{side[1]}x{side[0]}", f"{seconds:.3f} s", judged(f"{share:.0%}", share >= target), f"{target:.0%}"
        print_row(name, *cells)


def margins(arguments: argparse.Namespace) -> None:
    """Counted, not timed."""
    sizes = (1080, 1920), (3000, 4000), (4000, 6000), (6000, 8000)
    networks = {name: CASES[name].build() for name in ("MTSNet-1", "MTSNet-6", "SR-60", "SR-180")}
    print_heading("margins add", *(f"{width}x{height}" for height, width in sizes))
    for name, network in (networks | {name: load_network(name) for name in ("denoise", "cs-10")}).items():
        shares = (pixels_read(plan_tiles(network, *size)) / math.prod(size) - 1 for size in sizes)
        print_row(name, *(judged(f"{share:.0%}", share < MOST_MARGIN) for share in shares))


def headline(arguments: argparse.Namespace) -> None:
    network, image = MTSNet(), torch.rand(1, 3, 256, 256)
    plain, plain_parameters = plain_form(network)
    torch.testing.assert_close(inference(network, image)(), inference(plain, image)(), atol=1e-4, rtol=1e-4)
    runs = {
        "inference": {"ours": inference(network, image), "plain": inference(plain, image)},
        "training step": {
            "ours": training_step(network, list(network.parameters()), image),
            "plain": training_step(plain, plain_parameters, image),
        },
    }
    if PACKING_IS_FASTER:
        exact = inference(network, image)
        runs["bfloat16, against our float32"] = {"ours": torch.autocast("cpu", torch.bfloat16)(exact), "plain": exact}
    print_heading("one block, 256x256", "ours", "reference", "ratio")
    for name, contenders in runs.items():
        ours, theirs = alternate(contenders, arguments.rounds).values()
        print_row(name, f"{ours:.3f} s", f"{theirs:.3f} s", f"{theirs / ours:.1f}x")
    ours, theirs = (saved_bytes(partial(forward, image)) / 2**20 for forward in (network, plain))
    ratio = judged(f"{theirs / ours:.1f}x", theirs >= 12 * ours)
    print_row("kept for backward", f"{ours:.0f} MiB", f"{theirs:.0f} MiB", ratio)


def photo() -> Picture:
    """Real camera noise."""
    return read_picture(min((shared_folder() / "data/PolyU/lq").iterdir()))


def denoising(arguments: argparse.Namespace) -> None:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    network, picture = load_network(arguments.denoiser), photo()
    runs = {
        "ours": partial(restore_picture, network, picture),
        "theirs": partial(cv2.fastNlMeansDenoisingColored, picture.pixels, None, 4, 4),
    }
    ours, theirs = alternate(runs, arguments.rounds).values()
    speed = judged(f"{theirs / ours:.2f}x", theirs >= 0.5 * ours)
    print_heading("photo", "denoiser", "OpenCV's non-local means", "our speed", "target")
    print_row("{1}x{0}".format(*picture.pixels.shape), f"{ours:.2f} s", f"{theirs:.2f} s", speed, "0.5x")


def sensing(arguments: argparse.Namespace) -> None:
    network, picture = require_sensing(load_network(arguments.sensor)), photo()
    one_round, measurements = copy.deepcopy(network), sense_picture(network, picture)
    del one_round.later_refiners[:]
    runs = {
        "sense": partial(sense_picture, network, picture),
        "all": partial(reconstruct_picture, network, measurements),
        "first": partial(reconstruct_picture, one_round, measurements),
    }
    times = alternate(runs, arguments.rounds)
    ratio = judged(f"{times['all'] / times['first']:.2f}x", times["all"] <= 3 * times["first"])
    print_heading("photo", "sense", "reconstruct", "its first round alone", "ratio", "target")
    print_row("{1}x{0}".format(*picture.pixels.shape), *(f"{one:.2f} s" for one in times.values()), ratio, "at most 3x")


def peers(arguments: argparse.Namespace) -> None:
    from spandrel.architectures.DnCNN import DnCNN
    from spandrel.architectures.NAFNet import NAFNet

    network = MTSNet()
    contenders = {
        "MTSNet, fused": network,
        "MTSNet, plain": plain_form(network)[0],
        "NAFNet-32": NAFNet(
            img_channel=3, width=32, middle_blk_num=12, enc_blk_nums=[2, 2, 4, 8], dec_blk_nums=[2] * 4
        ).eval(),
        "DnCNN": DnCNN(in_nc=3, out_nc=3, nc=64, nb=20, act_mode="R").eval(),
    }
    lines: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    print_heading("side", *contenders)
    for side in (64, 128, 256, 512):
        image = torch.rand(1, 3, side, side)
        times = alternate({name: inference(forward, image) for name, forward in contenders.items()}, arguments.rounds)
        print_row(side, *(f"{seconds:.3f} s" for seconds in times.values()))
        for name, seconds in times.items():
            lines[name].append((side**2 / 1e6, seconds))
    plot_lines(arguments.output / "speed.png", lines, xscale="log", yscale="log", xlabel="megapixels", ylabel="seconds")


def matrix(arguments: argparse.Namespace) -> None:
    """A cell is empty where the plain form would not fit the memory."""
    print_heading("module", "input", "inference", "against plain", "training step", "against plain")
    for name in arguments.cases:
        case = CASES[name]
        module = case.build()
        plain, plain_parameters = plain_form(module)
        probe = torch.rand(1, case.channels, *(case.shape or (1, 64, 64))[1:])
        step_bytes = 1.3 * saved_bytes(partial(plain, probe)) / probe[0, 0].numel()
        for batch, height, width in [case.shape] if case.shape else [SIZES[size] for size in arguments.sizes]:
            image, cells = torch.rand(batch, case.channels, height, width), [name, f"{batch} of {width}x{height}"]
            steps = training_step(module, [*module.parameters()], image), training_step(plain, plain_parameters, image)
            inferences = inference(module, image), inference(plain, image)
            for (ours, theirs), pixel_bytes in (inferences, PLAIN_INFERENCE_BYTES), (steps, step_bytes):
                if pixel_bytes * image[:, 0].numel() > arguments.memory * 2**30:
                    cells += ["", ""]
                    continue
                times = alternate({"ours": ours, "plain": theirs}, arguments.rounds)
                ratio = times["plain"] / times["ours"]
                cells += [f"{times['ours']:.3f} s", judged(f"{ratio:.1f}x", ratio >= 1)]
            print_row(*cells)


def main() -> None:
    sections = {section.__name__: section for section in (headline, limits, margins, peers, denoising, sensing, matrix)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--denoiser", default="denoise", help="weights")
    parser.add_argument("--sensor", default="cs-10", help="weights")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--memory", type=float, default=4, help="GiB that one contender may use")
    parser.add_argument("--default-malloc", action="store_true", help="leave page faults in, as users have them")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="folder for the plot")
    arguments = parser.parse_args()
    if not arguments.default_malloc:
        restart_with_quiet_malloc()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    print(describe_machine())
    for name in arguments.sections:
        sections[name](arguments)


if __name__ == "__main__":
    main()
