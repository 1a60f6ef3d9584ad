"""Off the CPU, `auto` with no proven kernels runs the definition and keeps only what kernels would."""

import copy

import pytest
import torch

from benchmarks import gpu_memory
from benchmarks.measuring import saved_bytes
from mtsnet_arch import MTSBlock, MTSNet, set_backend
from mtsnet_arch.ops import verdicts
from mtsnet_arch.plugin import basicsr  # noqa: F401


@pytest.fixture
def card(monkeypatch):
    """The CPU, as a card with no verdict."""
    monkeypatch.setattr(verdicts, "CARD_TYPE", "cpu")
    monkeypatch.setattr(verdicts, "rules_on", lambda *_: ())


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
@pytest.mark.parametrize("recipe", gpu_memory.RECIPES, ids=lambda path: path.stem)
def test_every_recipe_fits_in_16_gib(recipe):
    assert 0 < gpu_memory.peak_gib(recipe) < 16


def test_the_count_sees_what_the_plain_definition_keeps():
    # Four hidden layers each keep two 16-bit planes of 4 x 256 x 256 for each of 12 terms and 48 channels.
    assert gpu_memory.peak_gib(gpu_memory.OPTIONS / "deblur_vanilla.yml", "torch") > 4 * 2 * 12 * 48 * 2**19 / 2**30


def test_it_keeps_what_the_kernels_keep(card):
    block, x = MTSBlock(8, 2, [4, 8]), torch.rand(2, 8, 16, 16, requires_grad=True)
    auto, numba, plain = (
        saved_bytes(lambda name=name: set_backend(block, name)(x)) for name in ("auto", "numba", "torch")
    )
    assert auto == numba < plain / 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("use_checkpoint", [False, True])
def test_first_and_second_derivatives_are_the_plain_ones(card, dtype, use_checkpoint):
    def derivatives(network):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            output = network(image)
        first = torch.autograd.grad(output.square().sum(), [image, *network.parameters()], create_graph=True)
        return [output, *first, *torch.autograd.grad(first[0].square().sum(), list(network.parameters()))]

    network = MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4], use_checkpoint=use_checkpoint)
    image = torch.rand(1, 3, 7, 9, requires_grad=True)
    expected = derivatives(set_backend(copy.deepcopy(network), "torch"))
    assert all(map(torch.equal, derivatives(network), expected))


def test_it_recomputes_on_any_other_device():
    block, x = MTSBlock(8, 1, [8], device="meta"), torch.empty(2, 8, 16, 16, device="meta", requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.numel()) or one, lambda one: one):
        output = block(x)
    output.sum().backward()
    assert max(kept) == x.numel() == x.grad.numel()
