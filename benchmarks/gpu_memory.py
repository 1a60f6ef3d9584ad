"""The memory that each recipe's tensors take on a card at its worst stage, counted on fake tensors. It needs no GPU.

The count leaves out cuDNN's workspaces, the CUDA context and the allocator's slack.
"""

import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mtsnet_arch import set_backend
from mtsnet_arch.kernels.cuda import coverage
from mtsnet_arch.ops import fused, verdicts
from mtsnet_arch.plugin.options.files import read_option_file

OPTIONS = Path(__file__).resolve().parents[1] / "options"
RECIPES = [path for path in sorted(OPTIONS.glob("*.yml")) if "train" in read_option_file(path)]
BACKENDS = {"auto": "auto, with no verdict", "triton": "triton", "torch": "torch"}
COPIES_OF_WEIGHTS = 4  # themselves, Adam's two moments, and the moving average


class PeakMemory(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.now = self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), settings: Any = None) -> Any:
        results = function(*arguments, **settings or {})
        for result in results if isinstance(results, list | tuple) else [results]:
            if isinstance(result, torch.Tensor) and id(storage := result.untyped_storage()) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                self.peak = max(self.peak, self.now)
                weakref.finalize(storage, self.free, id(storage))
        return results

    def free(self, key: int) -> None:
        self.now -= self.live.pop(key)


class AsOnCuda(TorchFunctionMode):
    """Autocast runs these in float32 on a card, and not on the CPU, which the fake tensors claim to be on."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), settings: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("softmax", "layer_norm"):
            arguments = (arguments[0].float(), *arguments[1:])
        return function(*arguments, **settings or {})


def peak_gib(recipe: Path, backend: str = "auto") -> float:
    from basicsr.archs import build_network

    options = read_option_file(recipe)
    data, train = options["datasets"]["train"], options["train"]
    stages = zip(
        data.get("gt_sizes", [data["gt_size"]]), data.get("mini_batch_sizes", [data["batch_size_per_gpu"]]), strict=True
    )
    side, batch = max(stages, key=lambda stage: stage[0] ** 2 * stage[1])
    batch, scale = -(-batch // train.get("accumulation_steps", 1)), options["scale"]
    network = set_backend(build_network(options["network_g"]), backend)
    precision = getattr(torch, train.get("precision", "float32"))
    channels = options["network_g"].get("in_chans", 3)

    with ExitStack() as stack:
        stack.enter_context(patch.object(verdicts, "CARD_TYPE", "cpu"))
        stack.enter_context(patch.object(verdicts, "rules_on", lambda *_: ()))
        if backend == "triton":  # the real launch code, for its workspaces
            stack.enter_context(patch("mtsnet_arch.kernels.cuda.launch.Launch.__call__", lambda *_: None))
            stack.enter_context(patch.object(fused, "_is_watched", lambda _: False))
            stack.enter_context(patch.object(torch.Tensor, "data_ptr", lambda _: 16))
            stack.enter_context(patch.object(coverage, "INTERPRETED", True))
        fakes = stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        weights = {name: fakes.from_tensor(weight) for name, weight in network.named_parameters()}
        memory = stack.enter_context(PeakMemory())
        loaded = torch.empty(2, data["batch_size_per_gpu"], channels, data["gt_size"], data["gt_size"])
        image = torch.empty(batch, channels, side // scale, side // scale)
        with torch.autocast("cpu", precision, enabled=precision != torch.float32), AsOnCuda():
            output = torch.func.functional_call(network, weights, image)
        (output.float() - loaded[0, :batch, :, :side, :side]).abs().sum().backward()
    assert all(weight.grad is not None for weight in weights.values())
    return (memory.peak + COPIES_OF_WEIGHTS * sum(weight.nbytes for weight in network.parameters())) / 2**30


def main() -> None:
    from measuring import print_heading, print_row

    print_heading("GiB", *BACKENDS.values())
    for recipe in RECIPES:
        print_row(recipe.name, *(f"{peak_gib(recipe, backend):.1f}" for backend in BACKENDS))


if __name__ == "__main__":
    main()
