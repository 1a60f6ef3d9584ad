"""The two commands that check the Triton kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
HASTEN = "import sys\nif '--multiprocessing-fork' in sys.orig_argv: import tests.kernels.checking"


def run(script, folder, *arguments, **environment):
    command = [sys.executable, ROOT / script, *arguments, "--json", folder / "results.json"]
    process = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)
    assert (folder / "results.json").exists(), process.stderr
    return process, json.loads((folder / "results.json").read_text())


def test_the_papers_width_compiles_for_sm_90(tmp_path):
    arguments = ["--architectures", "90", "--widths", "56", "--precisions", "bfloat16"]
    process, rows = run("scripts/compile_triton.py", tmp_path, *arguments)
    assert process.returncode == 0
    assert all(row["fits"] and row["registers"] > 0 and row["spilled"] == 0 for row in rows)
    forward = {"gate_forward", "spatial_products"}
    assert {row["kernel"] for row in rows} >= forward | {"sides_backward", "input_backward", "sum_diagonal_blocks"}


def test_the_benchmark_needs_only_torch_and_triton(tmp_path, shared):
    for package in ("basicsr", "numba", "safetensors", "cv2", "pydantic", "platformdirs"):
        (tmp_path / f"{package}.py").write_text(f"raise ImportError('{package} is not installed')")
    (tmp_path / "sitecustomize.py").write_text(HASTEN)
    process, report = run(
        "benchmarks/gpu.py", tmp_path, "--tiny", PYTHONPATH=os.pathsep.join(map(str, [tmp_path, ROOT]))
    )
    assert process.returncode == 0, process.stdout
    cases = report["cases"]
    assert {case["status"] for case in cases.values()} == {"passed"}
    assert all(name in process.stdout for name in cases)
    assert 0 < cases["check tensor_sum 4 bfloat16"]["error"] < cases["check tensor_sum 4 bfloat16"]["limit"]
    training = cases["time 1-block network, training"]
    assert set(training["milliseconds"]) == {"triton", "definition", "eager", "compiled"}
    assert training["saved_megabytes"]["triton"] < training["saved_megabytes"]["eager"]


STAND_IN_CASES = """
import os
Setup = str
def list_cases(setup):
    passing = lambda: {"status": "passed"}
    return {"raises": lambda: 1 / 0, "dies": lambda: os._exit(1), "passes": passing, "left out": passing}
def run_case(case):
    return case()
"""


def test_a_failing_case_does_not_stop_the_benchmark(tmp_path, monkeypatch):
    from benchmarks import gpu

    (tmp_path / "gpu_cases.py").write_text(STAND_IN_CASES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # so that it is put back
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--tiny", "--only", "es", "--json", str(tmp_path / "results.json")])
    assert gpu.main() == 1
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert [case["status"] for case in cases.values()] == ["failed", "failed", "passed"]
