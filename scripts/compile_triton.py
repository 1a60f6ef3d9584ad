"""Compile the Triton kernels with no GPU, and report their registers, spills and shared memory.

It runs each operation's own launch code, forward and backward, on tensors that have no memory.
It fails if a kernel does not compile, or needs more shared memory than its card has.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.pop("TRITON_INTERPRET", None)  # Triton reads it on import
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from mtsnet_arch.ops.operations import GATED_FEED_FORWARD, MULTI_HEAD_GATE, TENSOR_SUM, Operation

SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # the most that one block may have
HEADS = {48: 4, 56: 4, 60: 6, 64: 4, 90: 6, 180: 6, 256: 4}  # 256 is the widest that the kernels cover
PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "tf32": torch.float32, "float32": torch.float32}
WINDOWS = (8, 16, 32, 64)

type Call = tuple[Operation, list[Any]]


class AbsentCard:
    """All that Triton asks of a driver before it launches."""

    def __init__(self, architecture: int) -> None:
        self.architecture = architecture

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self) -> int:
        return self.architecture  # Triton keeps its compiled kernels by device

    def get_current_stream(self, device: int) -> int:
        return 0


def empty(*shape: int) -> torch.Tensor:
    return torch.empty(shape, device="meta")


def gating_calls(x: torch.Tensor, heads: int, groups: int, precision: torch.dtype) -> Iterator[Call]:
    width = x.shape[1]
    wide = 2 * heads * width
    yield MULTI_HEAD_GATE, [x.to(precision), x, empty(wide, width // groups), empty(wide), empty(wide, 3, 3)]
    for hidden in (2 * width, int(2.2 * width)):
        sides = [empty(2 * hidden, width), empty(2 * hidden), empty(2 * hidden, 3, 3)]
        yield GATED_FEED_FORWARD, [x, *sides, empty(width, hidden)]


def network_calls(width: int, precision: torch.dtype) -> Iterator[Call]:
    """A network's operations under autocast, where weights and the residual stream stay in float32."""

    def factors(windows: tuple[int, ...], terms: int, channels: int) -> list[torch.Tensor]:
        return [empty(terms, *shape) for side in windows for shape in ((side, side), (side, side), (channels, width))]

    stream = empty(4, width, 256, 256)
    yield from gating_calls(stream, HEADS[width], HEADS[width], precision)
    for windows in (WINDOWS, WINDOWS[:-1]):
        yield TENSOR_SUM, [stream, empty(width), empty(width), *factors(windows, 3, width)]
    yield TENSOR_SUM, [empty(4, 3, 256, 256), None, None, *factors(WINDOWS, 9, 3)]


def unusual_calls(precision: torch.dtype) -> Iterator[Call]:
    """The tiles that those networks do not choose: narrow, ungrouped, unaligned, oblong and resizing."""
    yield from gating_calls(empty(1, 8, 1, 1), 1, 1, precision)
    yield from gating_calls(empty(1, 24, 35, 51), 2, 1, precision)
    for width, heads in ((256, 2), (256, 8), (63, 8), (31, 8)):
        yield next(gating_calls(empty(1, width, 35, 51), heads, 1, precision))
    for down, across in (((60, 21), (20, 7)), ((4, 8), (32, 64))):
        factors = [empty(2, *down), empty(2, *across), empty(2, 3, 24)]
        yield TENSOR_SUM, [empty(1, 3, 3 * down[0], 3 * across[0]), None, None, *factors]


def compile_call(operation: Operation, precision: torch.dtype, tensors: list[torch.Tensor | None]) -> list[Any]:
    """The kernels that an operation would launch."""
    kernels, run = [], JITFunction.run

    def compile_only(self: JITFunction, *arguments: Any, **settings: Any) -> None:
        kernels.append(run(self, *arguments, **{**settings, "warmup": True}))

    module = operation.load_kernels("triton")
    JITFunction.run = compile_only
    try:
        output = module.forward(precision, *tensors)
        module.backward(precision, output, *operation.without_residual(tensors))
    finally:
        JITFunction.run = run
    return kernels


def resources(kernel: Any) -> dict[str, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    counts = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    return {"registers": int(counts["REG"]), "spilled": int(counts["STACK"]), "shared": kernel.metadata.shared}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", type=int, nargs="+", choices=SHARED_MEMORY, default=list(SHARED_MEMORY))
    parser.add_argument(
        "--widths", type=int, nargs="+", choices=HEADS, help="only these networks, and no unusual shapes"
    )
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--json", type=Path, help="also write the table here")
    options = parser.parse_args()

    rows, seen = [], set()
    print("card  width precision operation          kernel              registers spilled bytes shared bytes")
    for architecture, name in itertools.product(options.architectures, options.precisions):
        triton.runtime.driver.set_active(AbsentCard(architecture))
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = name == "tf32"
        precision = PRECISIONS[name]
        calls = [call for width in options.widths or HEADS for call in network_calls(width, precision)]
        for operation, tensors in calls if options.widths else [*calls, *unusual_calls(precision)]:
            width = tensors[0].shape[1]
            for kernel in compile_call(operation, precision, tensors):
                if kernel.hash in seen:
                    continue
                seen.add(kernel.hash)
                used = resources(kernel)
                fits = used["shared"] <= SHARED_MEMORY[architecture]
                case = {"architecture": architecture, "width": width, "precision": name, "operation": operation.name}
                rows.append({**case, "kernel": kernel.name, **used, "fits": fits})
                print(
                    f"sm_{architecture} {width:5} {name:9} {operation.name:18} {kernel.name:19} "
                    f"{used['registers']:9} {used['spilled']:13} {used['shared']:12}{'' if fits else ' TOO MUCH'}",
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    spilling, too_large = sum(row["spilled"] > 0 for row in rows), sum(not row["fits"] for row in rows)
    print(f"{len(rows)} kernels: {spilling} spill registers, {too_large} exceed their card's shared memory")
    return int(too_large > 0)


if __name__ == "__main__":
    sys.exit(main())
