"""A resumed run is exact if its options are unchanged, and obeys them if they are not."""

import math
import os
import re
import shutil

import pytest
import torch

from mtsnet_arch.plugin.options.files import read_option_file
from mtsnet_arch.plugin.run.stream import SeededSamples
from tests.helpers import log_of, weights
from tests.plugin.conftest import STAGES, STOCK, files_in

COSINE = "train:scheduler={type: CosineAnnealingRestartLR, periods: [3], eta_min: 1e-7}"
SOAP = ("train:optim_g={type: SOAP, lr: 1e-3, interval: 4}",)


def logged_rates(log):
    return {int(step): float(rate) for step, rate in re.findall(r"iter: +(\d+), lr:\((\S+?),", log)}


@pytest.mark.parametrize("extra", [STAGES, ("train:precision=float16", "manual_seed=~"), STOCK, SOAP])
def test_resuming_before_a_milestone_or_a_stage_changes_nothing(train, tmp_path, extra):
    train(*extra, "train:warmup_iter=2", "logger:save_checkpoint_freq=1")
    expected = weights(tmp_path)
    for last_kept in (5, 4, 3):
        for state in tmp_path.glob(f"experiments/run/training_states/[{last_kept + 1}-6].state"):
            state.unlink()
        train(*extra, "train:warmup_iter=2", "logger:save_checkpoint_freq=100", resume=True)
        assert torch.equal(weights(tmp_path), expected)
    assert not list(tmp_path.glob("experiments/*archived*"))


@pytest.mark.parametrize("victim", ["training_states/6.state", "models/net_g_6.pth"])
def test_a_truncated_checkpoint_is_passed_over(train, tmp_path, victim):
    train()
    expected = weights(tmp_path)
    os.truncate(tmp_path / "experiments/run" / victim, 1000)
    assert re.search(rf"{victim} is missing or damaged; resuming from .*3\.state", train(resume=True))
    assert torch.equal(weights(tmp_path), expected)


def test_a_run_with_no_whole_checkpoint_is_not_started_over(train, tmp_path):
    train()
    for state in tmp_path.glob("experiments/run/training_states/*"):
        os.truncate(state, 10)
    with pytest.raises(SystemExit, match="no checkpoint"):
        train(resume=True)


def test_a_new_rate_and_schedule_take_effect_and_are_listed_and_filed(train_either, tmp_path):
    train_either(COSINE, "train:total_iter=3")
    changed = "train:scheduler:periods=[100]", "train:optim_g:lr=5e-4", "train:optim_g:weight_decay=0.25"
    log = train_either(COSINE, *changed, resume=True)
    expected = {step: 1e-7 + (5e-4 - 1e-7) * (1 + math.cos(math.pi * (step - 1) / 100)) / 2 for step in (4, 5, 6)}
    assert logged_rates(log) == pytest.approx(expected, rel=1e-3)
    assert "train:optim_g:lr: 0.001 -> 0.0005" in log and "periods: [3] -> [100]" in log and "past the sch" not in log
    run = tmp_path / "experiments/run"
    assert torch.load(run / "training_states/6.state")["optimizers"][0]["param_groups"][0]["weight_decay"] == 0.25
    filed = [
        read_option_file(run / name)["train"]["optim_g"]["lr"] for name in ("run.yml", "earlier_options/until_3.yml")
    ]
    assert filed == [5e-4, 1e-3]


def test_steps_past_the_schedule_are_counted_at_the_start(train):
    train(COSINE, "train:total_iter=4")
    assert re.search(r"2 of the steps lie past the schedule.*periods.*iter: +5,", train(COSINE, resume=True), re.DOTALL)


def test_the_rate_reaches_the_files_after_a_warm_up(train_either):
    rates = logged_rates(train_either("train:warmup_iter=2"))
    assert rates == {1: 5e-4, 2: 1e-3, 3: 1e-3, 4: 1e-3, 5: 5e-4, 6: 5e-4}


def test_the_filed_options_resume_their_run_and_list_no_change(train, mtsnet, tmp_path):
    train("manual_seed=~", *STAGES)
    expected = weights(tmp_path)
    (tmp_path / "experiments/run/training_states/6.state").unlink()
    assert "Changed since" not in mtsnet("train", "-opt", "experiments/run/run.yml", "--auto_resume")
    assert torch.equal(weights(tmp_path), expected) and not (tmp_path / "experiments/run/earlier_options").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train:optim_g:type=SGD", "train:optim_g:type is SGD, but the checkpoint was trained with AdamW"),
        ("train:optim_g:type=Adam", "train:optim_g:type is Adam"),
        ("train:optim_g:amsgrad=true", "train:optim_g: it keeps .*max_exp_avg_sq"),
        ("network_g:embed_dim=8", r"network_g cannot be resumed: .*net_g_3\.pth"),
        ("network_g:img_range=2", "img_range is 1.0 in the weights"),
        ("train:total_iter=2", "train:total_iter is 2, but the checkpoint is of iteration 3"),
        ("path:pretrain_network_g=denoise", "path:pretrain_network_g has changed"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused_by_its_key(train, tmp_path, change, message):
    train("train:total_iter=3", "val=~")
    before = files_in(tmp_path / "experiments")
    with pytest.raises(SystemExit, match=message):
        train(change, resume=True)
    assert files_in(tmp_path / "experiments") == before


def test_another_optimiser_is_refused_for_a_state_that_records_no_options(train, tmp_path):
    train("train:total_iter=3")
    state = torch.load(path := tmp_path / "experiments/run/training_states/3.state")
    torch.save({key: state[key] for key in ("epoch", "iter", "optimizers", "schedulers")}, path)  # as BasicSR's
    (tmp_path / "experiments/run/run.yml").unlink()
    with pytest.raises(SystemExit, match="train:optim_g: it keeps"):
        train("train:optim_g:type=SGD", resume=True)


def test_new_multipliers_take_effect_and_each_parameter_keeps_its_moments(train, tmp_path):
    train("train:total_iter=4", "val=~")
    unbroken, before = (torch.load(tmp_path / f"experiments/run/models/net_g_{step}.pth")["params"] for step in (4, 3))
    (tmp_path / "experiments/run/training_states/4.state").unlink()
    train("train:total_iter=4", "val=~", "train:lr_multipliers={blocks: 0}", resume=True)
    for key, value in torch.load(tmp_path / "experiments/run/models/net_g_4.pth")["params"].items():
        assert torch.equal(value, (before if key.startswith("blocks") else unbroken)[key]), key


def test_another_batch_size_or_seed_takes_effect_and_no_sample_is_skipped(train, monkeypatch):
    drawn, draw = [], SeededSamples.__getitem__
    monkeypatch.setattr(
        SeededSamples, "__getitem__", lambda self, one: (drawn.append((self.seed, one[0])), draw(self, one))[1]
    )
    train("train:total_iter=3", "val=~")
    drawn.clear()
    train("datasets:train:batch_size_per_gpu=1", "manual_seed=4", "val=~", resume=True)
    assert drawn[:3] == [(4, 6), (4, 7), (4, 8)]


def test_another_runs_state_is_continued_from_the_weights_beside_it(train_either, tmp_path):
    train_either()
    before = files_in(tmp_path / "experiments/run")
    train_either("name=branch", "path:resume_state=experiments/run/training_states/3.state")
    assert (
        torch.equal(weights(tmp_path, "branch"), weights(tmp_path)) and files_in(tmp_path / "experiments/run") == before
    )
    shutil.copy(tmp_path / "experiments/run/training_states/3.state", tmp_path / "data")
    with pytest.raises(SystemExit, match=r"path:resume_state: .*needs the weights of its step, .*net_g_3\.pth"):
        train_either("name=lost", "path:resume_state=data/3.state")


def test_a_runs_own_state_is_continued_only_if_nothing_later_would_be_replaced(train, tmp_path):
    train()
    with pytest.raises(SystemExit, match=r"path:resume_state is not .*6\.state"):
        train("path:resume_state=experiments/run/training_states/3.state")
    train("path:resume_state=experiments/run/training_states/6.state", "train:total_iter=7")
    assert "iter:       7" in log_of(tmp_path) and not list(tmp_path.glob("experiments/*archived*"))


def test_a_gan_resumes_exactly(train, tmp_path):
    gan = (
        "model_type=ESRGANModel",
        "network_d={type: UNetDiscriminatorSN, num_in_ch: 3, num_feat: 2}",
        "train:optim_d={type: Adam, lr: 1e-3}",
        "train:gan_opt={type: GANLoss, gan_type: vanilla}",
        "train:net_d_iters=1",
    )
    train(*gan)
    expected = weights(tmp_path)
    (tmp_path / "experiments/run/training_states/6.state").unlink()
    train(*gan, resume=True)
    assert torch.equal(weights(tmp_path), expected)


def test_a_models_own_schedule_resumes_exactly(train, own_file, tmp_path):
    model = """
        @MODEL_REGISTRY.register()
        class Decaying(MODEL_REGISTRY.get("SRModel")):
            def setup_schedulers(self):
                self.schedulers.append(torch.optim.lr_scheduler.ExponentialLR(self.optimizer_g, 0.5))
    """
    own = own_file("decaying.py", model), "model_type=Decaying"
    train(*own, "train:total_iter=3")
    assert logged_rates(train(*own, resume=True)) == pytest.approx(
        {n: 1e-3 / 2 ** (n - 1) for n in (4, 5, 6)}, rel=1e-3
    )
