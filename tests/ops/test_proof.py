"""The proof of the Triton kernels. The CPU stands in for the card, and the interpreter for its compiler."""

import copy
import json
import pickle
import sys
from collections import Counter

import pytest
import torch
from torch import nn

from mtsnet_arch import MHG, MTS, MTSBlock, MTSNet, restore, save_network, set_backend
from mtsnet_arch.kernels.cuda import coverage, installation
from mtsnet_arch.ops import dispatch, proof, trials, verdicts
from mtsnet_arch.ops.proof import prove
from tests.kernels.checking import NEEDS_TRITON, assert_close
from tests.ops import faulty_worker

pytestmark = [NEEDS_TRITON, pytest.mark.skipif(not coverage.INTERPRETED, reason="a real card has mtsnet info --check")]

CPU, SHAPE = torch.device("cpu"), (2, 4, 16, 16)
ALL = {"tensor_sum", "multi_head_gate", "gated_feed_forward"}


def forget():
    """As a new process would start."""
    verdicts._adopted.clear()
    verdicts._cached_rules.cache_clear()


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    monkeypatch.setenv("MTSNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(verdicts, "CARD_TYPE", "cpu")
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "The Card")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    forget()
    yield
    forget()


@pytest.fixture
def in_process(monkeypatch):
    """Trials run here, on kernels with the faults that the test names. Returns the calls that were tried."""

    def arrange(**faults):
        tried = []

        def run(calls, device):
            tried.extend(calls)
            with pytest.MonkeyPatch.context() as patch:
                faulty_worker.install(faults, patch.setattr)
                return [trials.try_kernels(call, device) for call in calls]

        monkeypatch.setattr(proof, "_run_trials", run)
        return tried

    return arrange


@pytest.fixture
def in_worker(monkeypatch):
    def arrange(**faults):
        monkeypatch.setattr(proof, "WORKER", ("-m", "tests.ops.faulty_worker"))
        monkeypatch.setenv("FAULTS", json.dumps(faults))

    return arrange


def block(**settings):
    return MTSBlock(4, 1, [4], num_terms=1, num_heads=2, **settings)


def on_kernels(network, shape=SHAPE, dtype=torch.float32, training=True):
    """The operations that really reach the kernels."""
    reached = set()

    def note(backend, operation, precision, tensors):
        assert backend == "triton"
        reached.add(operation.name)
        return operation.definition(*tensors)

    with pytest.MonkeyPatch.context() as patch, torch.set_grad_enabled(training):
        patch.setattr(dispatch, "run_kernels", note)
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            network(torch.rand(shape))
    return reached


def stored():
    return Counter(json.loads(path.read_text())[1][0][0][0][0] for path in verdicts.folder().glob("*"))


def test_the_real_kernels_are_right_and_under_the_interpreter_slow(monkeypatch):
    monkeypatch.setattr(proof, "WORKER", ("-c", f"{QUICKLY}; trials.main(Path(sys.argv[1]))"))
    network, said = block(), []
    report = prove(network, [(1, 4, 4, 4)], torch.float16, say=said.append)
    found = [trial for own in report.trials.values() for trial in own]
    assert len(found) == 6 and all(not trial.fault and 0 < trial.error < 1 for trial in found)
    assert all("runs on torch: on this card the kernels are right, but not clearly" in line for line in report.lines())
    assert len(said) == 1 and stored() == dict.fromkeys(ALL, 2)
    assert not on_kernels(network, (1, 4, 4, 4), torch.float16)


QUICKLY = (
    "import sys, tests.kernels.checking; from pathlib import Path; from mtsnet_arch.ops import trials; "
    "trials.ROUNDS = trials.CALLS_IN_A_ROUND = 1"
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("operation", "fault", "reason"),
    [
        ("tensor_sum", "one wrong value", "were wrong"),
        ("gated_feed_forward", "slightly wrong everywhere", "were wrong"),
        ("multi_head_gate", "wrong gradient", "were wrong"),
        ("multi_head_gate", "unwritten value", "not finite"),
        ("tensor_sum", "unrepeatable", "different results"),
        ("gated_feed_forward", "slow", "not clearly faster"),
    ],
)
def test_only_the_faulty_operation_falls_back(in_process, operation, fault, reason, dtype):
    in_process(**{operation: fault})
    network = block()
    lines = prove(network, [SHAPE], dtype).lines()
    assert reason in next(line for line in lines if line.startswith(operation))
    assert "speed 3.00x forward, 3.00x in training" in next(line for line in lines if not line.startswith(operation))
    assert on_kernels(network, dtype=dtype) == ALL - {operation}
    forget()
    assert on_kernels(network, dtype=dtype) == ALL - {operation}
    assert on_kernels(set_backend(network, "triton"), dtype=dtype) == ALL
    assert not on_kernels(set_backend(network, "torch"), dtype=dtype)


def test_kernels_with_a_slow_backward_pass_still_serve_inference(in_process):
    in_process(tensor_sum="slow backward")
    prove(block(), [SHAPE])
    assert on_kernels(block(), training=False) == ALL
    assert on_kernels(block()) == ALL - {"tensor_sum"}


def test_crashes_are_survived_and_stored(in_worker):
    in_worker(tensor_sum="segmentation fault", multi_head_gate="exception")
    lines = "\n".join(prove(block(), [SHAPE]).lines())
    assert "crashed (SIGSEGV)" in lines
    assert "crashed (RuntimeError: CUDA error: an illegal memory access was encountered)" in lines
    assert on_kernels(block()) == {"gated_feed_forward"} and set(stored()) == ALL


def test_a_hang_and_a_lack_of_memory_are_survived_and_not_stored(in_worker, monkeypatch):
    in_worker(multi_head_gate="hang", gated_feed_forward="no memory")
    monkeypatch.setattr(proof, "SECONDS_EACH", 10)
    lines = "\n".join(prove(block(), [SHAPE]).lines())
    assert "did not end within 10 s" in lines and "ran out of memory" in lines
    assert on_kernels(block()) == {"tensor_sum"} == set(stored())


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("import time; time.sleep(600)", "ran out of time"),
        ("import os; os.kill(os.getpid(), 9)", "ended by SIGKILL"),
        ("raise RuntimeError('CUDA-capable device is busy')", "could be tried (RuntimeError: CUDA-capable device"),
    ],
)
def test_a_worker_that_never_answers(monkeypatch, program, reason):
    monkeypatch.setattr(proof, "WORKER", ("-c", program))
    monkeypatch.setattr(proof, "SECONDS_IN_ALL", 1 if "sleep" in program else 60)
    monkeypatch.setattr(installation, "missing_tool", lambda: None)
    lines = prove(block(), [SHAPE]).lines()
    assert len(lines) == 6 and all(reason in line for line in lines)
    assert not on_kernels(block()) and not stored()


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(proof, "WORKER", ("-c", "raise RuntimeError('Failed to find C compiler')"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "install gcc" in prove(block(), [SHAPE]).lines()[0]
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    forget()
    assert "could not start" in prove(block(), [SHAPE]).lines()[0]
    assert not stored()


def test_the_check_is_paid_once(in_process):
    tried = in_process(tensor_sum="one wrong value")
    first = prove(block(), [SHAPE]).lines()
    assert len(tried) == 6
    forget()
    assert prove(block(), [SHAPE], say=pytest.fail).lines() == first and len(tried) == 6
    prove(block(), [SHAPE, (1, 4, 32, 32)])
    assert {call.size for call in tried[6:]} == {(1, 32, 32)}
    assert {call.layer.operation for call in tried[6:]} == ALL - {"tensor_sum"}

    tried = in_process()
    prove(block(), [(1, 4, 32, 32)], again=True)
    assert (2, 16, 16) in {call.size for call in tried}  # a stored fault is cleared only at its own size
    assert on_kernels(block()) == ALL


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("torch.cuda.get_device_name", lambda device: "Another Card"),
        ("torch.__version__", "3.0"),
        ("mtsnet_arch.kernels.cuda.installation.driver_version", lambda: "999.1"),
        ("mtsnet_arch.kernels.cuda.installation.missing_tool", lambda: "no compiler"),
        ("mtsnet_arch.kernels.cuda.installation.distributions", lambda name: []),
        ("mtsnet_arch.kernels.cuda.installation.__file__", __file__),
    ],
)
def test_a_verdict_holds_for_one_card_and_its_software(in_process, monkeypatch, name, value):
    in_process()
    report = prove(block(), [SHAPE])
    monkeypatch.setattr(name, value)
    report.adopt()
    assert not on_kernels(block())


def test_what_a_verdict_vouches_for(in_process, monkeypatch):
    in_process()
    network = block()
    assert not on_kernels(network)
    prove(network, [SHAPE, (1, 4, 12, 20)], torch.bfloat16)
    forget()
    assert on_kernels(network, (3, 4, 48, 160), torch.bfloat16) == ALL
    assert on_kernels(network, (3, 4, 48, 160), training=False) == ALL
    assert on_kernels(network, (5, 4, 12, 20), torch.bfloat16) == ALL
    assert not on_kernels(network, (1, 4, 20, 12), torch.bfloat16)  # Triton would compile other code
    assert not on_kernels(network, dtype=torch.float16)
    assert not on_kernels(network)  # no gradient was checked in float32
    assert on_kernels(block(mlp_ratio=3), dtype=torch.bfloat16) == ALL - {"gated_feed_forward"}
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert on_kernels(network, training=False) == {"tensor_sum"}


def test_a_size_follows_the_nearest_timing_but_any_fault(in_process):
    in_process(tensor_sum="slow")
    prove(block(), [(1, 4, 16, 16)])
    in_process(multi_head_gate="wrong gradient")
    prove(block(), [(1, 4, 64, 64)])
    assert on_kernels(block(), (1, 4, 16, 48)) == {"gated_feed_forward"}
    assert on_kernels(block(), (1, 4, 32, 48)) == {"gated_feed_forward", "tensor_sum"}


def test_other_ranks_adopt_the_report_and_an_unwritable_cache_loses_nothing(in_process, tmp_path):
    in_process(tensor_sum="slow")
    (tmp_path / "cache").touch()
    report = pickle.loads(pickle.dumps(prove(block(), [SHAPE])))
    assert "MTSNET_CACHE" in report.lines()[-1]
    forget()
    assert not on_kernels(block())
    report.adopt()
    assert on_kernels(block()) == ALL - {"tensor_sum"}


@pytest.mark.parametrize("content", [b"", b"[{}, [[1]]]", b"\xff\x00"])
def test_a_damaged_verdict_is_measured_again(in_process, content):
    in_process()
    prove(block(), [SHAPE])
    for path in verdicts.folder().iterdir():
        path.write_bytes(content)
    forget()
    assert not on_kernels(block())
    prove(block(), [SHAPE])
    assert on_kernels(block()) == ALL


def test_a_users_own_network_is_left_as_it_was(monkeypatch):
    tried = []
    monkeypatch.setattr(proof, "_run_trials", lambda calls, device: tried.extend(calls) or [])
    named, too_wide = MHG(4, backend="torch"), MTS(4, 4, [80], 1)
    network = nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(), MHG(4, 2), named.eval(), too_wide, nn.Dropout())
    before, state = copy.deepcopy(network), torch.get_rng_state()
    assert "windows of up to 64" in prove(network, [SHAPE]).notes[0]
    assert len(tried) == 2 and len({call.layer for call in tried}) == 1
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, network.state_dict().values(), before.state_dict().values()))
    assert [one.training for one in network.modules()] == [one.training for one in before.modules()]
    assert prove(nn.Conv2d(4, 4, 1), [SHAPE]).lines() == prove(MHG(4, device="meta"), [SHAPE]).lines() == []


def test_a_compiled_network_goes_by_the_stored_verdict(in_process):
    in_process(tensor_sum="slow")
    network, graphs = block(), []
    prove(network, [SHAPE, (1, 4, 64, 64)])
    forget()
    torch.compiler.reset()

    def keep(graph, _):
        graphs.append(graph.print_readable(print_output=False))
        return lambda *arguments: [torch.zeros(SHAPE)]

    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend=keep)
    compiled(torch.rand(2, 4, 32, 16)), compiled(torch.rand(3, 4, 16, 48))
    (graph,) = graphs
    assert "'triton', 'multi_head_gate'" in graph and "'tensor_sum'" not in graph and "checkpoint" in graph


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_holds_the_plain_definition(in_process, strict):
    in_process()
    gate = MHG(4)
    prove(gate, [SHAPE])
    assert on_kernels(gate)
    targets = {str(node.target) for node in torch.export.export(gate, (torch.rand(SHAPE),), strict=strict).graph.nodes}
    assert "aten.conv2d.default" in targets and not any("mtsnet" in one or "checkpoint" in one for one in targets)


def test_info_check_serves_restore(in_process, mtsnet, tmp_path, monkeypatch):
    in_process(tensor_sum="one wrong value")
    monkeypatch.setattr("mtsnet_arch.inference.devices.require_precision", lambda *_: None)
    network = MTSNet(4, [1], 2, window_sizes=[16], num_terms=1, stem_window_sizes=[16], stem_terms=1)
    save_network(network, tmp_path / "small.safetensors")
    assert "info --check" in mtsnet("info", "-w", "small.safetensors")
    printed = mtsnet("info", "--check", "-w", "small.safetensors", "--size", 16, "--batch", 2)
    rows = [line.split() for line in printed.splitlines() if line.startswith("multi_head_gate ")]
    assert [row[3:5] + row[6:] for row in rows] == [
        ["2x16x16", "bfloat16", "3.00x", "3.00x", "triton"],
        ["1x16x16", "float32", "3.00x", "-", "triton"],
    ]
    assert "tensor_sum in bfloat16: the kernels were wrong" in printed and "The Card" in printed
    forget()
    image = torch.rand(1, 3, 5, 21)
    assert on_kernels(lambda x: restore(network, x), image.shape) == ALL - {"tensor_sum"}
    assert_close(restore(network, image), restore(set_backend(network, "torch"), image), 2e-5)


def test_info_check_without_a_card(mtsnet, monkeypatch):
    monkeypatch.setattr(verdicts, "CARD_TYPE", "cuda")
    with pytest.raises(SystemExit, match="needs an NVIDIA card"):
        mtsnet("info", "--check", "--device", "cpu")
