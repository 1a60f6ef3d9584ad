"""The cases of gpu.py. Each returns its figures, with "passed" false if a check failed."""

import runpy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from measuring import alternate, load_reference, saved_bytes
from torch import Tensor, nn

import mtsnet_arch
from mtsnet_arch import MTSCSNet, MTSNet, MTSUNet, VanillaMTSNet
from mtsnet_arch.ops import trials
from mtsnet_arch.ops.dispatch import listen
from mtsnet_arch.ops.operations import Operation
from mtsnet_arch.ops.verdicts import describe_call

Figures = dict[str, Any]

# Loaded by path, because the package around it imports safetensors.
to_released_keys = runpy.run_path(str(Path(mtsnet_arch.__file__).parent / "checkpoints/released.py"))[
    "to_released_keys"
]

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "tf32": torch.float32, "float32": torch.float32}
ERROR_LIMIT = 2**-5  # of the relative error between two results in bfloat16: four times its epsilon
LOSS_LIMIT = 0.05
OPERATIONS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "multi_head_gate": lambda layer, x: layer.gate(x, x, layer.scale),
    "gated_feed_forward": lambda layer, x: layer.feed_forward(x),
    "tensor_sum": lambda layer, x: layer.mts.apply_scales(x, layer.mts.scales(), layer.norm_weight, layer.norm_bias),
}

OTHER_NETWORKS: dict[str, tuple[Callable[..., nn.Module], tuple[int, ...]]] = {
    "one block, 1280x720": (MTSNet, (1, 3, 720, 1280)),
    "one block, 64x64": (MTSNet, (1, 3, 64, 64)),
    "width 180, 32 of 48x48": (partial(MTSNet, 180, [6], 6, 2), (32, 3, 48, 48)),
    "vanilla, 481x321": (VanillaMTSNet, (4, 3, 321, 481)),
    "U-Net, 256x256": (MTSUNet, (4, 3, 256, 256)),
    "sensing, 256x256": (partial(MTSCSNet, 0.1, init="random"), (4, 3, 256, 256)),
}


@dataclass(frozen=True)
class Setup:
    """The real sizes, or tiny ones for the interpreter."""

    tiny: bool

    @property
    def device(self) -> str:
        return "cpu" if self.tiny else "cuda"

    @property
    def width(self) -> int:
        return 4 if self.tiny else 56

    def network(self, blocks: int = 1, width: int | None = None, backend: str = "triton") -> MTSNet:
        torch.manual_seed(0)
        width = width or self.width
        small = {"window_sizes": (8,), "stem_window_sizes": (8,), "num_terms": 1, "stem_terms": 1}
        settings: dict[str, Any] = small if self.tiny else {}
        heads, depth = (1, 1) if self.tiny else (4 if width < 60 else 6, 4)
        return MTSNet(width, [depth] * blocks, heads, backend=backend, **settings).to(self.device)

    def images(self, channels: int, batch: int = 4, side: int = 256) -> Tensor:
        batch, side = (1, 8) if self.tiny else (batch, side)
        return torch.rand(batch, channels, side, side, device=self.device)

    def autocast(self, dtype: torch.dtype = torch.bfloat16) -> torch.autocast:
        return torch.autocast(self.device, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    def compile(self, function: Any, **settings: Any) -> Any:
        return torch.compile(function, dynamic=False, backend="eager" if self.tiny else "inductor", **settings)


def first_layer(network: Any) -> nn.Module:
    return network.blocks[0].layers[0]


def with_grads(output: Tensor, grad: Tensor, inputs: Iterable[Tensor]) -> list[Tensor]:
    grads = torch.autograd.grad(output, list(inputs), grad.to(output.dtype), allow_unused=True)
    return [output.detach(), *(one for one in grads if one is not None)]


def compare(results: list[Tensor], expected: list[Tensor]) -> Figures:
    errors = [
        (one.double() - wanted).norm() / wanted.double().norm() for one, wanted in zip(results, expected, strict=True)
    ]
    worst = torch.stack(errors).max().item()  # NaN if any is
    return {"passed": worst <= ERROR_LIMIT, "error": worst, "limit": ERROR_LIMIT}


def check_operation(setup: Setup, operation: str, width: int, precision: str) -> Figures:
    """As before a training run. The error is a share of its limit."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    x, calls = setup.images(width, 2, 128), {}

    def hear(_: str, heard: Operation, tensors: Any) -> None:
        calls[heard.name] = describe_call(heard, DTYPES[precision], tensors, training=True)

    with setup.autocast(DTYPES[precision]):
        listen(first_layer(setup.network(width=width)), x, hear)
    trial = trials.check(trials.Bench(calls[operation], x.device))
    return {"passed": not trial.fault, "error": trial.error or 0.0, "limit": 1, "fault": trial.fault}


def check_huge_tensor(setup: Setup, operation: str) -> Figures:
    """The last image of more than 2^31 elements must come out as it does alone."""
    layer, run = first_layer(setup.network()).bfloat16(), OPERATIONS[operation]
    last = setup.images(setup.width, 1).bfloat16()
    x = last.new_zeros(2**31 // last.numel() + 2, *last.shape[1:])
    x[-1:] = last

    def last_results(x: Tensor) -> list[Tensor]:
        return [result[-1:] for result in with_grads(run(layer, x.requires_grad_()), x.detach(), [x])]

    return compare(last_results(x), last_results(last))


def captured(function: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
    function()  # kernels must compile before the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


def check_wrapped(setup: Setup, wrapper: str) -> Figures:
    """A layer's training step under torch.compile, or replayed from a CUDA graph on new data, against a plain one."""
    layer, x = first_layer(setup.network()), setup.images(setup.width, 2, 128)
    grad = torch.randn_like(x)

    def step(module: Any) -> list[Tensor]:
        with setup.autocast():
            output = module(x)
        return with_grads(output, grad, layer.parameters())

    if wrapper == "torch.compile":
        results = step(setup.compile(layer, fullgraph=True))
    else:
        graph, results = captured(partial(step, layer))
        x.uniform_()
        graph.replay()
    return compare(results, step(layer))


def check_loss_curve(setup: Setup) -> Figures:
    """Denoising smooth random images in bfloat16, from the same start and on the same batches."""
    curves: dict[str, list[float]] = {"triton": [], "torch": []}
    for backend, losses in curves.items():
        network = setup.network(backend=backend)
        optimiser = torch.optim.Adam(network.parameters(), 2e-4)
        for _ in range(2 if setup.tiny else 60):
            clean = nn.functional.avg_pool2d(setup.images(3, 4, 128), 5, 1, 2)
            with setup.autocast():
                restored = network(clean + 0.1 * torch.randn_like(clean))
            loss = nn.functional.l1_loss(restored, clean)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    ours, wanted = torch.tensor(list(curves.values()))
    gap = ((ours - wanted).abs() / wanted).max().item()
    return {
        "passed": gap <= LOSS_LIMIT and bool(ours[-1] < ours[0]),
        "error": gap,
        "limit": LOSS_LIMIT,
        "losses": curves,
    }


@cache
def plain_reference(setup: Setup, compiled: bool) -> Any:
    """Compiling each block and the stem's MTS layer apart lets six blocks share one compilation."""
    reference = load_reference()
    names = reference.mtsnet.__globals__
    if setup.tiny:
        names["pad_to"] = lambda x, multiple: x  # it assumes windows of 64
    if compiled:
        names.update(block=setup.compile(reference.block), mts=setup.compile(reference.mts))
    return reference


def released_weights(network: nn.Module) -> dict[str, Tensor]:
    weights = to_released_keys(network.state_dict())
    return {key: value.clone().requires_grad_(key != "mean") for key, value in weights.items()}


def plain_operation(reference: Any, operation: str, weights: dict[str, Tensor], x: Tensor) -> Tensor:
    part = partial(reference.under, weights)
    if operation == "multi_head_gate":
        return x + weights["alpha"] * reference.multi_head_gate(x, part("post_mts_function"))
    if operation == "tensor_sum":
        return reference.mts(reference.channel_norm(x, part("layer_norm1")), part("multi_scale_transform"))
    normed = reference.channel_norm(x, part("layer_norm2"))
    return x + weights["beta"] * reference.depthwise_gate(normed, part("feed_forward_network"))


def time_operation(setup: Setup, operation: str, training: bool) -> Figures:
    reference, network = plain_reference(setup, False), setup.network()
    weights = reference.under(released_weights(network), "mts_blocks.0.mtsl_layers.0")
    x, plain = setup.images(setup.width).requires_grad_(), partial(plain_operation, reference, operation, weights)
    layers = {"triton": first_layer(network), "definition": first_layer(setup.network(backend="torch"))}
    contenders: dict[str, Any] = {
        name: (partial(OPERATIONS[operation], layer, x), [x, *layer.parameters()]) for name, layer in layers.items()
    }
    contenders["eager"] = partial(plain, x), [x, *weights.values()]
    contenders["compiled"] = partial(setup.compile(lambda x: plain(x)), x), [x, *weights.values()]
    return race(setup, contenders, training)


def time_network(setup: Setup, blocks: int, training: bool) -> Figures:
    networks = {"triton": setup.network(blocks), "definition": setup.network(blocks, backend="torch")}
    image, weights = setup.images(3), released_weights(networks["triton"])
    contenders = {name: (partial(network, image), list(network.parameters())) for name, network in networks.items()}
    for name in ("eager", "compiled"):
        forward = partial(plain_reference(setup, name == "compiled").mtsnet, image, weights)
        contenders[name] = forward, [weight for weight in weights.values() if weight.requires_grad]
    return race(setup, contenders, training)


def time_against_definition(setup: Setup, name: str, precision: str, training: bool) -> Figures:
    """What decides the default: networks and sizes that the kernels were not tuned to."""
    build, shape = OTHER_NETWORKS[name]
    image, contenders = torch.rand(shape, device=setup.device), {}
    for contender, backend in (("triton", "triton"), ("definition", "torch")):
        network = build(backend=backend, device=setup.device)
        contenders[contender] = partial(network, image), list(network.parameters())
    return race(setup, contenders, training, DTYPES[precision])


def race(setup: Setup, contenders: dict[str, Any], training: bool, dtype: torch.dtype = torch.bfloat16) -> Figures:
    """Time (forward pass, tensors to differentiate) pairs, leaving out any that cannot fit.

    "replayed" is the kernels' run as a CUDA graph, which shows the card's time without Python's.
    """

    def step(forward: Callable[[], Tensor], inputs: list[Tensor]) -> None:
        with torch.set_grad_enabled(training), setup.autocast(dtype):
            output = forward()
        if training:
            torch.autograd.grad(output.float().abs().mean(), inputs, allow_unused=True)

    def finish(function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments)
        if not setup.tiny:
            torch.cuda.synchronize()

    run = partial(finish, step)

    runs, peaks, saved, failures = {}, {}, {}, {}
    for name, (forward, inputs) in contenders.items():
        try:
            if not setup.tiny:
                run(forward, inputs)  # compilation has its own peak
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
                run(forward, inputs)
                peaks[name] = (torch.cuda.max_memory_allocated() - before) / 1e6
            if training:
                with setup.autocast(dtype):
                    saved[name] = saved_bytes(forward) / 1e6
            runs[name] = partial(run, forward, inputs)
        except RuntimeError as error:  # out of memory, or a baseline that does not compile
            if name == "triton":
                raise
            failures[name] = repr(error)[:200]
    if not setup.tiny:
        runs["replayed"] = partial(finish, captured(partial(step, *contenders["triton"]))[0].replay)
    milliseconds = {name: 1e3 * seconds for name, seconds in alternate(runs, 1 if setup.tiny else 7).items()}
    return {"milliseconds": milliseconds, "peak_megabytes": peaks, "saved_megabytes": saved, "left_out": failures}


def list_cases(setup: Setup) -> dict[str, Callable[[], Figures]]:
    """In order of importance, as the last may not be reached in time."""
    cases: dict[str, Callable[[], Figures]] = {}
    modes = {"inference": False, "training": True}

    def add_checks(width: int, precision: str) -> None:
        for name in OPERATIONS:
            cases[f"check {name} {width} {precision}"] = partial(check_operation, setup, name, width, precision)

    add_checks(setup.width, "bfloat16")
    cases["loss curve"] = partial(check_loss_curve, setup)
    for blocks in (1,) if setup.tiny else (6, 1):
        for mode, training in modes.items():
            cases[f"time {blocks}-block network, {mode}"] = partial(time_network, setup, blocks, training)
    cases["torch.compile"] = partial(check_wrapped, setup, "torch.compile")
    if not setup.tiny:
        cases["CUDA graph"] = partial(check_wrapped, setup, "CUDA graph")
        for precision in ("float16", "tf32", "float32"):
            add_checks(setup.width, precision)
    for name in OPERATIONS:
        for mode, training in modes.items():
            cases[f"time {name}, {mode}"] = partial(time_operation, setup, name, training)
    if not setup.tiny:
        cases.update({f"2^31 elements, {name}": partial(check_huge_tensor, setup, name) for name in OPERATIONS})
        for width in (180, 90, 60, 48):
            add_checks(width, "bfloat16")
        for name, precision, mode in product(OTHER_NETWORKS, ("bfloat16", "float32"), modes):
            timing = partial(time_against_definition, setup, name, precision, modes[mode])
            cases[f"time {name}, {precision}, {mode}"] = timing
    return cases


def run_case(case: Callable[[], Figures]) -> Figures:
    """From the settings of a run under BasicSR, whatever the case before did."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True
    torch.cuda.empty_cache()
    with torch._dynamo.config.patch(recompile_limit=64):  # past its limit, a compiled baseline would run eagerly
        figures = case()
    return {"status": "passed" if figures.pop("passed", True) else "failed", **figures}
