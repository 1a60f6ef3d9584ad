"""The CPU kernels among threads, forks and other processors."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numpy.lib import tracemalloc_domain

from mtsnet_arch import MTSNet, release_memory
from mtsnet_arch.kernels.cpu import memory
from mtsnet_arch.kernels.cpu.bfloat16 import PACKING_IS_FASTER


@pytest.fixture
def network():
    return MTSNet(8, [1])


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, text=True, check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_gradients_repeat_bit_for_bit_on_any_number_of_threads(network, threads):
    image, before = torch.rand(3, 3, 70, 130), torch.get_num_threads()
    expected = network(image)
    torch.set_num_threads(threads)
    try:
        torch.testing.assert_close(network(image), expected)
        first, second = (torch.autograd.grad(network(image).square().sum(), network.parameters()) for _ in range(2))
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, first, second))


def test_calls_from_several_threads(network):
    images = list(torch.rand(8, 1, 3, 128, 128))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(network, images), map(network, images)))


def test_forked_data_workers_can_run_kernels(network):
    images = torch.rand(2, 3, 64, 64)
    expected = network(images).detach()
    loader = torch.utils.data.DataLoader(
        images,
        2,
        num_workers=1,
        collate_fn=lambda batch: network(torch.stack(batch)).detach(),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert torch.equal(next(iter(loader)), expected)


def test_memory_is_reused_only_once_every_view_is_gone():
    size = memory.SMALLEST_REUSED + 7
    first = memory.allocate(size)
    address, view = memory.address(first), torch.from_numpy(first)[5:]
    del first
    second = memory.allocate(size)
    assert memory.address(second) != address
    del view
    assert memory.address(memory.allocate(size)) == address


def test_kept_memory_can_be_released(network):
    def held():
        return sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.domain == tracemalloc_domain)

    image = torch.rand(1, 3, 256, 256)
    expected = network(image).detach()
    release_memory()
    tracemalloc.start()
    try:
        network(image).sum().backward()
        assert held() > 8 * image[0, 0].nbytes
        network.zero_grad()
        release_memory()
        assert held() == 0
    finally:
        tracemalloc.stop()
    assert torch.equal(network(image), expected)


HEAD_START = """
import os, subprocess
from mtsnet_arch.kernels.cpu.head_start import give_head_start
started, start = [], subprocess.Popen
os.sched_getaffinity = lambda _: {0, 1}
subprocess.Popen = lambda *arguments, **settings: started.append(start(*arguments, **settings)) or started[-1]
give_head_start()
print([process.wait() for process in started])
give_head_start()
print(len(started))
subprocess.Popen = start
import torch, mtsnet_arch
mtsnet_arch.MHG(4)(torch.rand(1, 4, 8, 8))
"""


def test_a_second_process_compiles_the_kernels_once(tmp_path):
    output = python(HEAD_START, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1", OMP_NUM_THREADS="1")
    assert output.splitlines()[:2] == ["[0]", "1"]
    assert "data loaded" in output and "data saved" not in output


def test_the_compiled_half_needs_no_torch():
    modules = "convolve_tiles, gating_backward, gating_forward, tensor_sum_backward"
    code = f"import sys; from mtsnet_arch.kernels.cpu import {modules}; print('torch' in sys.modules)"
    assert python(code) == "False\n"


CHECK = """
import torch
from mtsnet_arch import MTSNet
from mtsnet_arch.kernels.cpu.vectors import LANES
torch.manual_seed(0)
network, image = MTSNet(20, [1]), torch.rand(2, 3, 70, 40)
results = [
    torch.autograd.grad(network.to(dtype)(image.to(dtype)).square().sum(), network.parameters())
    for dtype in (torch.float32, torch.float64)
]
print("lanes", LANES, "error", max(float((a - b).norm() / b.norm()) for a, b in zip(*results)), end="")
"""


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
def test_avx2_code_is_right_and_is_compiled_once_unless_its_cache_is_damaged(tmp_path):
    environment = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    _, lanes, _, error = python(CHECK, **environment).split()
    assert int(lanes) == 8 and float(error) < 1e-4
    smallest = sorted(tmp_path.rglob("*.nbc"), key=lambda path: path.stat().st_size)
    smallest[0].with_suffix("").with_suffix(".nbi").write_bytes(b"")
    smallest[1].write_bytes(smallest[1].read_bytes()[:100])
    second_run = python(CHECK, NUMBA_DEBUG_CACHE="1", **environment)
    assert second_run.count("data saved") == 2 and second_run.count("data loaded") == len(smallest) - 2
    assert second_run.endswith(error)


@pytest.mark.skipif(PACKING_IS_FASTER, reason="the other tests run this code natively")
def test_avx512_and_bfloat16_code_is_right(tmp_path):
    chosen = "autocast or numba and (tensor_sum or gate or convolve or papers_layer)"
    arguments = ["-p", "tests.kernels.emulated_avx512", "tests/ops/test_kernels.py", "-q", "-k", chosen]
    output = python(f"import pytest; exit(pytest.main({arguments}))", NUMBA_CACHE_DIR=str(tmp_path))
    assert " passed" in output and "skipped" not in output
