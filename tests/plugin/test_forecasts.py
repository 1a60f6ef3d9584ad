"""What a run says of its time, memory and batch, before it starts and as it goes."""

import re
import time
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtsnet_arch import MTSNet
from mtsnet_arch.plugin.patches import pipeline
from mtsnet_arch.plugin.run import trial
from tests.helpers import TINY
from tests.plugin.conftest import STAGES, files_in


@pytest.fixture
def clock(monkeypatch):
    """A second passes for each pixel that the network takes."""
    pixels, forward = [], MTSNet.forward
    monkeypatch.setattr(MTSNet, "forward", lambda self, x: (pixels.append(x[:, 0].numel()), forward(self, x))[1])
    for module in (pipeline, trial):
        fake = SimpleNamespace(monotonic=lambda: sum(pixels), perf_counter=lambda: sum(pixels), time=time.time)
        monkeypatch.setattr(module, "time", fake)


def test_the_time_left_follows_the_stages(train, clock):
    log = train(*STAGES, "val=~", "train:total_iter=7")
    left = [int(minutes) * 60 + int(seconds) for minutes, seconds in re.findall(r"eta: 0:(\d+):(\d+)", log)]
    assert left[1:] == [2 * 128 + 3 * 144, 128 + 3 * 144, 3 * 144, 2 * 144, 144, 0]


def test_a_dry_run_times_every_stage_and_writes_nothing(mtsnet, options, tmp_path, clock):
    before = set(tmp_path.rglob("*"))
    printed = mtsnet("train", "-opt", options, "--dry-run", "--force_yml", *STAGES, "logger:use_tb_logger=true")
    assert set(tmp_path.rglob("*")) == before
    assert re.search(
        r"patches of 8, in batches of 2 +4 +128\.000.*\n.*patches of 12, in batches of 1 +2 +144\.0", printed
    )
    assert 4 * 128 + 2 * 144 + 2 * 5 * 32 * 40 == 3 * 3600 + 46 * 60 + 40 and "expected duration: 3:46:40" in printed
    network = MTSNet(**{key: value for key, value in TINY.items() if key != "type"})
    assert f"parameters: {sum(one.numel() for one in network.parameters()):,}" in printed
    assert 0.1 < float(re.search(r"peak memory: (\S+) GiB", printed)[1]) < 50


def test_a_dry_run_of_a_resume_counts_what_is_left_and_refuses_what_the_run_would(train, mtsnet, options, tmp_path):
    train("train:total_iter=2")
    before, dry = files_in(tmp_path), ("train", "-opt", options, "--dry-run", "--auto_resume")
    assert re.search(r"total_iter: 2 -> 6.*batches of 2 +4 ", mtsnet(*dry), re.DOTALL)
    with pytest.raises(SystemExit, match="train:optim_g:type"):
        mtsnet(*dry, "--force_yml", "train:optim_g:type=SGD")
    assert files_in(tmp_path) == before


def test_any_models_log_and_curves_show_peak_memory_and_the_rate(train_either, tmp_path):
    log = train_either("logger:use_tb_logger=true", "name=debugged")  # BasicSR would take that name for --debug
    curves = EventAccumulator(str(tmp_path / "tb_logger/debugged")).Reload()
    assert {"losses/l_pix", "grad_norm", "images_per_second", "lr"} <= set(curves.Tags()["scalars"])
    assert 0.1 < curves.Scalars("peak_memory_gib")[-1].value < 50 and log.count("peak_memory_gib") == 6
    assert [point.step for point in curves.Scalars("metrics/held/psnr")] == [3, 6]


def test_a_batch_smaller_than_the_papers_is_told_with_overrides_that_make_it_up(train):
    recipe = *STAGES, "datasets:train:paper_batch_size=4", "train:total_iter=1"
    overrides = (
        re.search(r"A batch is 2 .* the paper's 4.*--force_yml (.*)", train(*recipe))[1].replace("'", "").split()
    )
    log = train(*recipe, *overrides)
    assert "the paper's" not in log and "in batches of 4" in log and "accumulation_steps: 2" in log
