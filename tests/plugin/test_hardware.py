"""What a run makes of the cards that it finds. The cards are made up, and no step runs on one."""

import importlib
import logging
import sys

import pytest
import torch
from basicsr.utils.logger import initialized_logger
from torch.overrides import TorchFunctionMode

from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import devices
from mtsnet_arch.ops.proof import Report
from mtsnet_arch.plugin.options.faults import Faults
from mtsnet_arch.plugin.options.loading import load_options
from mtsnet_arch.plugin.patches import steps
from mtsnet_arch.plugin.patches.models import Supervision
from mtsnet_arch.plugin.run.cluster import require_a_card_each
from mtsnet_arch.plugin.run.hardware import settle_device
from tests.helpers import log_of, weights
from tests.plugin.conftest import STAGES, STOCK

without_a_card = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a card")


@pytest.fixture
def settle(options, monkeypatch):
    def on_four_cards(*overrides, has_ranks=False, capability=(9, 0)):
        made_up = {
            "is_available": True,
            "device_count": 4,
            "get_device_capability": capability,
            "get_device_name": "T4",
        }
        for name, answer in made_up.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(devices, "unusable_card", lambda: None)
        loaded = load_options(options, overrides, True, faults := Faults(options))
        faults.refuse_any()
        return " ".join(settle_device(loaded, has_ranks, True)), loaded.num_gpu

    return on_four_cards


def test_several_cards_need_ranks(settle):
    with pytest.raises(InputError, match=r"num_gpu is 2.*torchrun --nproc-per-node=2"):
        settle("num_gpu=2")
    assert settle("num_gpu=2", has_ranks=True) == settle("num_gpu=1") == ("", 1)
    note, used = settle("num_gpu=auto")
    assert "one of 4 cards" in note and used == 1


def test_a_card_that_emulates_bfloat16_is_refused(settle):
    with pytest.raises(InputError, match="train:precision: T4 only emulates bfloat16; use float16"):
        settle("num_gpu=1", "train:precision=bfloat16", capability=(7, 5))


@without_a_card
def test_a_model_that_needs_cuda_is_accepted_only_with_a_card(train, settle):
    with pytest.raises(SystemExit, match=r"^[^\n]*RealESRGANModel needs CUDA[^\n]*$"):
        train("model_type=RealESRGANModel")
    assert settle("model_type=RealESRGANModel", "num_gpu=1", "l1_gt_usm=true", "gt_size=256") == ("", 1)


def test_ranks_may_not_share_a_card():
    require_a_card_each(["n1 a", "n1 b", "n2 a"])
    with pytest.raises(InputError, match=r"3 ranks on n2 share 2 card.*--nproc-per-node.* to 2"):
        require_a_card_each(["n1 a", "n2 a", "n2 b", "n2 a"])


@without_a_card
def test_a_card_that_was_allocated_but_cannot_be_used_is_not_replaced_by_the_cpu(train, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(SystemExit, match="or set num_gpu: 0"):
        train("num_gpu=1")
    assert "Running on the CPU" in train("train:total_iter=1")


@without_a_card
def test_a_mac_is_told_what_runs_where(train, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "unusable_card", lambda: None)
    overrides = "num_gpu=1", "datasets:train:prefetch_mode=cuda", "datasets:train:pin_memory=true", "train:total_iter=1"
    assert "BasicSR cannot train on Apple's GPU" in train(*overrides)


def test_rocm_does_not_search_at_each_new_size(train_either, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    train_either("train:total_iter=1")
    assert not torch.backends.cudnn.benchmark


@pytest.mark.parametrize("overrides", [(*STAGES, "train:accumulation_steps=2", "train:grad_clip=1"), STOCK])
def test_a_step_reads_from_the_device_once(train, monkeypatch, overrides):
    reads, begun = {}, [0]

    class Listening(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            is_read = getattr(function, "__name__", "") in ("item", "tolist", "__bool__", "__float__", "cpu", "numpy")
            if is_read and arguments[0].is_floating_point():
                reads[begun[-1]] = reads.get(begun[-1], 0) + 1
            return function(*arguments, **keywords or {})

    update = Supervision.update_learning_rate
    monkeypatch.setattr(Supervision, "update_learning_rate", lambda *a, **k: (begun.append(a[1]), update(*a, **k)))
    with Listening():
        train(*overrides, "network_g:backend=torch", "val=~", "logger:print_freq=9", "logger:save_checkpoint_freq=9")
    assert [reads[step] for step in range(1, 6)] == [1] * 5


@pytest.mark.parametrize(
    ("overrides", "shapes", "precision"),
    [
        (STOCK, [(2, 3, 16, 16)], torch.float32),
        (
            (*STAGES, "train:accumulation_steps=2", "train:precision=bfloat16"),
            [(1, 3, 8, 8), (1, 3, 12, 12)],
            torch.bfloat16,
        ),
    ],
)
def test_the_kernels_are_proven_once_at_the_runs_shapes_before_any_step(
    train, monkeypatch, overrides, shapes, precision
):
    events, judge = [], steps.Steps.judge
    monkeypatch.setattr(steps, "prove", lambda _, *asked: (events.append(asked), Report(notes=["A verdict."]))[1])
    monkeypatch.setattr(steps.Steps, "judge", lambda *given: (events.append("step"), judge(*given))[1])
    assert train(*overrides).count("INFO: A verdict.") == 1
    assert events == [(shapes, precision)] + ["step"] * 7


def test_our_model_proves_the_kernels_under_basicsrs_own_script(options, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "prove", lambda *_: Report(notes=["A verdict."]))
    monkeypatch.setattr(sys, "argv", ["train.py", "-opt", str(options)])
    monkeypatch.setattr(logging.getLogger("basicsr"), "handlers", [])
    initialized_logger.clear()
    importlib.import_module("basicsr.train").train_pipeline(str(tmp_path))
    assert log_of(tmp_path).count("A verdict.") == 1 and weights(tmp_path, step="best").isfinite().all()
