"""MTSNetModel inside BasicSR's loop."""

import math
import re

import pytest
import torch
from basicsr.models import lr_scheduler
from basicsr.models.base_model import BaseModel
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtsnet_arch import MTSCSNet, MTSNet, load_network
from mtsnet_arch.plugin.options.loading import Checked
from mtsnet_arch.plugin.options.optimisers import SCHEDULERS
from mtsnet_arch.plugin.patches.steps import Steps
from tests.helpers import log_of, photo, save, weights
from tests.plugin.conftest import STAGES

PLAIN_SGD = "train:optim_g={type: SGD, lr: 0.01}"


def test_a_run_leaves_checkpoints_curves_and_pictures(train, tmp_path):
    train("logger:use_tb_logger=true", "val:save_img=true")
    models = {path.name for path in (tmp_path / "experiments/run/models").iterdir()}
    assert models == {f"net_g_{step}.pth" for step in (3, 6, "best", "latest")}
    tags = EventAccumulator(str(tmp_path / "tb_logger/run")).Reload().Tags()
    assert {"losses/l_pix", "metrics/held/psnr", "images_per_second", "lr"} <= set(tags["scalars"])
    assert tags["images"] == ["samples/held"]
    assert Image.open(tmp_path / "experiments/run/visualization/held/comparison.png").size == (120, 32)
    assert log_of(tmp_path).count("Validation held") == 2


def test_experiments_root_is_obeyed(train, tmp_path):
    train("path:experiments_root=elsewhere/experiments", "train:total_iter=3")
    train("path:experiments_root=elsewhere/experiments", resume=True)
    assert "iter: 3" in log_of(tmp_path / "elsewhere") and not (tmp_path / "experiments").exists()


def test_stages_set_the_sizes_and_the_last_one_lasts(train, monkeypatch):
    shapes, forward = [], MTSNet.forward
    monkeypatch.setattr(MTSNet, "forward", lambda self, x: (shapes.append(x.shape), forward(self, x))[1])
    train(*STAGES, "val=~")
    assert shapes[0] == (1, 3, 12, 12)  # the trial takes the largest
    assert shapes[1:] == [(2, 3, 8, 8)] * 4 + [(1, 3, 12, 12)] * 2


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_accumulation_gives_the_whole_batchs_step(train, tmp_path, reduction):
    shared = (
        PLAIN_SGD,
        f"train:pixel_opt:reduction={reduction}",
        "datasets:train:batch_size_per_gpu=3",
        "train:total_iter=1",
    )
    train(*shared)
    train(*shared, "name=split", "train:accumulation_steps=2")
    torch.testing.assert_close(weights(tmp_path), weights(tmp_path, "split"))


def test_clipping_bounds_the_step(train, tmp_path):
    train(PLAIN_SGD, "train:grad_clip=0.05", "train:ema_decay=0", "logger:save_checkpoint_freq=1")
    assert (weights(tmp_path, step=2) - weights(tmp_path, step=1)).norm() == pytest.approx(0.01 * 0.05, rel=0.01)


@pytest.mark.parametrize("change", ["train:precision=bfloat16", "train:precision=float16", "train:compile=true"])
def test_faster_modes_follow_float32(train, tmp_path, change):
    train(PLAIN_SGD)
    with torch.compiler.set_stance(force_backend="aot_eager"):  # generating code is slow, and the networks' tests do it
        train(PLAIN_SGD, "name=fast", change)
    moved = (weights(tmp_path, step=6) - weights(tmp_path, step=3)).norm()
    assert (weights(tmp_path, "fast") - weights(tmp_path)).norm() < 0.05 * moved


def test_learning_rate_multipliers(train, tmp_path):
    train("train:lr_multipliers={stem: 0}")
    early, late = (load_network(tmp_path / f"experiments/run/models/net_g_{step}.pth", "params") for step in (3, 6))
    assert torch.equal(early.stem.conv.weight, late.stem.conv.weight)
    assert not torch.equal(early.head.weight, late.head.weight)


def rates(scheduler, steps, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedule, seen = scheduler(optimizer, **settings), []
    for _ in range(steps):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return seen


def test_cosine_schedules_follow_the_formula_and_outlast_their_periods():
    cyclic = rates(
        SCHEDULERS["CosineAnnealingRestartCyclicLR"], 9, periods=[2, 4], restart_weights=[1, 0.5], eta_mins=[0.2, 0.1]
    )
    second = [0.1 + 0.5 * 0.9 * (1 + math.cos(math.pi * step / 4)) / 2 for step in (1, 2, 3)]
    assert cyclic == pytest.approx([1, 0.6, 0.2, *second, 0.1, 0.1, 0.1])
    settings = {"periods": [2, 4], "restart_weights": [1, 0.5], "eta_min": 0.1}
    stock = rates(lr_scheduler.CosineAnnealingRestartLR, 6, **settings)
    assert rates(SCHEDULERS["CosineAnnealingRestartLR"], 9, **settings)[:6] == pytest.approx(stock)
    with pytest.raises(TypeError):
        rates(lr_scheduler.CosineAnnealingRestartLR, 9, **settings)


@pytest.mark.parametrize(("model_class", "copied"), [(BaseModel, False), (Steps, True)])
def test_the_average_follows_buffers(model_class, copied):
    model = model_class(Checked({"num_gpu": 0, "is_train": True}, None))
    model.net_g, model.net_g_ema = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    model.net_g.running_mean += 1
    model.net_g.weight.data += 1
    model.model_ema(0.75)
    assert (model.net_g_ema.weight.item(), model.net_g_ema.running_mean.item()) == (1.25, copied)


def test_validation_agrees_with_the_stock_model(train, tmp_path):
    metrics = (
        "val:metrics:y={type: calculate_psnr, crop_border: 2, test_y_channel: true}",
        "val:metrics:pt={type: calculate_ssim, crop_border: 1, test_y_channel: true}",
    )
    scores = [
        re.findall(r"# \w+: (\S+)", train(*metrics, f"name={name}", f"model_type={name}"))[:8]
        for name in ("MTSNetModel", "SRModel")
    ]
    assert len(scores[0]) == 8 and scores[0] == scores[1]


def test_validation_in_tiles_gives_the_same_score(train, tmp_path, monkeypatch):
    save(tmp_path / "large/a.png", photo(150, 300))
    large, shapes, forward = (
        ["datasets:val={name: large, type: MTSCleanDataset, dataroot_gt: large}"],
        set(),
        MTSNet.forward,
    )
    whole = re.findall(r"# \w+: (\S+)", train(*large))
    monkeypatch.setattr(MTSNet, "forward", lambda self, x: (shapes.add(x.shape[3]), forward(self, x))[1])
    assert re.findall(r"# \w+: (\S+)", train(*large, "name=tiled", "val:tile=200")) == whole and max(shapes) <= 200


def test_measurement_noise_lowers_the_score_and_the_ratio_is_logged(train):
    sensing = (
        "network_g={type: MTSCSNet, ratio: 0.5, num_blocks: 0}",
        "datasets:val={name: held, type: MTSCleanDataset, dataroot_gt: data/gt}",
    )
    logs = [train(*sensing, f"name=at{noise}", f"measurement_noise={noise}") for noise in (0, 50)]
    clean, noisy = (float(re.search(r"# psnr: (\S+)", log)[1]) for log in logs)
    assert clean > noisy + 3 and "True ratio on held: 160.00%" in logs[0]


def test_each_patch_draws_its_measurement_noise_and_validation_has_none(train, monkeypatch):
    noises, forward = [], MTSCSNet.forward
    monkeypatch.setattr(MTSCSNet, "forward", lambda *all: noises.append(all[2:]) or forward(*all))
    train(
        "network_g={type: MTSCSNet, ratio: 0.5, num_blocks: 0}",
        "datasets:val={name: held, type: MTSCleanDataset, dataroot_gt: data/gt}",
        "train:measurement_noises=[0, 51]",
        "datasets:train:batch_size_per_gpu=16",
        "datasets:train:dataset_enlarge_ratio=4",
    )
    drawn = [(255 * noise).round().flatten().tolist() for (noise,) in filter(None, noises)]
    assert noises[-1] == () and all(set(batch) == {0, 51} for batch in drawn) and drawn[-1] != drawn[-2]
