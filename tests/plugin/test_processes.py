"""Real processes on loopback: signals, kills, ranks and nodes."""

import os
import random
import re
import signal
import time

import pytest
import torch

from mtsnet_arch.plugin.cluster import detect_launcher, slurm_environment
from tests.helpers import REPOSITORY, finish, free_port, log_of, start, wait_for, weights

TRAIN = REPOSITORY / "basicsr/train.py"
LONG_RUN = [
    "train:total_iter=120",
    "train:scheduler:milestones=[30]",
    "logger:save_checkpoint_freq=1",
    "val:val_freq=25",
    "datasets:train:num_worker_per_gpu=1",
    "datasets:train:iters=[40,1]",
    "datasets:train:gt_sizes=[8,12]",
    "datasets:train:mini_batch_sizes=[2,1]",
]


def start_ranks(folder, ranks, *arguments):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks}
    return [start(folder, *arguments, RANK=rank, LOCAL_RANK=rank, **place) for rank in range(ranks)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_stopped_and_killed_runs_end_with_the_same_weights(options, tmp_path, ranks):
    def run(name, *overrides):
        command = TRAIN, "-opt", options, "--auto_resume", "--force_yml", *LONG_RUN, f"name={name}", *overrides
        return start_ranks(tmp_path, ranks, *command)

    def saved(name):
        return len(list(tmp_path.glob(f"experiments/{name}/training_states/*.state")))

    finish(*run("unbroken"))

    # Only the last rank is told, with its data worker, as a terminal or Slurm would tell it.
    stop = signal.SIGTERM if ranks == 2 else signal.SIGINT
    for number, progress in ((signal.SIGTERM, 7), (stop, 45))[: 3 - ranks]:
        processes = run("stopped", "logger:save_checkpoint_freq=1000")
        wait_for(lambda p=progress: re.search(rf"iter: +{p},", log_of(tmp_path, "stopped")), *processes)
        os.killpg(processes[-1].pid, number)
        output = finish(*processes, status=128 + number)
        assert f"Stopped by {number.name} and saved" in output and "Traceback" not in output
    finish(*run("stopped"))
    assert torch.equal(weights(tmp_path, "stopped"), weights(tmp_path, "unbroken"))

    delays = random.Random(ranks)
    for during_save in (True, False):
        processes, goal = run("killed"), saved("killed") + 15
        wait_for(lambda goal=goal: saved("killed") >= goal, *processes)
        if during_save:
            wait_for(lambda: any(tmp_path.glob("experiments/killed/models/.*.partial")), *processes)
        else:
            time.sleep(delays.uniform(0, 0.1))
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
        for process in processes:
            assert process.wait() != 0
    finish(*run("killed", "datasets:train:num_worker_per_gpu=0"))
    assert torch.equal(weights(tmp_path, "killed"), weights(tmp_path, "unbroken"))
    assert log_of(tmp_path, "killed").count("Resuming training") == 2


# Makes one sample of rank 1 not finite, and has every rank save its own weights.
WATCHED_TRAIN = """
import os, sys, torch
from mtsnet_arch.cli import main
from mtsnet_arch.plugin.model import MTSNetModel

step = MTSNetModel.optimize_parameters

def watched(model, iteration):
    if (os.environ["RANK"], iteration) == ("1", 2):
        model.gt *= float("nan")
    step(model, iteration)
    torch.save([p.detach() for p in model.net_g.parameters()], f"rank{os.environ['RANK']}-{iteration}.pt")

MTSNetModel.optimize_parameters = watched
main(["train", *sys.argv[1:]])
"""


def test_two_torchrun_agents_join_as_nodes_skip_together_and_keep_identical_weights(options, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED_TRAIN)
    agent = "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    job = (
        "watched.py",
        "-opt",
        options,
        "--launcher",
        "pytorch",
        "--local-rank=0",
        "--force_yml",
        "train:accumulation_steps=2",
    )
    finish(*(start(tmp_path, *agent, f"--node-rank={node}", *job) for node in (0, 1)))

    def parameters(rank, iteration):
        return torch.cat([p.flatten() for p in torch.load(tmp_path / f"rank{rank}-{iteration}.pt")])

    assert torch.equal(parameters(0, 6), parameters(1, 6)) and not torch.equal(parameters(0, 6), parameters(0, 2))
    assert torch.equal(parameters(0, 2), parameters(0, 1)) and torch.equal(parameters(1, 2), parameters(0, 1))


def test_validation_is_the_same_on_one_two_and_three_ranks(train, mtsnet, options, tmp_path):
    train()
    trained = re.findall(r"# \w+: \S+", log_of(tmp_path))[-2:]
    text = options.read_text()
    options.write_text(text[: text.index("  train:\n")] + text[text.index("  val:\n") :])
    for ranks in (1, 2, 3):
        overrides = (
            f"name=on{ranks}",
            "path:pretrain_network_g=experiments/run/models/net_g_6.pth",
            "path:param_key_g=params_ema",
        )
        finish(
            *start_ranks(tmp_path, ranks, REPOSITORY / "basicsr/test.py", "-opt", options, "--force_yml", *overrides)
        )
        assert re.findall(r"# \w+: \S+", log_of(tmp_path, f"on{ranks}", "results")) == trained


def test_slurms_variables_start_a_job(options, tmp_path):
    job = {"SLURM_NTASKS": 2, "SLURM_NODELIST": "unused", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = TRAIN, "-opt", options, "--launcher", "slurm", "--force_yml", "model_type=SRModel", "dist_params:port=1"
    finish(*(start(tmp_path, *command, SLURM_PROCID=task, SLURM_LOCALID=task, **job) for task in (0, 1)))
    assert "world_size: 2" in log_of(tmp_path) and weights(tmp_path).isfinite().all()


def test_slurm_finds_the_first_node_and_the_local_rank(tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text('#!/bin/sh\n[ "$3" = "n[1-2]" ] && printf "n1\\nn2\\n"\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    given = {"SLURM_NODELIST": "n[1-2]", "SLURM_NTASKS": "6", "SLURM_PROCID": "4", "SLURM_LOCALID": "1"}
    expected = {"MASTER_ADDR": "n1", "MASTER_PORT": "123", "RANK": "4", "WORLD_SIZE": "6", "LOCAL_RANK": "1"}
    assert slurm_environment(given, 123) == expected
    assert detect_launcher("none", given) == "none"  # a batch script's own shell is not a task
    assert detect_launcher("none", given | {"SLURM_STEP_NUM_TASKS": "6"}) == "slurm"
