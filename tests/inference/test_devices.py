"""Diagnoses of machines that the tests pretend to be."""

import logging
import os

import pytest
import torch

from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import devices
from mtsnet_arch.kernels.cuda import installation

CPU, CARD = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(files=(), cuda="13.2", hip=None, capability=None, **environment):
        for name in (*devices.VISIBILITY, *devices.ALLOCATIONS, "SLURM_JOB_ID"):
            monkeypatch.delenv(name, raising=False)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        for name in files:
            (tmp_path / name).touch()
        (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19")
        monkeypatch.setattr(installation, "DRIVER_FILE", tmp_path / "version")
        monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(capability is not None))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "The Card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])

    return pretend


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"files": ["nvidia0"]}, "CUDA 13.2, cannot start it with driver 535.104.05; update the driver"),
        ({"files": ["nvidia0"], "CUDA_VISIBLE_DEVICES": "7"}, "CUDA_VISIBLE_DEVICES=7 names a card"),
        ({"files": ["nvidia3"], "cuda": None}, "built without CUDA; install"),
        ({"files": ["nvidia0"], "SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}, "update the driver"),
        ({"SLURM_JOB_ID": "1", "SLURM_STEP_GPUS": "0"}, "Slurm allocated a GPU"),
        ({"files": ["kfd"], "SLURM_JOB_GPUS": "0"}, "AMD card.*install a build"),
        ({"files": ["kfd"], "cuda": None, "hip": "7.0"}, "AMD card.*groups render"),
        ({"capability": (7, 0)}, "The Card is sm_70, .* needs sm_75 or newer; install"),
    ],
    ids=str,
)
def test_a_card_that_torch_cannot_use(machine, monkeypatch, facts, message):
    machine(**facts)
    assert "\n" not in devices.unusable_card()
    with pytest.raises(InputError, match=message):
        devices.choose_device("cuda")
    said = []
    monkeypatch.setattr(logging.getLogger("mtsnet_arch"), "warning", said.append)
    assert devices.choose_device("cpu") == CPU and not said
    assert devices.choose_device() == CPU
    assert said == [f"Running on the CPU: {devices.unusable_card()}."]


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"files": ["nvidiactl", "kfd"]},
        {"files": ["nvidia0"], "CUDA_VISIBLE_DEVICES": ""},
        {"files": ["nvidia0"], "CUDA_VISIBLE_DEVICES": "-1"},
        {"files": ["nvidia0"], "SLURM_JOB_ID": "1"},
        {"files": ["nvidia0"], "capability": (7, 5)},
        {"files": ["nvidia0"], "capability": (13, 0)},
        {"files": ["kfd"], "cuda": None, "hip": "7.0", "capability": (9, 4)},
    ],
    ids=str,
)
def test_no_complaint_where_there_is_no_card_or_it_works(machine, facts):
    machine(**facts)
    assert devices.unusable_card() is None


def test_emulated_bfloat16_is_refused(machine):
    machine(capability=(7, 5))
    with pytest.raises(InputError, match="The Card only emulates bfloat16; use float16"):
        devices.in_precision("bfloat16", CARD)
    devices.require_precision("float16", CARD)
    machine(capability=(8, 0))
    devices.require_precision("bfloat16", CARD)


def test_what_runs_where(machine, monkeypatch):
    machine(capability=(9, 0))
    assert devices.what_runs_on(CARD) == "Running on The Card."
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "BasicSR cannot train on Apple's GPU" in devices.what_runs_on(CPU)
    assert "plain PyTorch" in devices.what_runs_on(torch.device("mps"))


@pytest.mark.parametrize(("disk", "is_moved"), [("nfs4", True), ("lustre", True), ("ext4", False)])
def test_tritons_cache_leaves_a_shared_disk(monkeypatch, tmp_path, disk, is_moved):
    cache = pytest.importorskip("triton").knobs.cache
    mounts = rf"""disk / ext4 rw 0 0
        server:/all {tmp_path}/our\040homes {disk} rw 0 0"""
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(installation, "MOUNTS_FILE", tmp_path / "mounts")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TRITON_HOME", str(tmp_path / "our homes/me"))
    chosen = str(tmp_path / "our homes/chosen")
    monkeypatch.setenv("TRITON_CACHE_DIR", chosen)
    installation.keep_cache_local()
    assert cache.dir == chosen

    del os.environ["TRITON_CACHE_DIR"]
    installation.keep_cache_local()
    local = tmp_path / f"mtsnet-triton-{os.getuid()}"
    assert cache.dir == str(local if is_moved else tmp_path / "our homes/me/.triton/cache")
    if is_moved:  # a folder that others may write to is passed over
        local.chmod(0o777)
        del os.environ["TRITON_CACHE_DIR"]
        installation.keep_cache_local()
        assert cache.dir.startswith(str(local)) and cache.dir != str(local)
