"""The host's share of a training step on the Triton path, with launches stubbed out. It needs no GPU.

The network has the deblurring recipe's six blocks, and so its operations and launches. Its tensors are tiny and on the
CPU. Triton's own Python runs, but no kernel does, nor any of the library's products and convolutions.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TARGET = 0.5  # of the time at commit 0720ce3


def stub_triton() -> list[int]:
    """Returns a counter of launches."""
    import triton
    from triton.backends.compiler import GPUTarget

    launches = [0]

    class AbsentCard:
        def get_current_target(self) -> GPUTarget:
            return GPUTarget("cuda", 90, 32)

        def get_current_device(self) -> int:
            return 0

        def get_current_stream(self, device: int) -> int:
            return 0

    class IdleKernel(triton.compiler.CompiledKernel):
        def __init__(self, source: Any, **_: Any) -> None:
            self.src, self.name = source, source.name
            self.module, self.function, self.packed_metadata, self._module_pid = "loaded", None, None, None

        def run(self, *arguments: Any) -> None:
            launches[0] += 1

        def __del__(self) -> None:
            pass

    triton.runtime.driver.set_active(AbsentCard())
    triton.compiler.compile = IdleKernel
    return launches


def stub_library() -> Any:
    """On a card these return at once, too. The stubs are in force while the result is kept."""
    import torch

    def convolution(x: Any, weight: Any, *_: Any) -> Any:
        return x.new_empty(x.shape[0], weight.shape[0], *x.shape[2:])

    def convolution_backward(grad: Any, x: Any, weight: Any, *_: Any) -> Any:
        return torch.empty_like(x), torch.empty_like(weight), weight.new_empty(weight.shape[0])

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # of replacing a kernel
        library.impl("bmm.out", lambda *_, out: out, "CPU")
        library.impl("convolution", convolution, "CPU")
        library.impl("convolution_backward", convolution_backward, "CPU")
    return library


def build_step() -> Callable[[], None]:
    import torch

    from mtsnet_arch import MTSNet, set_backend
    from mtsnet_arch.kernels.cuda import coverage, gated_feed_forward, multi_head_gate, tensor_sum  # noqa: F401

    coverage.INTERPRETED = True  # now that the kernels are loaded, this only lets them take CPU tensors
    windows = (1, 2, 4, 8)
    network = MTSNet(
        4, [4] * 6, window_sizes=[windows, windows[:-1]], num_terms=1, stem_window_sizes=windows, stem_terms=1
    )
    image = torch.rand(2, 3, 8, 8)
    try:
        from mtsnet_arch.ops import proof, verdicts
    except ImportError:  # a commit from before the proof
        set_backend(network, "triton")
    else:  # the default path, which looks up a verdict at every call
        verdicts.CARD_TYPE, torch.cuda.get_device_name = "cpu", lambda device: "no card"
        proof._run_trials = lambda calls, _: [verdicts.Trial(call, None, False, 0, 2, 2) for call in calls]
        proof.prove(network, [image.shape], torch.bfloat16)

    optimiser = torch.optim.SGD(network.parameters())

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            output = network(image)
        output.backward(image)

    return step


def serve() -> None:
    """Times a step for each line of input."""
    launches, _library, step = stub_triton(), stub_library(), build_step()
    for _ in range(3):
        step()
    for _ in sys.stdin:
        launches[0], start = 0, time.process_time()
        step()
        print(json.dumps([time.process_time() - start, launches[0]]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="0720ce3", help="the commit to take turns with")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.against, "mtsnet_arch"], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        servers = {name: start_server(root) for name, root in ((options.against, folder), ("now", ROOT))}
        rounds = [[ask(server) for server in servers.values()] for _ in range(options.rounds)]
        for server in servers.values():
            server.communicate()
    medians = [statistics.median(seconds for seconds, _ in answers) for answers in zip(*rounds, strict=True)]
    for name, seconds, (_, launches) in zip(servers, medians, rounds[0], strict=True):
        print(f"{name:10}{1e3 * seconds:6.1f} ms of CPU time a step, {launches} Triton launches")
    print(f"ratio {medians[1] / medians[0]:.2f}, target {TARGET}")


def start_server(root: str | Path) -> subprocess.Popen[str]:
    environment = os.environ | {
        "PYTHONPATH": str(root),
        "TRITON_INTERPRET": "0",
        "OMP_NUM_THREADS": "1",
        "PYTHONWARNINGS": "ignore",
    }
    command = [sys.executable, __file__, "serve"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def ask(server: Any) -> list[float]:
    print(file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
