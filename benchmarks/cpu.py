"""Networks and layers on the CPU, in float32, beside their plain form.

MTSNET_TEST_DATA=FOLDER python benchmarks/cpu.py headline peers matrix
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
)
from torch import Tensor, nn

from mtsnet_arch import MHG, MTS, GatedFeedForward, MTSCSNet, MTSNet, VanillaCNN, VanillaMTSNet, restore, set_backend
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.experiments.plotting import plot_lines
from mtsnet_arch.experiments.small_networks import tensor_sum_classifier
from mtsnet_arch.kernels.cpu.vectors import HAS_BFLOAT16

Forward = Callable[[Tensor], Tensor]
Shape = tuple[int, int, int]  # batch, height, width
SIZES = {"16x64x64": (16, 64, 64), "481x321": (1, 321, 481), "1280x720": (1, 720, 1280), "12MP": (1, 3000, 4000)}
SWINIR_SIZED = {"num_heads": 6, "mlp_ratio": 2, "upscale": 2}


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    channels: int = 3
    targets: tuple[float, float] = (1, 1)  # inference, training step
    shape: Shape | None = None  # where only one size makes sense


CASES = {
    "MTS": Case(partial(MTS, 56, 56), 56),
    "MHG": Case(partial(MHG, 56), 56),
    "feed-forward": Case(partial(GatedFeedForward, 56), 56),
    "MTSNet-1": Case(MTSNet, targets=(5, 3)),
    "MTSNet-6": Case(partial(MTSNet, depths=[4] * 6), targets=(5, 3)),
    "SR-60": Case(partial(MTSNet, 60, [6] * 4, upsampler="pixelshuffledirect", **SWINIR_SIZED), 3, (5, 3), (2, 48, 48)),
    "SR-180": Case(partial(MTSNet, 180, [6] * 6, upsampler="pixelshuffle", **SWINIR_SIZED), 3, (5, 3), (1, 48, 48)),
    "vanilla-MTS": Case(VanillaMTSNet, targets=(5, 3)),
    "vanilla-CNN": Case(VanillaCNN),
    "TensorSum": Case(partial(tensor_sum_classifier, (1, 32, 32)), 1, shape=(128, 32, 32)),
    "TensorSum+": Case(partial(tensor_sum_classifier, (1, 32, 32), plus=True), 1, shape=(128, 32, 32)),
    "CS-12": Case(partial(MTSCSNet, 0.1, 12)),
    "CS-48": Case(partial(MTSCSNet, 0.1, 48)),
}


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


def machine_limit(rounds: int) -> float:
    """Multiply-accumulates a second of oneDNN's convolution at its best, in its own layout and in cache."""
    x = torch.rand(2, 256, 32, 32).contiguous(memory_format=torch.channels_last)
    weight = torch.rand(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    run = partial(torch.nn.functional.conv2d, x, weight, padding=1)
    return weight.numel() * 2 * 32 * 32 / alternate({"": run}, 10 * rounds)[""]


def headline(arguments: argparse.Namespace) -> None:
    network, image = MTSNet(), torch.rand(1, 3, 256, 256)
    plain, plain_parameters = plain_form(network)
    torch.testing.assert_close(network(image), plain(image), atol=1e-4, rtol=1e-4)
    runs = {
        "inference": (inference(network, image), inference(plain, image), 7.5),
        "training step": (
            training_step(network, list(network.parameters()), image),
            training_step(plain, plain_parameters, image),
            5,
        ),
    }
    print_heading("one block, 256x256", "ours", "reference", "ratio", "target")
    for name, (ours, theirs, target) in runs.items():
        times = alternate({"ours": ours, "plain": theirs}, arguments.rounds)
        ratio = times["plain"] / times["ours"]
        print_row(
            name,
            f"{times['ours']:.3f} s",
            f"{times['plain']:.3f} s",
            judged(f"{ratio:.1f}x", ratio >= target),
            f"{target}x",
        )
    if HAS_BFLOAT16:
        exact = inference(network, image)
        times = alternate({"ours": torch.autocast("cpu", torch.bfloat16)(exact), "exact": exact}, 4 * arguments.rounds)
        ratio = times["exact"] / times["ours"]
        cells = (f"{seconds:.3f} s" for seconds in times.values())
        print_row("bfloat16, against our float32", *cells, judged(f"{ratio:.2f}x", ratio >= 1.4), "1.4x")
    ours_kept, plain_kept = (saved_bytes(partial(forward, image)) / 2**20 for forward in (network, plain))
    share = judged(f"1/{plain_kept / ours_kept:.1f}", plain_kept >= 12 * ours_kept)
    print_row("kept for backward", f"{ours_kept:.0f} MiB", f"{plain_kept:.0f} MiB", share, "1/12")
    limit = network.count_macs(256, 256) / machine_limit(arguments.rounds)
    print(f"\nLimit for inference, at oneDNN's best rate: {limit:.3f} s")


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


def _fitting(shape: Shape, bytes_per_pixel: float, memory: float) -> Shape:
    """The shape, or the largest one of whole windows that fits the memory."""
    pixels = memory / bytes_per_pixel
    if math.prod(shape) <= pixels:
        return shape
    side = max(64, math.isqrt(int(pixels)) // 64 * 64)
    return (max(1, int(pixels) // (shape[1] * shape[2])), *shape[1:]) if shape[0] > 1 else (1, side, side)


def _windows(shape: Shape) -> int:
    return shape[0] * math.prod(-(-side // 64) for side in shape[1:])


def matrix(arguments: argparse.Namespace) -> None:
    memory = arguments.memory * 2**30
    print_heading("module", "input", "inference", "of the limit", "against plain", "training step", "against plain")
    for name in arguments.cases:
        case = CASES[name]
        module = case.build()
        plain, plain_parameters = plain_form(module)
        probe = torch.rand(1, case.channels, *(case.shape or (1, 128, 128))[1:])
        kept = [saved_bytes(partial(forward, probe)) / probe[0, 0].numel() for forward in (module, plain)]
        for shape in [case.shape] if case.shape else [SIZES[size] for size in arguments.sizes]:
            is_huge = math.prod(shape) > 2**20
            cells = [name, f"{shape[0]} x {shape[2]}x{shape[1]}"]
            for is_training, target in zip((False, True), case.targets, strict=True):
                if is_huge and is_training:  # nobody trains on these, and no form of the network would fit
                    cells += ["", ""]
                    continue
                # What does not fit runs at the largest size that does, and is scaled by its pixels.
                costs = [1.3 * one for one in kept] if is_training else [1, 130 * max(56, case.channels)]
                shapes = [_fitting(shape, cost, memory) for cost in costs]
                images = [torch.rand(batch, case.channels, *size) for batch, *size in shapes]
                if is_training:
                    runs = (
                        training_step(module, list(module.parameters()), images[0]),
                        training_step(plain, plain_parameters, images[1]),
                    )
                else:
                    runs = (
                        inference(
                            partial(restore, module) if is_huge and hasattr(module, "in_chans") else module, images[0]
                        ),
                        inference(plain, images[1]),
                    )
                if is_huge:  # minutes each, so once is enough
                    times = [alternate({"": runs[0]}, 1, untimed=0)[""], alternate({"": runs[1]}, arguments.rounds)[""]]
                else:
                    times = list(alternate({"ours": runs[0], "plain": runs[1]}, arguments.rounds).values())
                ours, theirs = (t * _windows(shape) / _windows(s) for t, s in zip(times, shapes, strict=True))
                cells.append(f"{ours:.3f} s" + "*" * (shapes[0] != shape))
                if not is_training:
                    macs = shape[0] * module.count_macs(*shape[1:]) if hasattr(module, "count_macs") else None
                    # The machine's speed drifts, so each row measures its own limit.
                    cells.append(f"{macs / machine_limit(arguments.rounds) / ours:.0%}" if macs else "")
                cells.append(judged(f"{theirs / ours:.1f}x" + "*" * (shapes[1] != shape), theirs >= target * ours))
            print_row(*cells)
    print(f"\n* Timed at the largest size that fits {arguments.memory:g} GiB, and scaled by pixels.")


def main() -> None:
    sections = {section.__name__: section for section in (headline, peers, matrix)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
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
