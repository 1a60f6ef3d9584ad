"""Nothing that a run produced is replaced, and what it saves is the network that it trained."""

import errno
import json
import os
import re
import time
from pathlib import Path

import pytest
import torch

from mtsnet_arch import MTSNet, load_network, save_network
from mtsnet_arch.checkpoints import read_weights
from mtsnet_arch.checkpoints.released import to_released_keys
from tests.helpers import TINY, log_of, make_pairs, photo, save, weights
from tests.plugin.conftest import STOCK, files_in

WORSENING = "train:optim_g={type: SGD, lr: 0.01, maximize: true}"
SIZES = {key: value for key, value in TINY.items() if key != "type"}


def test_launches_within_one_second_keep_every_folder_and_log(train, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "20300101_000000")
    for resume in (False, False, False, True):
        train("train:total_iter=1", "val=~", resume=resume)
    assert sorted(len(list(run.glob("*.log"))) for run in tmp_path.glob("experiments/run*")) == [1, 1, 2]


@pytest.mark.parametrize(
    "inside",
    ["path:pretrain_network_g=experiments/run/models/net_g_6.pth", "datasets:val:dataroot_lq=experiments/run/lq"],
)
def test_a_run_is_not_moved_from_under_the_launch_that_reads_it(train, tmp_path, inside):
    train()
    make_pairs(tmp_path / "experiments/run")
    before = files_in(tmp_path / "experiments")
    with pytest.raises(SystemExit, match=f"{inside.partition('=')[0]} lies in .*another name"):
        train(inside)
    assert files_in(tmp_path / "experiments") == before


def test_the_whole_part_of_a_broken_checkpoint_is_kept(train, tmp_path):
    train()
    whole = (tmp_path / "experiments/run/models/net_g_6.pth").read_bytes()
    os.truncate(tmp_path / "experiments/run/training_states/6.state", 10)
    train("train:optim_g:lr=0.1", resume=True)
    assert (tmp_path / "experiments/run/passed_over/net_g_6.pth").read_bytes() == whole


def test_a_full_disk_fails_loudly_and_older_files_stay_whole(train, tmp_path, monkeypatch):
    train()
    files = {path: path.read_bytes() for path in tmp_path.glob("experiments/run/*/*.*") if path.is_file()}
    write = Path.write_bytes

    def fill_up(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(SystemExit, match=r"cannot write .*net_g_latest\.pth: No space left"):
        train(resume=True)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("experiments/run/*/*.*") if path.is_file()}


@pytest.mark.parametrize(
    "changes",
    [
        (),
        ("val:metrics:more={type: calculate_psnr, crop_border: 3}",),
        ("val:metrics:psnr=~",),
        ("datasets:val:name=renamed", "datasets:val:dataroot_lq=easy"),
    ],
    ids=["unchanged", "a metric more", "another first", "another set"],
)
def test_only_a_better_network_replaces_the_best(train_either, tmp_path, changes):
    (tmp_path / "easy").symlink_to(make_pairs(tmp_path / "copy")["dataroot_lq"])
    train_either(WORSENING, "val:val_freq=2", "logger:save_checkpoint_freq=1", "train:total_iter=3")
    train_either(WORSENING, "val:val_freq=2", *changes, resume=True)
    assert torch.equal(weights(tmp_path, step="best"), weights(tmp_path, step=2))
    better = "train:optim_g={type: SGD, lr: 0.05}", "train:total_iter=12", "train:ema_decay=0"
    train_either(*better, *changes, resume=True)
    assert read_weights(tmp_path / "experiments/run/models/net_g_best.pth").card["steps"] > 6


def test_a_fine_tuning_that_only_gets_worse_keeps_its_start_as_the_best(train_either, identity, tmp_path):
    assert "@ 0 iter" in train_either(WORSENING, f"path:pretrain_network_g={identity}")
    best = load_network(tmp_path / "experiments/run/models/net_g_best.pth")
    torch.testing.assert_close(best.state_dict(), load_network(identity).state_dict(), rtol=0, atol=0)


def test_a_checkpoint_restores_at_the_scale_that_was_trained(train_either, tmp_path):
    save_network(MTSNet(**SIZES, upscale=2, upsampler="nearest+conv"), tmp_path / "x2.safetensors")
    roots = make_pairs(tmp_path / "x3", 2, 24, 3)
    data = [f"datasets:{phase}:{key}={root}" for phase in ("train", "val") for key, root in roots.items()]
    network = "network_g:upscale=3", "network_g:upsampler=nearest+conv", "path:pretrain_network_g=x2.safetensors"
    train_either(*data, *network, "scale=3", "datasets:train:gt_size=12", "train:total_iter=1")
    assert load_network(tmp_path / "experiments/run/models/net_g_1.pth").upscale == 3


def test_a_load_that_fills_little_is_refused_and_a_test_needs_all(train, score, tmp_path):
    torch.save({"params": torch.nn.Conv2d(3, 3, 1).state_dict()}, tmp_path / "other.pth")
    for command in (train, score):
        with pytest.raises(SystemExit, match=r"other\.pth.*only 0 of its"):
            command("path:pretrain_network_g=other.pth", "path:strict_load_g=false")
    state = MTSNet(**SIZES).state_dict()
    torch.save(
        {"params_ema": {key: value for key, value in state.items() if key != "head.weight"}}, tmp_path / "part.pth"
    )
    partial = "path:pretrain_network_g=part.pth", "path:strict_load_g=false"
    with pytest.raises(SystemExit, match=r"does not fill head\.weight"):
        score(*partial)
    log = train(*partial, "train:total_iter=1", "train:lr_multipliers={head: 0}")
    assert "its only set" in log and "Not loaded: head.weight is missing" in log
    saved = torch.load(tmp_path / "experiments/run/models/net_g_1.pth")
    assert torch.equal(saved["params"]["head.weight"], saved["params_ema"]["head.weight"])


def test_weights_that_an_update_made_infinite_are_not_saved(train_either, tmp_path):
    blowing_up = "train:optim_g={type: SGD, lr: 1e38}", "train:pixel_opt:loss_weight=1e9"
    with pytest.raises(SystemExit, match="is not finite at iteration 1, so no checkpoint"):
        train_either(*blowing_up, "logger:save_checkpoint_freq=1")
    assert not list(tmp_path.glob("experiments/run/*/*.*"))


def test_a_card_tells_the_training_and_whose_weights_began_it(train, tmp_path):
    torch.save({"params": to_released_keys(MTSNet(**SIZES).state_dict())}, tmp_path / "authors.pth")
    noise = "type=MTSGaussianNoiseDataset", "dataroot_lq=~", "sigma_type=random", "sigma_range=[5,50]"
    overrides = [f"datasets:train:{one}" for one in noise]
    train(*overrides, "path:pretrain_network_g=authors.pth", "train:total_iter=3")
    (tmp_path / "authors.pth").unlink()
    log = train(*overrides, "path:pretrain_network_g=authors.pth", resume=True)
    card = read_weights(tmp_path / "experiments/run/models/net_g_latest.pth").card
    scores = card.pop("scores")
    assert card.pop("network") == "MTSNet"
    assert card == {"task": "denoising at sigma 5 to 50", "data": ["pairs"], "steps": 6, "from_authors": True}
    assert f"{scores['held']['psnr']:.4f}" == re.findall(r"# psnr: (\S+)", log)[-1]
    train("name=fresh", "train:total_iter=1")
    assert not read_weights(tmp_path / "experiments/fresh/models/net_g_1.pth").card["from_authors"]


def test_a_test_writes_every_images_scores(score, tmp_path):
    score("datasets:val_2={name: clean, type: MTSCleanDataset, dataroot_gt: data/gt}")
    sets = json.loads((tmp_path / "results/run/scores.json").read_text())["sets"]
    assert [image["name"] for image in sets["held"]["images"]] == list("01234")
    assert sets["held"]["mean"]["psnr"] == pytest.approx(sum(image["psnr"] for image in sets["held"]["images"]) / 5)
    assert f"# psnr: {sets['held']['mean']['psnr']:.4f}" in log_of(tmp_path, kind="results")
    assert sets["clean"]["mean"] == {"psnr": None, "ssim": 1}  # JSON has no infinity


def test_a_test_that_will_fail_leaves_the_last_results(score, tmp_path):
    score()
    before = files_in(tmp_path / "results")
    os.truncate(tmp_path / "data/lq/4.png", 200)
    with pytest.raises(SystemExit, match=r"4\.png"):
        score()
    assert files_in(tmp_path / "results") == before


def test_pictures_that_share_a_stem_or_a_name_across_sets_are_all_kept(train, tmp_path):
    for suffix in ("png", "bmp"):
        save(tmp_path / f"twins/0.{suffix}", photo(16, 16))
    twins = "datasets:val_2={name: twins, type: PairedImageDataset, dataroot_gt: twins, dataroot_lq: twins}"
    train(*STOCK, twins, "val:save_img=true", "train:total_iter=1")
    assert len(list(tmp_path.glob("experiments/run/visualization/*/0*_1.png"))) == 3
