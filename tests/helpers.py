"""Small pictures, options and processes for the tests."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

REPOSITORY = Path(__file__).parents[1]
TINY = {"type": "MTSNet", "embed_dim": 4, "depths": [1], "window_sizes": [4], "stem_window_sizes": [4], "stem_terms": 1}


def photo(height, width, seed=0):
    """Smooth colours with some grain, as uint8 [H, W, 3]."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 235, (height // 8 + 2, width // 8 + 2, 3), np.uint8))
    return (np.array(coarse.resize((width, height), Image.BILINEAR)) + rng.integers(0, 9, (height, width, 3))).astype(
        np.uint8
    )


def save(path, pixels, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **settings)
    return path


def make_pairs(root, count=5, side=32, scale=1):
    for index in range(count):
        clean = photo(side, side + 8 * scale, index)
        save(root / "gt" / f"{index}.png", clean)
        save(root / "lq" / f"{index}.png", clean[::scale, ::scale] // 2)
    return {"dataroot_gt": str(root / "gt"), "dataroot_lq": str(root / "lq")}


def write_options(folder):
    """A small run that uses most features. Returns the file."""
    data = {"type": "MTSPairedDataset", **make_pairs(folder / "data")}
    sizes = {"gt_size": 16, "batch_size_per_gpu": 2, "num_worker_per_gpu": 0}
    metrics = {name: {"type": f"calculate_{name}", "crop_border": 0} for name in ("psnr", "ssim")}
    options = {
        "name": "run",
        "model_type": "MTSNetModel",
        "scale": 1,
        "num_gpu": 0,
        "manual_seed": 3,
        "datasets": {"train": {"name": "pairs", **data, **sizes}, "val": {"name": "held", **data}},
        "network_g": TINY,
        "path": {"pretrain_network_g": None},
        "train": {
            "total_iter": 6,
            "ema_decay": 0.9,
            "optim_g": {"type": "AdamW", "lr": 0.001},
            "scheduler": {"type": "MultiStepLR", "milestones": [4], "gamma": 0.5},
            "pixel_opt": {"type": "L1Loss"},
        },
        "val": {"val_freq": 3, "save_img": False, "metrics": metrics},
        "logger": {"print_freq": 1, "save_checkpoint_freq": 3, "use_tb_logger": False},
    }
    (folder / "run.yml").write_text(yaml.safe_dump(options, sort_keys=False))
    return folder / "run.yml"


def weights(folder, name="run", step="latest"):
    content = torch.load(folder / f"experiments/{name}/models/net_g_{step}.pth")
    return torch.cat(
        [value.flatten().float() for key in ("params", "params_ema") for value in content.get(key, {}).values()]
    )


def log_of(folder, name="run", kind="experiments"):
    return "".join(path.read_text() for path in sorted((folder / kind / name).glob("*.log")))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def start(folder, *arguments, python=sys.executable, **environment):
    """A Python process in its own group, on one thread, that talks to others on loopback only."""
    settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    output = folder / f"output-{time.monotonic_ns()}.txt"
    with output.open("w") as file:
        process = subprocess.Popen(
            [python, *map(str, arguments)],
            cwd=folder,
            env=os.environ | settings | {name: str(value) for name, value in environment.items()},
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    process.output = output
    return process


def finish(*processes, status=0):
    """Their joined output, once each has exited with `status`."""
    try:
        statuses = [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    output = "".join(process.output.read_text() for process in processes)
    assert statuses == [status] * len(processes), output[-4000:]
    return output


def wait_for(condition, *processes):
    deadline = time.monotonic() + 200
    while not condition():
        for process in processes:
            assert process.poll() is None and time.monotonic() < deadline, process.output.read_text()[-4000:]
        time.sleep(0.0002)
