import logging
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

# The tests run side by side, and a thread that spun while it waited would take another's core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data, released weights and the plain reference."""
    if not os.environ.get("MTSNET_TEST_DATA"):
        pytest.skip("MTSNET_TEST_DATA is not set")
    return Path(os.environ["MTSNET_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "reference/plain_mtsnet.py")))


@pytest.fixture
def mtsnet(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in `tmp_path`. Returns what it printed; a refusal raises SystemExit."""
    from mtsnet_arch.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        # BasicSR sets up its log file once per process.
        if "basicsr.utils.logger" in sys.modules:
            sys.modules["basicsr.utils.logger"].initialized_logger.clear()
        for name in ("basicsr", "mtsnet_arch"):
            monkeypatch.setattr(logging.getLogger(name), "handlers", [])
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            if stop.code:
                raise
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def identity(tmp_path):
    """A file of weights whose network returns its input."""
    from mtsnet_arch import MTSNet, save_network

    network = MTSNet(4, [1], window_sizes=[4], stem_window_sizes=[4], stem_terms=1)
    for parameter in network.head.parameters():
        parameter.data.zero_()
    save_network(network, tmp_path / "identity.safetensors")
    return tmp_path / "identity.safetensors"
