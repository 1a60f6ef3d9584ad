"""Bad steps, damaged pictures and crashes, under our model and under BasicSR's."""

import math
import os
import re
import shutil

import pytest
import torch
from basicsr.models.sr_model import SRModel

from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.plugin.patches.steps import Steps
from mtsnet_arch.plugin.run.scoring import Scorer
from tests.helpers import log_of, photo, save, weights
from tests.plugin.conftest import STOCK

RARE_SAVES = "logger:save_checkpoint_freq=100"


@pytest.fixture
def poison(monkeypatch):
    """Makes the input of the given steps not finite."""

    def apply(steps):
        feed = SRModel.feed_data

        def poisoned(model, data):
            feed(model, data | {"lq": data["lq"] * math.nan} if model.is_train and model.step in steps else data)

        monkeypatch.setattr(SRModel, "feed_data", poisoned)

    return apply


def test_one_bad_step_is_skipped(train_either, tmp_path, poison):
    poison({3})
    assert "Iteration 3 is skipped" in train_either("logger:save_checkpoint_freq=1")
    assert torch.equal(weights(tmp_path, step=3), weights(tmp_path, step=2))
    assert weights(tmp_path).isfinite().all() and not torch.equal(weights(tmp_path), weights(tmp_path, step=3))


def test_several_bad_steps_stop_the_run_with_its_state(train_either, tmp_path, poison):
    poison(range(4, 99))
    with pytest.raises(SystemExit, match="5 iterations in a row"):
        train_either("train:total_iter=20")
    assert torch.equal(weights(tmp_path, step=8), weights(tmp_path, step=3))
    assert sorted(path.stem for path in tmp_path.glob("experiments/run/training_states/*")) == ["3", "6", "8"]


def test_a_rate_that_diverges_is_stopped_with_finite_weights(train_either, tmp_path):
    with pytest.raises(SystemExit, match="2 iterations in a row"):
        train_either("train:optim_g={type: SGD, lr: 1.0e+30}", "train:max_skipped_steps=2")
    assert weights(tmp_path, step=3).isfinite().all()


def test_a_skipped_step_leaves_batch_norms_as_they_were(train_either, own_file, tmp_path, poison):
    normed = """
        @ARCH_REGISTRY.register()
        def Normed():
            return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3))
    """
    poison({2})
    train_either(own_file("normed.py", normed), "network_g={type: Normed}", "logger:save_checkpoint_freq=1")
    assert torch.equal(weights(tmp_path, step=2), weights(tmp_path, step=1)) and weights(tmp_path).isfinite().all()


@pytest.mark.parametrize(
    ("owner", "method", "error", "saved"),
    [
        (Steps, "judge", torch.OutOfMemoryError, 4),
        (Steps, "begin_step", KeyboardInterrupt, 5),
        (Scorer, "score", OSError, 5),
    ],
)
def test_any_failure_saves_the_steps_done(train_either, tmp_path, monkeypatch, owner, method, error, saved):
    overrides, original = (RARE_SAVES, "val:val_freq=5"), getattr(owner, method)
    train_either(*overrides, "name=unbroken")

    def failing(self, *arguments):
        if self.step == 5:
            raise error("as if by chance")
        return original(self, *arguments)

    with monkeypatch.context() as patched, pytest.raises((error, SystemExit)):
        patched.setattr(owner, method, failing)
        train_either(*overrides)
    assert f"Iteration {saved} is saved" in log_of(tmp_path)
    train_either(*overrides, resume=True)
    assert torch.equal(weights(tmp_path), weights(tmp_path, "unbroken"))


@pytest.mark.parametrize("kept_bytes", [200, 3], ids=["cut short", "no header"])
def test_one_damaged_picture_is_named_once_and_the_run_resumes_exactly(train_either, tmp_path, kept_bytes):
    os.truncate(tmp_path / "data/lq/2.png", kept_bytes)
    log = train_either()
    assert len(re.findall(r"lq/2\.png.*Another image of pairs stands in", log)) == 1
    assert re.search(r"lq/2\.png.*The scores on held leave it out", log) and "Traceback" not in log
    expected = weights(tmp_path)
    (tmp_path / "experiments/run/training_states/6.state").unlink()
    train_either("datasets:train:num_worker_per_gpu=1", resume=True)
    assert torch.equal(weights(tmp_path), expected)


def test_many_damaged_pictures_stop_the_run_with_its_steps_saved(train_either, tmp_path):
    for name in "34":
        os.truncate(tmp_path / f"data/gt/{name}.png", 200)
    in_order = "datasets:train:use_shuffle=false", "datasets:train:batch_size_per_gpu=1", "val=~"
    with pytest.raises(SystemExit, match=r"^error: data set pairs: 2 of its 5 .*gt/3\.png.*gt/4\.png[^\n]*$"):
        train_either(*in_order, RARE_SAVES, "datasets:train:num_worker_per_gpu=1")
    (state,) = tmp_path.glob("experiments/run/training_states/*")
    assert f"iter:       {state.stem}" in log_of(tmp_path) and int(state.stem) >= 3


def test_a_damaged_image_in_an_lmdb_is_named_and_one_lmdb_serves_two_sets_and_a_worker(train_either, tmp_path):
    prepare([tmp_path / "data/gt"], [tmp_path / "data/lq"], tmp_path / "whole", Recipe(compress=False))
    shutil.copytree(tmp_path / "whole", tmp_path / "db")
    content = (tmp_path / "db/gt.lmdb/data.mdb").read_bytes()
    row = photo(32, 40, 3)[10, :, ::-1].tobytes()
    assert content.count(row) == 1
    (tmp_path / "db/gt.lmdb/data.mdb").write_bytes(content.replace(row, bytes(len(row))))
    roots = [f"datasets:{phase}:dataroot_{side}=db/{side}.lmdb" for phase in ("train", "val") for side in ("gt", "lq")]
    assert re.search(r"gt\.lmdb/3\.png.*stands in", train_either(*roots, "datasets:train:num_worker_per_gpu=1"))


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ((8, 8), r"gt/9\.png is 8x8, smaller than gt_size 16.*MTSPairedDataset"),
        ((32, 30), r"lq/9\.png is 30x30, which does not agree with scale 1"),
        ((32, None), r"gt/9\.png has no partner"),
    ],
)
def test_what_the_stock_data_set_would_fail_on_is_refused_before_the_first_step(train, tmp_path, sides, message):
    for folder, side in zip(("gt", "lq"), sides, strict=True):
        if side:
            save(tmp_path / f"data/{folder}/9.png", photo(side, side))
    with pytest.raises(SystemExit, match=message):
        train(*STOCK)
    assert not (tmp_path / "experiments/run").exists()


def test_the_stock_data_set_ignores_other_files(train, tmp_path):
    (tmp_path / "data/gt/Thumbs.db").touch()
    assert "Training on 5 images" in train(*STOCK, "train:total_iter=1")
