"""Real processes on loopback: signals, kills, locks, ranks and nodes."""

import os
import re
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.distributed import run as torchrun

from mtsnet_arch.plugin.run.cluster import detect_launcher, slurm_environment
from tests.helpers import REPOSITORY, free_port, log_of, weights
from tests.plugin.conftest import STAGES, STOCK, as_test_file
from tests.plugin.processes import (
    at_step,
    cap_memory,
    die,
    die_saving,
    fail,
    fork,
    fork_ranks,
    join,
    note_verdicts,
    pause,
    shorten_the_time_limit,
    signal_group,
)

PLAIN = "network_g:backend=torch"  # a new process would take seconds to load the kernels
WORKER = "datasets:train:num_worker_per_gpu=1"
RARE_SAVES = "logger:save_checkpoint_freq=1000"
KILLED = -signal.SIGKILL


@pytest.fixture
def run(options, tmp_path):
    def start(name, *overrides, ranks=1, prepare=None):
        command = "train", "-opt", options, "--auto_resume", "--force_yml", PLAIN, "train:total_iter=12", f"name={name}"
        return fork_ranks(tmp_path, ranks, *command, *overrides, prepare_last=prepare)

    return start


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_left(session):
    """Whether every process of the session is gone. One that nobody has waited for yet counts as gone."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            return False
    return True


@pytest.mark.parametrize(
    ("ranks", "stops"),
    [
        (1, [(signal.SIGTERM, 2, WORKER), (signal.SIGINT, 4, WORKER), (signal.SIGHUP, 6), (signal.SIGUSR1, 7)]),
        (2, [(signal.SIGTERM, 2), (signal.SIGINT, 6)]),
    ],
)
def test_stopped_runs_end_with_the_same_weights_and_the_same_best(run, tmp_path, ranks, stops):
    join(*run("unbroken", *STAGES, ranks=ranks))
    for number, step, *more in stops:  # only the last rank is told; step 6 is validated
        prepare = partial(at_step, step, partial(signal_group, number))
        output = join(*run("stopped", *STAGES, RARE_SAVES, *more, ranks=ranks, prepare=prepare), status=128 + number)
        assert f"Stopped by {number.name} and saved after iteration {step}." in output
        assert "Traceback" not in output and "UserWarning" not in output
    assert "@ 6 iter" in join(*run("stopped", *STAGES, ranks=ranks)) + log_of(tmp_path, "stopped")
    for step in ("latest", "best"):
        assert torch.equal(weights(tmp_path, "stopped", step), weights(tmp_path, "unbroken", step))


def test_killed_runs_end_with_the_same_weights_and_leave_no_process(run, tmp_path):
    join(*run("unbroken", *STAGES))
    (process,) = run("killed", *STAGES, WORKER, prepare=partial(at_step, 5, die))
    join(process, status=KILLED)
    wait_until(lambda: has_left(process.pid))
    for file in ("net_g_6.pth", "9.state"):
        join(*run("killed", *STAGES, prepare=partial(die_saving, file)), status=KILLED)
    join(*run("killed", *STAGES))
    assert torch.equal(weights(tmp_path, "killed"), weights(tmp_path, "unbroken"))
    assert log_of(tmp_path, "killed").count("Resuming training") == 3
    assert not list(tmp_path.glob("experiments/killed/*/.*.partial"))


@pytest.mark.parametrize(("event", "status"), [(die, KILLED), (fail, 1)])
def test_when_a_rank_goes_the_steps_done_are_saved_and_resume_exactly(run, tmp_path, event, status):
    join(*run("unbroken", ranks=2))
    survivor, gone = run("broken", ranks=2, prepare=partial(at_step, 8, event))
    join(survivor, gone, status=[1, status])
    said = survivor.output.read_text()
    assert "error: rank 0 has lost contact with another rank" in said and "Traceback" not in said
    assert (tmp_path / "experiments/broken/training_states/7.state").exists()
    join(*run("broken", ranks=2))
    assert torch.equal(weights(tmp_path, "broken"), weights(tmp_path, "unbroken"))


def test_a_live_run_holds_its_name_and_a_killed_one_does_not(run, train, tmp_path):
    (live,) = run("run", prepare=partial(at_step, 5, pause))
    try:
        wait_until((tmp_path / "paused").exists)
        files = {path: path.stat().st_mtime_ns for path in (tmp_path / "experiments").rglob("[!.]*")}
        for resume in (False, True):
            with pytest.raises(SystemExit, match="another run is using"):
                train(resume=resume)
        assert files == {path: path.stat().st_mtime_ns for path in (tmp_path / "experiments").rglob("[!.]*")}
    finally:
        os.kill(live.pid, signal.SIGKILL)
    join(live, status=KILLED)
    assert "Resuming training from epoch: 0, iter: 3" in train(resume=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_under_a_cap_a_last_stage_that_does_not_fit_is_refused_before_the_first_step(run, tmp_path):
    sizes = "gt_size=1024", "iters=[10,1]", "gt_sizes=[16,1024]", "mini_batch_sizes=[2,2]"
    large = "network_g:embed_dim=256", *(f"datasets:train:{size}" for size in sizes)
    cap = partial(cap_memory, 2**30)
    output = join(*run("large", *large, prepare=cap), status=1)
    assert re.fullmatch(r"error: a step of patches of 1024.* 11, does not fit in memory; .*use_checkpoint.*\n", output)
    assert not (tmp_path / "experiments/large").exists()
    join(*run("short", *large, "train:total_iter=1", prepare=cap))  # it never reaches that stage
    for past_a_limit in ("network_g:depths=[100000]", "network_g:window_sizes=[1000000]", "datasets:train:gt_size=1e6"):
        output = join(*run("huge", past_a_limit, prepare=cap), status=1)
        assert past_a_limit.partition("=")[0].rpartition(":")[2] in output and output.count("\n") == 1


# Makes one batch of rank 1 not finite, and has every rank save its own weights.
WATCHED_MODEL = """
import torch
from basicsr.utils.registry import MODEL_REGISTRY

@MODEL_REGISTRY.register()
class Watched(MODEL_REGISTRY.get("MTSNetModel")):
    def optimize_parameters(self, iteration):
        if (self.opt["rank"], iteration) == (1, 2):
            self.gt *= float("nan")
        super().optimize_parameters(iteration)
        torch.save([p.detach() for p in self.net_g.parameters()], f"rank{self.opt['rank']}-{iteration}.pt")
"""


def test_two_torchrun_agents_join_as_nodes_skip_together_and_keep_identical_weights(options, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED_MODEL)
    agent = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    job = REPOSITORY / "basicsr/train.py", "-opt", options, "--launcher", "pytorch", "--local-rank=0", "--force_yml"
    overrides = PLAIN, "imports=[watched.py]", "model_type=Watched", "train:accumulation_steps=2"
    join(*(fork(tmp_path, *agent, f"--node-rank={node}", *job, *overrides, entry=torchrun.main) for node in (0, 1)))

    def parameters(rank, iteration):
        return torch.cat([p.flatten() for p in torch.load(tmp_path / f"rank{rank}-{iteration}.pt")])

    assert torch.equal(parameters(0, 6), parameters(1, 6)) and not torch.equal(parameters(0, 6), parameters(0, 2))
    assert torch.equal(parameters(0, 2), parameters(0, 1)) and torch.equal(parameters(1, 2), parameters(0, 1))


def test_validation_is_the_same_on_one_two_and_three_ranks(train, options, tmp_path):
    train(PLAIN)
    trained = re.findall(r"# \w+: \S+", log_of(tmp_path))[-2:]
    command = "test", "-opt", as_test_file(options), "--force_yml", PLAIN, "path:param_key_g=params_ema"
    scores = set()
    for ranks in (1, 2, 3):
        overrides = f"name=on{ranks}", "path:pretrain_network_g=experiments/run/models/net_g_6.pth"
        join(*fork_ranks(tmp_path, ranks, *command, *overrides))
        assert re.findall(r"# \w+: \S+", log_of(tmp_path, f"on{ranks}", "results")) == trained
        scores.add((tmp_path / f"results/on{ranks}/scores.json").read_text())
    assert len(scores) == 1


def test_every_rank_adopts_rank_0s_verdict_on_the_kernels(options, tmp_path):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    command = "train", "-opt", options, "--dry-run", "--force_yml", PLAIN
    output = join(*(fork(tmp_path, *command, prepare=note_verdicts, RANK=rank, **place) for rank in (0, 1)))
    assert [(tmp_path / f"verdict{rank}").read_text() for rank in (0, 1)] == ["Proven on rank 0."] * 2
    assert output.count("Proven on rank 0.") == output.count("expected duration") == 1


def test_slurms_variables_start_a_stock_model_which_validates_without_an_average(options, tmp_path):
    job = {"SLURM_NTASKS": 2, "SLURM_NODELIST": "unused", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = "train", "-opt", options, "--launcher", "slurm", "--force_yml", PLAIN, *STOCK, "dist_params:port=1"
    join(*(fork(tmp_path, *command, "train:ema_decay=0", SLURM_PROCID=n, SLURM_LOCALID=n, **job) for n in (0, 1)))
    log = log_of(tmp_path)
    assert "world_size: 2" in log and log.count("# psnr") == 2 and weights(tmp_path, step="best").isfinite().all()


SLOW_VALIDATION = """
import time
from basicsr.models.sr_model import SRModel
from basicsr.utils.registry import MODEL_REGISTRY

@MODEL_REGISTRY.register()
class Slow(SRModel):
    def nondist_validation(self, *arguments):
        time.sleep(2.5)
        super().nondist_validation(*arguments)
"""


def test_a_models_own_validation_on_rank_0_may_outlast_the_steps_time_limit(run, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_VALIDATION)
    overrides = "imports=[slow.py]", "model_type=Slow", "train:ema_decay=0", "train:total_iter=4"
    join(*run("run", *overrides, ranks=2, prepare=shorten_the_time_limit))
    assert log_of(tmp_path).count("# psnr") == 2 and weights(tmp_path, step="best").isfinite().all()


def test_slurm_finds_the_first_node_and_the_local_rank(tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text('#!/bin/sh\n[ "$3" = "n[1-2]" ] && printf "n1\\nn2\\n"\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    given = {"SLURM_NODELIST": "n[1-2]", "SLURM_NTASKS": "6", "SLURM_PROCID": "4", "SLURM_LOCALID": "1"}
    expected = {"MASTER_ADDR": "n1", "MASTER_PORT": "123", "RANK": "4", "WORLD_SIZE": "6", "LOCAL_RANK": "1"}
    assert slurm_environment(given, 123) == expected
    assert detect_launcher("none", given) == "none"  # a batch script's own shell is not a task
    assert detect_launcher("none", given | {"SLURM_STEP_NUM_TASKS": "6"}) == "slurm"
